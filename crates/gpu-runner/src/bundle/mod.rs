//! Bundles: one tar that holds a build's tests and the command, to run where there is no Rust.

pub(crate) mod archive;
mod data_files;
mod libraries;
pub mod manifest;
pub mod open;
pub mod pack;
mod relocate;
