//! What the user asked a suite to do. It travels as JSON to a remote.

use std::{num::NonZeroUsize, time::Duration};

use gpu_core::{config::Script, symbol::KernelGlob};
use gpu_sanitizer::SanitizerTool;
use serde::{Deserialize, Serialize};

use crate::machine::gpus::ExpectedArchs;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub suite: Suite,
    /// For cargo's test programs, with the filter. Smoke cases take none.
    pub arguments: Vec<String>,
    /// Runs alone, in place of the command of `[test]`.
    pub command: Option<Script>,
    /// Each has to match a kernel that the command launches.
    pub launches: Vec<KernelGlob>,
    pub expect: Option<ExpectedArchs>,
    pub timeout: Duration,
    pub watches_launches: bool,
    /// How many tests run at once.
    pub jobs: NonZeroUsize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Suite {
    Smoke {
        load_only: bool,
        mpi: bool,
    },
    Test {
        /// The percentage of the built kernels that the tests must launch.
        coverage: Option<u8>,
        knock_out: bool,
    },
    Sanitize {
        tools: Vec<SanitizerTool>,
    },
}

impl Suite {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Smoke { .. } => "smoke",
            Self::Test { .. } => "test",
            Self::Sanitize { .. } => "sanitize",
        }
    }

    pub fn is_smoke(&self) -> bool {
        matches!(self, Self::Smoke { .. })
    }

    pub fn is_load_only(&self) -> bool {
        matches!(self, Self::Smoke { load_only: true, .. })
    }

    pub fn is_sanitize(&self) -> bool {
        matches!(self, Self::Sanitize { .. })
    }
}
