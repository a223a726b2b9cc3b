//! The compile cache on disk: blobs named by their content, and entries named by a key.
//!
//! Every file is replaced in one step and checked when it is read, and a missing or damaged one is
//! a miss. So builds can share the cache.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_core::{Error, Result, digest::Digest, vars};
use gpu_host::{
    env,
    file_lock::{Access, FileLock},
    files,
    store::Store,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::hashing;

pub(crate) const BLOBS: &str = "blobs";
pub(crate) const ENTRIES: &str = "entries";

#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// `None` if the user turned it off.
    pub fn locate(store: &Store) -> Option<Self> {
        match env::path(vars::CACHE) {
            Some(_) if !env::is_on(vars::CACHE) => None,
            Some(folder) => Some(Self::at(&folder)),
            None => Some(Self::at(&store.root().join("cache"))),
        }
    }

    pub fn at(folder: &Path) -> Self {
        // A subfolder of our own, so that pruning never meets a file of the user's.
        Self { root: folder.join("kernels-v1") }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Keeps pruning away until the lock is dropped. Fails if the cache cannot be written.
    pub fn enter(&self) -> Result<FileLock> {
        let lock = self.lock()?;
        // On a file system with no locks, a build still survives losing a file.
        let _ = lock.take(Access::Shared, || ());
        Ok(lock)
    }

    pub(crate) fn lock(&self) -> Result<FileLock> {
        Ok(FileLock::open(&self.root.join("lock"))?)
    }

    pub fn put_blob(&self, content: &[u8]) -> Result<Digest> {
        let digest = hashing::digest(content);
        files::write_atomically(&self.path(BLOBS, &digest), content)?;
        Ok(digest)
    }

    /// Whether the blob is there, without reading it.
    pub(crate) fn has_blob(&self, digest: &Digest) -> bool {
        let path = self.path(BLOBS, digest);
        mark_used(&path);
        path.is_file()
    }

    pub fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        read(&self.path(BLOBS, digest)).filter(|content| hashing::digest(content) == *digest)
    }

    pub(crate) fn put_entry(&self, key: &Digest, entry: &impl Serialize) -> Result<()> {
        let json = to_json(entry)?;
        let content = format!("{}\n{json}", hashing::digest(json.as_bytes()));
        Ok(files::write_atomically(&self.path(ENTRIES, key), content.as_bytes())?)
    }

    pub(crate) fn entry<T: DeserializeOwned>(&self, key: &Digest) -> Option<T> {
        let content = String::from_utf8(read(&self.path(ENTRIES, key))?).ok()?;
        let (checksum, json) = content.split_once('\n')?;
        let is_whole = hashing::digest(json.as_bytes()).as_str() == checksum;
        if is_whole { serde_json::from_str(json).ok() } else { None }
    }

    /// Whether it is a blob, an entry, or what was left of writing one.
    pub(crate) fn has_written(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_in_place =
            |digest| [BLOBS, ENTRIES].iter().any(|kind| self.path(kind, &digest) == file);
        name.starts_with(files::PARTIAL_PREFIX) || name.parse().is_ok_and(is_in_place)
    }

    pub(crate) fn path(&self, kind: &str, name: &Digest) -> PathBuf {
        self.root.join(kind).join(&name.as_str()[..2]).join(name.as_str())
    }
}

/// Fails for a path that is not UTF-8, which JSON has no way to hold.
pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| {
        Error::input(format!("cannot record the build: {error}")).hint("use UTF-8 in file names")
    })
}

/// Pruning goes by this. A cache that cannot be written cannot be pruned either.
fn mark_used(path: &Path) {
    let _ = files::set_modified(path, SystemTime::now());
}

fn read(path: &Path) -> Option<Vec<u8>> {
    mark_used(path);
    std::fs::read(path).ok()
}
