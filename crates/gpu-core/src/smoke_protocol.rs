//! What a smoke test's executable and the command tell each other.
//!
//! The command starts the executable in three ways:
//!
//! | With | The executable |
//! |---|---|
//! | [`SMOKE_LIST`] | Writes a [`Listing`], and touches no GPU |
//! | [`SMOKE_OUTCOME`] and `--exact NAME` | Runs that case on device 0, and writes an [`Outcome`] |
//! | Those and [`SMOKE_CONTROL`] | Does the same with no context, whatever the case needs |
//!
//! A case that the command asks for is never skipped: if it cannot run, it fails.
//!
//! [`SMOKE_LIST`]: crate::vars::SMOKE_LIST
//! [`SMOKE_OUTCOME`]: crate::vars::SMOKE_OUTCOME
//! [`SMOKE_CONTROL`]: crate::vars::SMOKE_CONTROL

use serde::{Deserialize, Serialize};

use crate::{case_needs::Needs, crate_groups::Groups};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub format: u32,
    /// `None` for a crate without gpu-build.
    pub groups: Option<Groups>,
    pub cases: Vec<Case>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// Unique in its executable.
    pub name: String,
    pub needs: Needs,
    /// Whether it may run with `CUDA_FORCE_PTX_JIT`.
    pub forced_jit: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub enum Outcome {
    Passed {
        comparisons: u64,
        values: u64,
    },
    Failed {
        message: String,
        /// What the driver returned at the synchronise after the case, if not success.
        cuda_error: Option<i32>,
    },
}
