//! Runs programs with gpu-watch in front of the driver, and draws conclusions from their launches.

pub mod command;
pub(crate) mod coverage;
pub(crate) mod knock_out;
pub mod names;
pub mod watcher;
