//! What solving and installing share: the store, the mirror and the client that reaches it.

use gpu_core::Result;
use gpu_host::store::Store;

use crate::{channel, mirror::Mirror};

pub struct Installer {
    pub(crate) store: Store,
    pub(crate) is_offline: bool,
    pub(crate) mirror: Mirror,
    pub(crate) client: reqwest_middleware::ClientWithMiddleware,
    pub(crate) runtime: tokio::runtime::Runtime,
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

    pub fn is_offline(&self) -> bool {
        self.is_offline
    }
}
