//! What `cargo gpu kernels` shows: each kernel's figures, how they changed, and its code.

pub(crate) mod baseline;
pub(crate) mod code;
mod cubin;
pub(crate) mod images;
pub(crate) mod listing;
mod occupancy;
pub(crate) mod rows;
pub(crate) mod table;
