//! Hands the verified modules to cargo: as files, as Rust items, as a library to link, and as cfgs.

pub(crate) mod archive;
pub(crate) mod artifacts;
pub(crate) mod bindings;
pub(crate) mod cfgs;
mod host_library;
pub(crate) mod link;
