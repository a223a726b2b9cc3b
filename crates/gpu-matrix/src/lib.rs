//! What CI does for a workspace: reads the matrix config, multiplies it out into jobs, and
//! renders and checks the GitHub Actions workflow that runs them.
//!
//! This crate does no IO: it reads no file, variable or clock, and starts no process, so the
//! same input gives the same workflow everywhere. It serves the command only, and promises
//! nothing to others.
#![doc(hidden)]

mod bundle;
mod check;
mod config;
mod matrix;
mod shell;
mod workflow;
mod yaml;

pub use check::{check, is_generated};
pub use matrix::Matrix;
pub use workflow::{DEFAULT_PATH, Repository, ToolSource};
