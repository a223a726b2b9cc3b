//! One mistake, however many threads made it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Frame, Location};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    InvalidAccess,
    Leak,
    ApiError,
    /// A wrong `malloc` or `free` in a kernel.
    DeviceHeap,
    Race,
    Uninitialized,
    UnusedMemory,
    Barrier,
    /// Any other fault with a place in device code, such as a trap or a stack overflow.
    #[default]
    Other,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidAccess => "invalid-access",
            Self::Leak => "leak",
            Self::ApiError => "api-error",
            Self::DeviceHeap => "device-heap",
            Self::Race => "race",
            Self::Uninitialized => "uninitialized",
            Self::UnusedMemory => "unused-memory",
            Self::Barrier => "barrier",
            Self::Other => "other",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// Hexadecimal, since not every reader of JSON keeps 64 bits.
    pub address: String,
    pub size: u64,
}

/// Where its reports differ, as in the thread and the address, the fields tell of the first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub message: String,
    /// How many times the sanitizer reported it.
    pub count: u64,
    pub kernel: Option<String>,
    /// The line to look at: in device code if the fault was there, else in host code.
    pub location: Option<Location>,
    pub thread: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub allocation: Option<Allocation>,
    pub api: Option<String>,
    /// The file name of each binary in the host backtrace.
    pub libraries: BTreeSet<String>,
    /// The sides of a race.
    pub accesses: Vec<String>,
    /// What else the sanitizer said, in its words.
    pub details: Vec<String>,
    /// Innermost first.
    pub device_stack: Vec<Frame>,
    /// Innermost first, without nameless frames and those of Rust dependencies.
    pub host_stack: Vec<Frame>,
}

/// What the reports of one finding share. It holds all that a suppression can match, so that a
/// suppressed report never takes another one with it.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    kind: Kind,
    message: String,
    kernel: Option<String>,
    api: Option<String>,
    libraries: BTreeSet<String>,
    accesses: Vec<String>,
    stack: Vec<Frame>,
}

impl Finding {
    pub(crate) fn identity(&self) -> Identity {
        Identity {
            kind: self.kind,
            message: self.message.clone(),
            kernel: self.kernel.clone(),
            api: self.api.clone(),
            libraries: self.libraries.clone(),
            accesses: self.accesses.clone(),
            stack: self.stack().to_vec(),
        }
    }

    /// The calls that led to the fault, on the side where it happened.
    pub(crate) fn stack(&self) -> &[Frame] {
        if self.device_stack.is_empty() { &self.host_stack } else { &self.device_stack }
    }
}

/// The reports behind the findings.
pub(crate) fn reports<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> u64 {
    findings.into_iter().fold(0, |sum, finding| sum.saturating_add(finding.count))
}
