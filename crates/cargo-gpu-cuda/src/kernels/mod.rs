//! What `cargo gpu kernels` shows: each kernel's figures, how they changed, and its code.

pub(crate) mod baseline;
pub(crate) mod code;
pub(crate) mod code_diff;
pub(crate) mod listing;
pub(crate) mod revision;
pub(crate) mod rows;
pub(crate) mod table;
