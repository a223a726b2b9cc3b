//! Where one build keeps its results: the user's cache while that can be written, and else a
//! folder that goes when the build ends. Steps hand their products on through it.

use std::sync::OnceLock;

use gpu_core::{Error, Result, digest::Digest};
use serde::{Serialize, de::DeserializeOwned};

use crate::disk::{BLOBS, Cache};

#[derive(Debug)]
pub struct Storage {
    shared: Option<Cache>,
    temporary: Cache,
    write_failure: OnceLock<Error>,
}

impl Storage {
    pub fn new(shared: Option<Cache>, temporary: Cache) -> Self {
        Self { shared, temporary, write_failure: OnceLock::new() }
    }

    /// Why the user's cache stopped taking results, if it did.
    pub fn write_failure(&self) -> Option<&Error> {
        self.write_failure.get()
    }

    pub fn put_blob(&self, content: &[u8]) -> Result<Digest> {
        self.write(|cache| cache.put_blob(content))
    }

    pub(crate) fn put_entry(&self, key: &Digest, entry: &impl Serialize) -> Result<()> {
        self.write(|cache| cache.put_entry(key, entry))
    }

    pub(crate) fn has_blob(&self, digest: &Digest) -> bool {
        self.caches().any(|cache| cache.has_blob(digest))
    }

    /// Zero if it is lost.
    pub fn blob_size(&self, digest: &Digest) -> usize {
        let file = self.caches().find_map(|cache| cache.path(BLOBS, digest).metadata().ok());
        file.map_or(0, |file| file.len() as usize)
    }

    pub fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.caches().find_map(|cache| cache.blob(digest))
    }

    pub(crate) fn entry<T: DeserializeOwned>(&self, key: &Digest) -> Option<T> {
        self.caches().find_map(|cache| cache.entry(key))
    }

    fn caches(&self) -> impl Iterator<Item = &Cache> {
        [&self.temporary].into_iter().chain(&self.shared)
    }

    /// After one failure nothing more goes to the user's cache, so no entry there names a blob
    /// that is only in the temporary one.
    fn write<T>(&self, put: impl Fn(&Cache) -> Result<T>) -> Result<T> {
        if let Some(shared) = self.shared.as_ref().filter(|_| self.write_failure().is_none()) {
            match put(shared) {
                Ok(written) => return Ok(written),
                Err(error) => drop(self.write_failure.set(error)),
            }
        }
        put(&self.temporary)
    }
}
