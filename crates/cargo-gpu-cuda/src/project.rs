//! A project whose policy has been read: a cargo workspace, or any other folder.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::Policy, lock};
use gpu_host::{
    lockfile::{self, LockFile},
    project::POLICY_FILE,
};

use crate::flags::WorkspaceFlags;

pub(crate) struct LoadedProject {
    pub(crate) root: PathBuf,
    /// Where files may be written that the user does not keep.
    pub(crate) output_folder: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) flags: WorkspaceFlags,
}

impl LoadedProject {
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

    /// Gives `read` the text and the name of the file that has the policy.
    pub(crate) fn read_policy_file<T>(
        &self,
        read: impl FnOnce(&str, &str) -> Result<T, Error>,
    ) -> Result<T> {
        let manifest = self.root.join("Cargo.toml");
        let file = if manifest.is_file() { manifest } else { self.root.join(POLICY_FILE) };
        let text = if file.is_file() { lockfile::read_text(&file)? } else { String::new() };
        Ok(read(&text, &file.to_string_lossy())?)
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.root.join(lock::FILE_NAME)
    }

    /// The lock as it is, current or not.
    pub(crate) fn lock(&self) -> Result<Option<LockFile>> {
        Ok(LockFile::read(&self.lock_path())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let folder = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            fs_err::write(folder.path().join(POLICY_FILE), text).unwrap();
            let project = LoadedProject::without_cargo(folder.path(), &WorkspaceFlags::default());
            project.map(|project| (project.policy.toolkits().to_vec(), project.policy.archs()))
        };
        let plain = read("toolkit = ['12.9', '13.1']\narchs = ['80']").unwrap();
        assert_eq!((plain.0.len(), plain.1.len()), (2, 1));
        assert_eq!(read("toolkit = [12.9, ' 13.1 ']\narchs = ' SM_80 '").unwrap(), plain);
        assert_eq!(read("toolkit = ['12.9', 13.1]\narchs = [8.0]").unwrap(), plain);
        let error = read("toolkit = 12.10").unwrap_err().to_string();
        assert!(error.starts_with("TOML reads 12.10 as the number 12.1"), "{error}");
    }
}
