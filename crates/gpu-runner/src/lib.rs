//! Runs a build's tests on a GPU: on this machine, from a bundle, or on another host.
//!
//! Each [`suite::Suite`] plans its runs as data, carries them out, and judges the results in
//! functions that do no IO. Text, JSON, JUnit and annotations are views of its one report.
//!
//! This crate builds nothing, parses no command line and never prints: it tells a
//! [`listener::RunListener`] what happens. It serves the command only, and promises nothing to others.
#![doc(hidden)]

pub mod bundle;
pub mod cargo_env;
pub mod child;
pub mod ci;
pub mod command_line;
mod fit;
#[cfg(test)]
mod fixtures;
pub mod host;
pub mod hosts;
pub mod interrupt;
mod libtest;
pub mod listener;
pub mod paths;
pub mod process;
pub mod remote;
pub mod sanitize;
mod side_by_side;
pub mod smoke;
pub mod sources;
pub mod suite;
pub mod table;
pub mod test;
pub mod test_build;
pub mod watch;
