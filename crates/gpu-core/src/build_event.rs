//! What a build tells the command while it runs, since the build's own output is held back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildEvent {
    /// A program is about to start. One job may start several.
    Running {
        command: String,
    },
    /// A compiler started.
    Started {
        job: String,
        reason: String,
        threads: usize,
        /// What it would have taken from idle cores.
        most_threads: usize,
        /// What it and the jobs that wait for it were expected to take. The longest start first.
        expected_seconds: f64,
    },
    Finished {
        job: String,
        seconds: f64,
    },
    /// So many of a crate's modules are done.
    Progress {
        package: String,
        done: usize,
        total: usize,
    },
    /// The wrapper handed a call to nvcc as it was.
    NotCached {
        source: String,
        why: String,
    },
    /// It changed a file of the package.
    Wrote {
        path: PathBuf,
    },
    Failed {
        package: String,
        /// The package's folder, where the paths in a compiler's words start.
        root: PathBuf,
        error: Error,
    },
}
