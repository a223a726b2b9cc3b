//! Runs programs with gpu-watch in front of the driver, and counts their launches.

pub mod command;
pub(crate) mod coverage;
pub(crate) mod watcher;
