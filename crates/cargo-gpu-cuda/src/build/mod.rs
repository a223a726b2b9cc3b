//! A checked build: lock, install, run cargo, and make sure of what it left behind.

pub(crate) mod builder;
mod cargo_env;
pub(crate) mod compile_commands;
mod diagnostic;
pub(crate) mod doctests;
mod editor;
mod executables;
mod guard;
mod harness;
mod output_folders;
mod receipts;
pub(crate) mod report;
mod shared_config;
pub(crate) mod tests_to_run;
pub(crate) mod verified;
