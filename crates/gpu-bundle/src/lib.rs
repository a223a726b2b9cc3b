//! What there is to run, and the bundle that carries it to a machine with no Rust.
//!
//! A [`TestBuild`] describes a build's modules and test programs, in a workspace and in a bundle alike.
//! This crate runs no test and never prints. It serves the sibling crates only.
#![doc(hidden)]

pub mod archive;
mod cargo_env;
mod data_files;
mod libraries;
mod manifest;
mod open;
mod pack;
mod relocate;
mod sources;
mod test_build;
mod unlisted;
mod upgrade;

pub use cargo_env::{CargoEnv, CargoValue, CargoVariable};
pub use open::{Bundle, LockInUse};
pub use pack::pack;
pub use sources::CarriedSources;
pub use test_build::{
    BuildOrigin, Doctests, ModuleHolder, ModuleImage, SMOKE, TestBuild, TestModule, TestProgram,
    UnbuiltGroup,
};
