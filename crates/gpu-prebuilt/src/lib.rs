//! The folder in which a kernel crate ships its compiled kernels: its format, and the rules for when
//! it stands for a compile and when it is out of date.
//!
//! This crate runs no compiler and writes nothing into a package, and it works on every system. It
//! serves the sibling crates only, and promises nothing to others. The format is promised.
#![doc(hidden)]

pub mod coverage;
pub mod folder;
pub mod manifest;
pub mod places;
pub mod sources;
pub mod update;
