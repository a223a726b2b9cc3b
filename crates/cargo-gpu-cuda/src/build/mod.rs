//! A checked build: lock, install, run cargo, and make sure of what it left behind.

pub(crate) mod builder;
mod cargo_env;
pub(crate) mod compile_commands;
mod diagnostic;
mod editor;
mod executables;
mod guard;
mod receipts;
pub(crate) mod report;
pub(crate) mod tests_to_run;
pub(crate) mod verified;
