//! What this machine remembers of a rental: a folder in the store, with the pod's name.
//!
//! The folder is made before the pod is asked for, so no pod is without one. A run holds the lock in
//! it for as long as it uses the pod, and the system lets go of that lock however the run ends.

use std::{
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use gpu_core::{digest::Digest, version::Version};
use gpu_host::{
    file_lock::{Access, FileLock},
    files,
};
use serde::{Deserialize, Serialize};

use super::name::PodName;

const LOCK: &str = "lock";
const ID: &str = "id";
const API_KEY_DIGEST: &str = "api-key.sha256";
const KEPT: &str = "kept.json";

/// A rental's folder, which no other process is using.
pub(super) struct RentalRecord {
    pub(super) folder: PathBuf,
    _lock: FileLock,
}

/// What a pod was rented as, which decides whether a later run can use it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct RentalTerms {
    pub(super) host: String,
    pub(super) gpu_type: String,
    pub(super) image: Option<String>,
    /// The pod's driver is at least this.
    pub(super) driver: Version,
}

impl RentalRecord {
    pub(super) fn create(records: &Path, name: &PodName, api_key: &Digest) -> io::Result<Self> {
        let folder = records.join(name.to_string());
        // It will hold a private key.
        std::fs::DirBuilder::new().mode(0o700).create(&folder)?;
        let lock = FileLock::open(&folder.join(LOCK))?;
        lock.take(Access::Exclusive, || {})?;
        files::write_atomically(&folder.join(API_KEY_DIGEST), api_key.as_str().as_bytes())?;
        Ok(Self { folder, _lock: lock })
    }

    /// `None` if a run is using it.
    pub(super) fn claim(records: &Path, name: &PodName) -> io::Result<Option<Self>> {
        let folder = records.join(name.to_string());
        let lock = FileLock::open(&folder.join(LOCK))?;
        Ok(lock.try_take(Access::Exclusive)?.then_some(Self { folder, _lock: lock }))
    }

    pub(super) fn names(records: &Path) -> Vec<PodName> {
        let folders = files::children(records, "");
        folders.iter().filter_map(|folder| PodName::parse(folder.file_name()?.to_str()?)).collect()
    }

    /// `None` if RunPod's answer never came.
    pub(super) fn id(&self) -> Option<String> {
        std::fs::read_to_string(self.folder.join(ID)).ok().filter(|id| !id.is_empty())
    }

    pub(super) fn set_id(&self, id: &str) -> io::Result<()> {
        files::write_atomically(&self.folder.join(ID), id.as_bytes())
    }

    pub(super) fn has_other_api_key(&self, api_key: &Digest) -> bool {
        let recorded = std::fs::read_to_string(self.folder.join(API_KEY_DIGEST));
        recorded.is_ok_and(|recorded| recorded != api_key.as_str())
    }

    /// `None` unless the last run that used the pod kept it.
    pub(super) fn kept(&self) -> Option<RentalTerms> {
        serde_json::from_slice(&std::fs::read(self.folder.join(KEPT)).ok()?).ok()
    }

    pub(super) fn mark_kept(&self, terms: &RentalTerms) -> io::Result<()> {
        files::write_atomically(&self.folder.join(KEPT), &serde_json::to_vec(terms)?)
    }

    pub(super) fn unmark_kept(&self) -> io::Result<()> {
        files::remove(&self.folder.join(KEPT))
    }

    /// A record that stays only makes a later run look for its pod again.
    pub(super) fn remove(&self) {
        let _ = files::remove(&self.folder);
    }
}
