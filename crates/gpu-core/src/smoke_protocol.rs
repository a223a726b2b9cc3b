//! What a smoke test's executable and the command tell each other.
//!
//! The command starts the executable in three ways:
//!
//! - With [`SMOKE_LIST`], it writes a [`CaseListing`] and touches no GPU.
//! - With [`SMOKE_OUTCOME`] and `--exact NAME`, it runs that case on device 0 and writes a
//!   [`HarnessOutcome`].
//! - With [`SMOKE_CONTROL`] as well, it does the same with no context, whatever the case needs.
//!
//! A case that the command asks for is never skipped: if it cannot run, it fails.
//!
//! [`SMOKE_LIST`]: crate::vars::SMOKE_LIST
//! [`SMOKE_OUTCOME`]: crate::vars::SMOKE_OUTCOME
//! [`SMOKE_CONTROL`]: crate::vars::SMOKE_CONTROL

use serde::{Deserialize, Serialize};

use crate::{case_needs::CaseNeeds, crate_groups::CrateGroups};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaseListing {
    pub format: u32,
    /// `None` for a crate without gpu-build.
    pub groups: Option<CrateGroups>,
    pub cases: Vec<ListedCase>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedCase {
    /// Unique in its executable.
    pub name: String,
    pub needs: CaseNeeds,
    /// Whether it may run with `CUDA_FORCE_PTX_JIT`.
    pub forced_jit: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub enum HarnessOutcome {
    Passed {
        comparisons: u64,
        values: u64,
    },
    Failed {
        message: String,
        /// The error, if any, from synchronising the context after the case.
        cuda_error: Option<i32>,
    },
}
