//! Solves and installs CUDA toolkits and libraries from conda-forge, with the rattler crates.
//!
//! It also makes the one HTTP client and the one retry loop that the command uses. It never prints, and writes only
//! inside the store. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod channel;
mod condarc;
mod credentials;
mod download;
mod install;
mod installer;
mod locking;
mod mirror;
mod pins;
mod proxies;
mod reporter;
mod retry;
mod shards;
mod solution;
mod solve;
mod trust;

pub use channel::http_client;
pub use install::lost_file;
pub use installer::Installer;
pub use locking::{NewLock, Refresh};
pub use reporter::{DownloadProgress, InstallListener};
pub use retry::{backoff, retry, retry_after_header};
