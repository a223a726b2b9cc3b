//! What `cargo gpu kernels` shows: each kernel's figures, how they changed, and its code.

pub(crate) mod baseline;
mod cubin;
mod images;
pub(crate) mod listing;
mod occupancy;
pub(crate) mod rows;
pub(crate) mod table;
