//! Copies a git revision to a temporary folder, and leaves the work tree and the index as they are.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result};
use gpu_host::{cmd, command::Cmd};

/// The mode of a submodule's entry in a tree.
const SUBMODULE: &str = "160000 commit ";

pub(crate) struct Revision {
    /// The root of the work tree.
    repository: PathBuf,
    commit: String,
}

impl Revision {
    /// Looks `name` up in the repository that `folder` is in.
    pub(crate) fn find(name: &str, folder: &Path) -> Option<Self> {
        let name = format!("{name}^{{commit}}");
        let git = cmd!("git -C {folder} rev-parse --verify --quiet --end-of-options {name}");
        let commit = git.ok()?.read().ok()?.trim_end().to_owned();
        let root = cmd!("git -C {folder} rev-parse --show-toplevel").ok()?.read().ok()?;
        Some(Self { repository: root.trim_end_matches('\n').into(), commit })
    }

    /// Writes its files under `scratch`, and gives the place there of the work tree's `path`.
    pub(crate) fn export(&self, scratch: &Path, path: &Path) -> Result<PathBuf> {
        // A builder may name things after the project's folder.
        let tree = scratch.join("tree").join(self.repository.file_name().unwrap_or_default());
        self.write_files(&tree, &scratch.join("index"))?;
        let path = fs_err::canonicalize(path)?;
        Ok(tree.join(path.strip_prefix(&self.repository).unwrap_or("".as_ref())))
    }

    /// `git archive` would leave out submodules, and what is marked `export-ignore`.
    fn write_files(&self, tree: &Path, index: &Path) -> Result<()> {
        let Self { repository, commit } = self;
        let prefix = format!("--prefix={}/", tree.display());
        for mut git in [
            cmd!("git -C {repository} read-tree --no-sparse-checkout {commit}")?,
            cmd!("git -C {repository} checkout-index --all {prefix}")?,
        ] {
            git.env("GIT_INDEX_FILE", index).read().map_err(|error: Error| {
                error.hint("fetch that commit; under GitHub Actions, raise `fetch-depth`")
            })?;
        }
        let entries = cmd!("git -C {repository} ls-tree -r -z {commit}")?.read()?;
        let submodules = entries.split('\0').filter_map(|entry| entry.strip_prefix(SUBMODULE));
        for (commit, path) in submodules.filter_map(|entry| entry.split_once('\t')) {
            let submodule = Self { repository: repository.join(path), commit: commit.to_owned() };
            // One that is not checked out is empty in the work tree too.
            if submodule.repository.join(".git").exists() {
                submodule.write_files(&tree.join(path), index)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gpu_host::files;

    use super::*;

    fn commit(folder: &Path, file: &str, text: &str) {
        files::write_atomically(&folder.join(file), text.as_bytes()).unwrap();
        for line in ["init", "add --all", "-c user.name=a -c user.email=a@example.com commit -m a"]
        {
            cmd!("git -C {folder}").unwrap().args(line.split(' ')).read().unwrap();
        }
    }

    #[test]
    fn a_revision_comes_with_its_submodules_and_the_index_stays() {
        let [repository, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let root = repository.path();
        for text in ["old", "new"] {
            commit(&root.join("cutlass"), "a.h", text);
            commit(root, "crate/a.cu", text);
        }
        let index = || std::fs::read(root.join(".git/index")).unwrap();
        let before = index();
        let revision = Revision::find("HEAD~1", &root.join("crate")).unwrap();
        let copy = revision.export(scratch.path(), &root.join("crate")).unwrap();
        for file in ["a.cu", "../cutlass/a.h"] {
            assert_eq!(std::fs::read_to_string(copy.join(file)).unwrap(), "old");
        }
        assert!(index() == before);
        assert!(["HEAD~2", "--all", "absent"].iter().all(|it| Revision::find(it, root).is_none()));
    }
}
