//! Packs: files that move a workspace's compiled kernels to another machine's cache.

pub(crate) mod export;
mod file;
pub(crate) mod import;
