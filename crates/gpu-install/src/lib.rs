//! Solves and installs CUDA toolkits and libraries from conda-forge, with the rattler crates.
//!
//! This is the only crate that uses the network or async code. It never prints, and writes only
//! inside the store. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod channel;
mod condarc;
mod credentials;
mod install;
mod installer;
mod locking;
mod mirror;
mod pins;
mod reporter;
mod retry;
mod solution;
mod solve;

pub use install::lost_file;
pub use installer::Installer;
pub use locking::{NewLock, Refresh};
pub use reporter::DownloadProgress;
