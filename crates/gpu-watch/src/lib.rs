//! Sees which kernels an unchanged program launches, and can drop chosen launches.
//!
//! The shim in `shim/` is a library named `libcuda.so.1` that depends on the real driver. It wraps
//! the few calls that load and launch kernels, and every other symbol falls through. This crate
//! embeds it, puts it in a folder for the loader's path, and reads what it wrote.
//!
//! This crate starts no process. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod launches;
mod record;
mod watcher;

pub use launches::{KernelLaunch, Launches};
pub use record::ImageFingerprint;
pub use watcher::{Dropping, Naming, WatchLog, Watcher};
