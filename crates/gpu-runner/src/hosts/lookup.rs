//! Finds a workspace's `hosts` without cargo, which a machine that only sends a bundle may lack.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::{
    Error,
    config::{HostConfig, HostName, read_key},
};
use gpu_host::lockfile;
use serde::de::{DeserializeOwned, IgnoredAny};

const MANIFEST: &str = "Cargo.toml";
/// Holds the policy of a project that has no Cargo.toml.
const POLICY_FILE: &str = "gpu.toml";

pub struct WorkspaceHosts {
    /// The workspace's root, or the current folder if there is no workspace.
    pub root: PathBuf,
    pub hosts: BTreeMap<HostName, HostConfig>,
}

impl WorkspaceHosts {
    /// Those of the workspace of this manifest, or else of the current folder.
    pub fn find(manifest_path: Option<&Path>) -> Result<Self> {
        let Some(manifest) = manifest_path else {
            return Self::above(&std::env::current_dir()?);
        };
        if !manifest.is_file() || !manifest.ends_with(MANIFEST) {
            let error = Error::input(format!("{} is not a Cargo.toml", manifest.display()));
            return Err(error.hint("correct `--manifest-path`").into());
        }
        let manifest = std::path::absolute(manifest)?;
        Self::above(&fs_err::canonicalize(manifest.parent().unwrap_or(&manifest))?)
    }

    fn above(start: &Path) -> Result<Self> {
        for folder in start.ancestors() {
            let (root, file, key) = if folder.join(MANIFEST).is_file() {
                (workspace_root(folder)?, MANIFEST, "workspace.metadata.gpu.hosts")
            } else if folder.join(POLICY_FILE).is_file() {
                (folder.to_owned(), POLICY_FILE, "hosts")
            } else {
                continue;
            };
            return Ok(Self { hosts: read(&root.join(file), key)?.unwrap_or_default(), root });
        }
        Ok(Self { root: start.to_owned(), hosts: BTreeMap::new() })
    }

    pub fn has_rented_host(&self) -> bool {
        self.hosts.values().any(|host| matches!(host, HostConfig::RunPod(_)))
    }
}

/// Follows cargo's rule for the package in this folder.
fn workspace_root(package: &Path) -> Result<PathBuf> {
    if let Some(named) = read::<PathBuf>(&package.join(MANIFEST), "package.workspace")? {
        return Ok(fs_err::canonicalize(package.join(named))?);
    }
    for folder in package.ancestors() {
        let manifest = folder.join(MANIFEST);
        if !manifest.is_file() || read::<IgnoredAny>(&manifest, "workspace")?.is_none() {
            continue;
        }
        let lists_package = |key| -> Result<bool> {
            let paths: Vec<PathBuf> = read(&manifest, key)?.unwrap_or_default();
            Ok(paths.iter().any(|path| package.starts_with(folder.join(path))))
        };
        if !lists_package("workspace.exclude")? || lists_package("workspace.members")? {
            return Ok(folder.to_owned());
        }
    }
    Ok(package.to_owned())
}

fn read<T: DeserializeOwned>(file: &Path, key: &str) -> Result<Option<T>> {
    Ok(read_key(&lockfile::read_text(file)?, &file.to_string_lossy(), key)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_has_the_hosts_of_its_workspace_and_an_excluded_package_has_none() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let workspace =
            "\u{feff}[workspace]\r\nexclude = ['own']\r\nmetadata.gpu.hosts.lab.ssh = 'a'";
        for (file, text) in [
            ("top/Cargo.toml", workspace),
            ("top/member/Cargo.toml", "package.name = 'member'"),
            ("top/own/Cargo.toml", "package.name = 'own'"),
            ("beside/Cargo.toml", "package.workspace = '../top'"),
            ("python/gpu.toml", "hosts.lab.ssh = 'a'"),
        ] {
            gpu_host::files::write_atomically(&root.join(file), text.as_bytes()).unwrap();
        }
        for (start, expected, has_lab) in [
            ("top/member/src", "top", true),
            ("beside", "top", true),
            ("top/own", "top/own", false),
            ("python/tests", "python", true),
        ] {
            let found = WorkspaceHosts::above(&root.join(start)).unwrap();
            assert_eq!(found.root, root.join(expected));
            assert_eq!(found.hosts.contains_key("lab"), has_lab, "{start}");
        }
    }
}
