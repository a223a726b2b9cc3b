//! What has a policy and a lock: a cargo workspace, or any other folder.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{config::Policy, lock};
use gpu_host::lockfile::{self, LockFile};
use gpu_runner::bundle::manifest::MANIFEST;

use crate::flags::WorkspaceFlags;

/// Holds the policy of a project that has no Cargo.toml.
pub(crate) const POLICY_FILE: &str = "gpu.toml";

pub(crate) struct GpuProject {
    pub(crate) root: PathBuf,
    /// Where files may be written that the user does not keep.
    pub(crate) output_folder: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) flags: WorkspaceFlags,
}

impl GpuProject {
    /// Whether this folder is the root of a project without cargo. An unpacked bundle is not.
    pub(crate) fn is_at(folder: &Path) -> bool {
        folder.join(POLICY_FILE).is_file()
            || folder.join(lock::FILE_NAME).is_file() && !folder.join(MANIFEST).exists()
    }

    /// Its policy is that of gpu.toml; else what its lock was written for; else the default.
    pub(crate) fn without_cargo(root: &Path, flags: &WorkspaceFlags) -> Result<Self> {
        let file = root.join(POLICY_FILE);
        let policy = if file.is_file() {
            Policy::from_own_file(&lockfile::read_text(&file)?, &file.to_string_lossy())?
        } else {
            let lock = LockFile::read(&root.join(lock::FILE_NAME))?;
            lock.map(|file| file.lock.policy()).unwrap_or_default()
        };
        let output_folder = root.join("target");
        Ok(Self { root: root.to_owned(), output_folder, policy, flags: flags.clone() })
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.root.join(lock::FILE_NAME)
    }

    /// The lock as it is, current or not.
    pub(crate) fn lock(&self) -> Result<Option<LockFile>> {
        Ok(LockFile::read(&self.lock_path())?)
    }
}
