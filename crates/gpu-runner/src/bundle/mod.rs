//! Bundles: one tar that holds a build's tests and the command, to run where there is no Rust.

pub(crate) mod archive;
pub mod manifest;
pub mod open;
pub mod pack;
