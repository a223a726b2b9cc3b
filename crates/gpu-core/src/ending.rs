//! How a process ended.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// With this exit status.
    Exited(i32),
    /// Killed by this signal.
    Signaled(i32),
    TimedOut,
    NeverStarted,
}
