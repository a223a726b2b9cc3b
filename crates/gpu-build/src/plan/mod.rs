//! Turns a kernel crate's config, its files and the targets into the modules to compile.
//!
//! Nothing here does IO.

pub(crate) mod language;
pub(crate) mod modules;
pub(crate) mod names;
pub(crate) mod sets;
pub(crate) mod sources;
