//! One mistake, however many threads made it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    frame::{Frame, Location},
    scan::{after, before},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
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

impl FindingKind {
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

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Allocation {
    /// Hexadecimal, since not every reader of JSON keeps 64 bits.
    pub address: String,
    pub size: u64,
}

/// The thread, the block and the addresses are those of the first error that was reported.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
    /// How many of the sanitizer's errors it stands for.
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
    /// The reads and writes that take part in a race.
    pub accesses: Vec<String>,
    /// What else the sanitizer said, in its words.
    pub details: Vec<String>,
    /// Innermost first.
    pub device_stack: Vec<Frame>,
    /// Innermost first, without nameless frames and those of Rust dependencies.
    pub host_stack: Vec<Frame>,
    /// Where each of its errors starts in the log.
    #[serde(skip)]
    pub log_offsets: Vec<u64>,
}

impl Finding {
    /// What the errors of one finding share. It has every field that a suppression can match, so
    /// an error that is suppressed is never grouped with one that is not.
    pub(crate) fn key(&self) -> Self {
        Self {
            kind: self.kind,
            message: self.message.clone(),
            kernel: self.kernel.clone(),
            api: self.api.clone(),
            libraries: self.libraries.clone(),
            accesses: self.accesses.clone(),
            device_stack: self.stack().to_vec(),
            ..Self::default()
        }
    }

    /// A failed `assert` whose stack holds nothing but CUDA's handler for it.
    pub(crate) fn is_assertion(&self) -> bool {
        self.kernel.as_deref() == Some("__assertfail")
    }

    /// The number in `Program hit NAME (error 719)`.
    pub(crate) fn error_code(&self) -> Option<u32> {
        if self.kind != FindingKind::ApiError {
            return None;
        }
        before(after(&self.message, "(error ")?, ")").parse().ok()
    }

    /// The device stack if the fault was in a kernel, and otherwise the host stack.
    pub(crate) fn stack(&self) -> &[Frame] {
        if self.device_stack.is_empty() { &self.host_stack } else { &self.device_stack }
    }
}

pub(crate) fn error_count<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> u64 {
    findings.into_iter().fold(0, |sum, finding| sum.saturating_add(finding.count))
}
