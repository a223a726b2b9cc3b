//! What a build script tells the command while it runs, since cargo holds its output back.

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildEvent {
    /// A compiler started.
    Started {
        job: String,
        reason: String,
    },
    Finished {
        job: String,
    },
    /// So many of a crate's modules are done.
    Progress {
        package: String,
        done: usize,
        total: usize,
    },
    Failed {
        package: String,
        error: Error,
    },
}
