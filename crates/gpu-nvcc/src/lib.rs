//! Runs an [`NvccCall`] in stages that are cached apart, with the result of one plain nvcc call.
//!
//! Describe each call, and give them to [`Session::compile`]. The results come back as bytes, with
//! every input that was read.
//!
//! This crate knows nothing of cargo or of build scripts, never prints, and leaves no output outside
//! the cache. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

pub mod binutils;
mod call;
pub mod cubin;
pub mod declarations;
pub mod flags;
pub mod images;
mod programs;
mod schedule;
mod toolchain;

pub use call::{BarePtx, CallOrigin, Language, NvccCall};
pub use programs::nvcc::gencodes;
pub use schedule::{
    pipeline::{CallOutput, Compilation},
    session::{Cores, Session},
};
pub use toolchain::{QUICK_FLAG, Toolchain};
