//! Pods that are rented from RunPod: asking for one, reaching it, and making sure that it ends.

mod name;
pub(crate) mod order;
mod records;
pub(crate) mod rental;
pub mod renter;
mod ssh;
pub mod survey;
