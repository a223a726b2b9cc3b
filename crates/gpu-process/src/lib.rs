//! Runs foreign code in a child process: drivers, libraries, MPI and tests abort, hang and print.
//!
//! A [`Supervisor`] starts every such child, and leaves none behind however the command ends.
//! This crate knows nothing of CUDA, never prints, and serves the sibling crates only.
#![doc(hidden)]

mod cancel;
pub mod guard;
pub mod mailbox;
mod output;
pub mod parallel;
mod supervisor;
mod tree;

pub use cancel::{Cancel, Deferral, TemporaryFolder};
pub use output::EndedProcess;
pub use supervisor::{Supervisor, cannot_run};
pub use tree::run_and_kill_orphans;
