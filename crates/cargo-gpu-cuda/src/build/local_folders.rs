//! Judges a wheel's run paths by the folders that only the building machine has.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub(super) struct LocalFolders {
    store: PathBuf,
    /// The project, and the folder for temporary files.
    work: [PathBuf; 2],
    home: Option<PathBuf>,
}

impl LocalFolders {
    pub(super) fn of_this_machine(store: &Path, project: &Path) -> Self {
        // In a container, a user with no account has `/` as their home.
        let home = std::env::home_dir().filter(|home| home.parent().is_some());
        Self { store: store.to_owned(), work: [project.to_owned(), std::env::temp_dir()], home }
    }

    /// `libraries` are those that the wheel needs and its users may lack.
    pub(super) fn is_bad_run_path(&self, folder: &Path, libraries: &BTreeSet<&str>) -> bool {
        let is_needed = libraries.iter().any(|name| folder.join(name).exists());
        if folder.starts_with(&self.store) {
            return true;
        }
        // conda's Python gives every extension a run path to this folder of its environment.
        if folder.ends_with("lib") && folder.with_file_name("conda-meta").is_dir() {
            return is_needed;
        }
        self.work.iter().any(|work| folder.starts_with(work))
            || is_needed && self.home.as_ref().is_some_and(|home| folder.starts_with(home))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_path_into_a_conda_environment_or_the_home_is_bad_only_if_it_is_needed() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        let local = LocalFolders {
            store: at("store"),
            work: [at("project"), at("tmp")],
            home: Some(at("home")),
        };
        for environment in ["store/toolkit", "project/.pixi", "opt/conda"] {
            fs_err::create_dir_all(at(environment).join("conda-meta")).unwrap();
        }
        for (folder, if_not_needed, if_needed) in [
            ("store/toolkit/lib", true, true),
            ("project/build", true, true),
            ("tmp/pip", true, true),
            ("project/.pixi/lib", false, true),
            ("opt/conda/lib", false, true),
            ("home/lib", false, true),
            ("usr/lib", false, false),
        ] {
            gpu_host::files::write_atomically(&at(folder).join("libhelper.so"), b"").unwrap();
            let is_bad = |library| local.is_bad_run_path(&at(folder), &[library].into());
            assert_eq!(is_bad("libc.so.6"), if_not_needed, "{folder}");
            assert_eq!(is_bad("libhelper.so"), if_needed, "{folder}");
        }
    }
}
