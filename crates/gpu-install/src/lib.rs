//! Solves and installs CUDA toolkits and libraries from conda-forge, with the rattler crates.
//!
//! This is the only crate that uses the network or async code. It never prints, and writes only
//! inside the store. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod channel;
mod condarc;
mod credentials;
mod install;
mod locking;
mod mirror;
mod pins;
mod reporter;
mod retry;
mod solution;
mod solve;

use gpu_core::Result;
use gpu_host::store::Store;
pub use install::lost_file;
pub use locking::{NewLock, Refresh};
pub use reporter::DownloadProgress;

use crate::mirror::Mirror;

pub struct Installer {
    store: Store,
    is_offline: bool,
    mirror: Mirror,
    client: reqwest_middleware::ClientWithMiddleware,
    runtime: tokio::runtime::Runtime,
}

impl Installer {
    /// Offline, it solves from the index that it fetched before, and installs nothing.
    pub fn new(store: &Store, is_offline: bool) -> Result<Self> {
        let mirror = Mirror::of_user()?;
        Ok(Self {
            store: store.clone(),
            is_offline,
            client: channel::client(&mirror)?,
            mirror,
            runtime: tokio::runtime::Runtime::new()?,
        })
    }
}
