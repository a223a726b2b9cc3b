//! A folder to build a fake machine in, and a prober that looks there.

use std::{
    ffi::OsString,
    fmt::Display,
    path::{Path, PathBuf},
};

use gpu_core::{Error, ErrorKind};
use gpu_probe::{
    Prober,
    libraries::{Libraries, LibraryCopy},
};
use tempfile::TempDir;

pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(TempDir::new_in(std::env::temp_dir().canonicalize().unwrap()).unwrap())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// A list such as `PATH`, of folders in here.
    pub(crate) fn list(&self, folders: &[&str]) -> OsString {
        std::env::join_paths(folders.iter().map(|folder| self.path(folder))).unwrap()
    }

    /// With these folders as the loader's path, `venv` and `conda` active, and `bin` as `PATH`.
    pub(crate) fn prober(&self, loader_path: &[&str]) -> Prober {
        own_prober().envs([
            ("LD_LIBRARY_PATH", self.list(loader_path)),
            ("VIRTUAL_ENV", self.list(&["venv"])),
            ("CONDA_PREFIX", self.list(&["conda"])),
            ("HOME", self.list(&["home"])),
            ("PATH", self.list(&["bin"])),
        ])
    }

    /// The copies that are in here.
    pub(crate) fn libraries(&self, prober: &Prober) -> Libraries {
        let mut found = Libraries::probe(prober, &[self.path("named")]).unwrap();
        found.copies.retain(|copy| copy.path.starts_with(self.0.path()));
        found
    }

    pub(crate) fn only_copy(&self, prober: &Prober) -> LibraryCopy {
        let [copy] = self.libraries(prober).copies.try_into().unwrap();
        copy
    }

    /// The text, with paths made relative to here.
    pub(crate) fn text(&self, value: impl Display) -> String {
        value.to_string().replace(&format!("{}/", self.0.path().display()), "")
    }

    pub(crate) fn texts(&self, values: impl IntoIterator<Item = impl Display>) -> Vec<String> {
        values.into_iter().map(|value| self.text(value)).collect()
    }

    /// The text of a failure that must be the machine's.
    pub(crate) fn machine_error<T: std::fmt::Debug>(&self, result: Result<T, Error>) -> String {
        let error = result.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Machine, "{error}");
        self.text(error)
    }
}

pub(crate) fn own_prober() -> Prober {
    Prober::new(Default::default(), this_program(), &["__probe"])
}

pub(crate) fn this_program() -> PathBuf {
    std::env::current_exe().unwrap()
}

/// The path in a variable without which an ignored test cannot run.
pub(crate) fn required(variable: &str) -> PathBuf {
    gpu_host::env::path(variable).unwrap_or_else(|| panic!("set {variable} to run this test"))
}

pub(crate) fn link(target: impl AsRef<Path>, link: &Path) {
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(target, link).unwrap();
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
