//! Finds the root of a project without cargo, which a machine that only runs tests may lack.

use std::path::{Path, PathBuf};

pub use gpu_core::config::POLICY_FILE;
use gpu_core::{Error, Result, config::read_key, lock};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::lockfile;

pub const MANIFEST: &str = "Cargo.toml";
/// An unpacked bundle has this beside its lock, and is no project.
pub const BUNDLE_MANIFEST: &str = "bundle.json";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Project {
    pub root: PathBuf,
    pub is_cargo_workspace: bool,
}

impl Project {
    /// The workspace of this manifest, or else the project that the current folder is in.
    pub fn discover(manifest_path: Option<&Path>) -> Result<Option<Self>> {
        let Some(manifest) = manifest_path else { return Self::above(&std::env::current_dir()?) };
        if !manifest.is_file() || !manifest.ends_with(MANIFEST) {
            let error = Error::input(format!("{} is not a Cargo.toml", manifest.display()));
            return Err(error.hint("correct `--manifest-path`"));
        }
        let manifest = std::path::absolute(manifest)?;
        Self::above(&fs_err::canonicalize(manifest.parent().unwrap_or(&manifest))?)
    }

    /// The nearest Cargo.toml or gpu.toml decides. With neither, a lock alone makes a project.
    fn above(start: &Path) -> Result<Option<Self>> {
        let has = |folder: &Path, file| folder.join(file).is_file();
        let nearest = start.ancestors().find(|it| has(it, MANIFEST) || has(it, POLICY_FILE));
        if let Some(package) = nearest.filter(|folder| has(folder, MANIFEST)) {
            return Ok(Some(Self { root: workspace_root(package)?, is_cargo_workspace: true }));
        }
        let is_root = |folder: &&Path| {
            has(folder, POLICY_FILE)
                || has(folder, lock::FILE_NAME) && !has(folder, BUNDLE_MANIFEST)
        };
        let root = start.ancestors().find(is_root);
        Ok(root.map(|root| Self { root: root.to_owned(), is_cargo_workspace: false }))
    }

    /// One key of the policy, without a look at the others.
    pub fn read_policy_key<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.root.join(POLICY_FILE) {
            _ if self.is_cargo_workspace => {
                read(&self.root.join(MANIFEST), &format!("workspace.metadata.gpu.{key}"))
            }
            file if file.is_file() => read(&file, key),
            _ => Ok(None),
        }
    }
}

/// Under plain cargo, the root of the workspace that is building `package`: a folder above one of
/// `starts` whose Cargo.lock has that package. One with a gpu.lock comes first.
pub fn find_workspace(package: &str, starts: &[PathBuf]) -> Option<PathBuf> {
    let entry = format!("name = \"{package}\"");
    let builds_package = |folder: &&Path| {
        let text = std::fs::read_to_string(folder.join("Cargo.lock")).unwrap_or_default();
        text.lines().any(|line| line == entry)
    };
    let roots = starts.iter().filter_map(|start| start.ancestors().find(builds_package));
    roots.min_by_key(|root| !root.join(lock::FILE_NAME).is_file()).map(Path::to_owned)
}

/// The root of the git repository that `folder` is in, or else `folder` itself.
pub fn repository_root(folder: &Path) -> &Path {
    folder.ancestors().find(|parent| parent.join(".git").exists()).unwrap_or(folder)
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
    read_key(&lockfile::read_text(file)?, &file.to_string_lossy(), key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_in_its_workspace_and_an_excluded_package_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let workspace = "\u{feff}[workspace]\r\nexclude = ['own']\r\nmetadata.gpu.key = true";
        for (file, text) in [
            ("top/Cargo.toml", workspace),
            ("top/member/Cargo.toml", "package.name = 'member'\npackage.metadata.other = 0.50"),
            ("top/own/Cargo.toml", "package.name = 'own'"),
            ("beside/Cargo.toml", "package.workspace = '../top'"),
            ("python/gpu.toml", "key = true"),
            ("locked/gpu.lock", ""),
            ("locked/bundle/gpu.lock", ""),
            ("locked/bundle/bundle.json", ""),
        ] {
            crate::files::write_atomically(&root.join(file), text.as_bytes()).unwrap();
        }
        for (start, expected, key) in [
            ("top/member/src", "top", Some(true)),
            ("beside", "top", Some(true)),
            ("top/own", "top/own", None),
            ("python/tests", "python", Some(true)),
            ("locked/bundle", "locked", None),
        ] {
            let found = Project::above(&root.join(start)).unwrap().unwrap();
            assert_eq!(found.root, root.join(expected));
            assert_eq!(found.read_policy_key("key").unwrap(), key, "{start}");
        }
    }
}
