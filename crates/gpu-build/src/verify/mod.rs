//! Judges what was built. Nothing here does IO.

pub(crate) mod contents;
pub(crate) mod hand_written;
