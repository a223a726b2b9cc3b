//! Judges what was built. Nothing here does IO.

pub(crate) mod contents;
