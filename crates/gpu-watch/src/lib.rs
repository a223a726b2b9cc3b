//! Sees which kernels an unchanged program launches, and can drop chosen launches.
//!
//! The shim in `shim/` is a library named `libcuda.so.1` that depends on the real driver. It wraps
//! the calls that load and launch kernels, and those that can show a fault or a refusal. Every
//! other symbol falls through. This crate embeds it, puts it in a folder for the loader's path,
//! and reads what it wrote.
//!
//! This crate starts no process. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod driver_error;
#[cfg(test)]
#[path = "../shim/forms.rs"]
mod forms;
mod launches;
mod record;
mod watcher;

pub use driver_error::DriverError;
pub use launches::{BlindSpot, Launches};
pub use record::{
    BinaryFingerprint, Denial, ENTER_TEST, ImageFingerprint, KernelLaunch, TEST_VARIABLE,
};
pub use watcher::{Dropping, Naming, WatchLog, Watcher};
