//! A checked build: lock, install, run cargo or another builder, and make sure of what it left behind.

mod annotations;
mod build_command;
pub(crate) mod builder;
mod cargo_env;
pub(crate) mod compile_commands;
mod diagnostic;
pub(crate) mod doctests;
mod editor;
mod executables;
pub(crate) mod figures;
mod guard;
mod harness;
mod holders;
mod local_folders;
pub(crate) mod other_builders;
mod output_folders;
pub(crate) mod prebuilt;
pub(crate) mod prepared;
pub(crate) mod project_builder;
mod receipts;
pub(crate) mod report;
mod shared_config;
pub(crate) mod tests_to_run;
pub(crate) mod verified;
pub(crate) mod wrapping;
