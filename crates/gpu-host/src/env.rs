//! The process's environment: variables, `PATH`, and the Python installations that they imply.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use gpu_core::{Error, Result, vars};

use crate::{files, search_path::SearchPath};

/// An empty variable counts as unset, since CI templates leave many of those.
pub fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The name and value of the first of these variables that is set.
pub(crate) fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| Some((*name, text(name)?)))
}

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folders of a list such as `PATH`.
pub fn paths(name: &str) -> Vec<PathBuf> {
    SearchPath::from_env(name).0
}

pub fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| !["0", "false", "no", "off"].contains(&&*value.to_lowercase()))
}

/// For a variable such as `CARGO_GPU_KERNELS`, where a value that is misspelt must not pass for `on`.
pub fn is_switched_off(name: &str) -> Result<bool> {
    match text(name).map(|value| value.to_lowercase()).as_deref() {
        None | Some("on" | "1" | "true" | "yes") => Ok(false),
        Some(_) if !is_on(name) => Ok(true),
        Some(other) => Err(Error::input(format!("{name} has the unknown value `{other}`"))
            .hint("set it to `off`, or unset it")),
    }
}

/// How long a foreign library may take to answer. Starting eight cold GPUs takes many seconds.
pub fn probe_timeout() -> Duration {
    let seconds = text(vars::PROBE_TIMEOUT).and_then(|text| text.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(30).into())
}

/// The program that a shell would start for this name or path.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    which::which(name).ok()
}

pub fn is_program(path: &Path) -> bool {
    find_program(path).is_some()
}

/// Every program of this name on `PATH`, in order.
pub fn programs(name: &str) -> impl Iterator<Item = PathBuf> {
    paths("PATH").into_iter().map(move |folder| folder.join(name)).filter(|file| is_program(file))
}

/// The folders where pip installs, most specific first, found without starting Python.
pub fn site_packages() -> Vec<PathBuf> {
    let mut prefixes: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(path).collect();
    for python in programs("python3") {
        if let Some(prefix) = python.ancestors().nth(2) {
            // pyenv's `python3` is a shim, which may stand for any of the versions beside it.
            prefixes.extend(files::children(&prefix.join("versions"), ""));
            prefixes.push(prefix.to_owned());
        }
    }
    prefixes.extend(std::env::home_dir().map(|home| home.join(".local")));
    prefixes.push("/usr/local".into());

    let mut folders = paths("PYTHONPATH");
    for python in prefixes.iter().flat_map(|prefix| files::children(&prefix.join("lib"), "python3"))
    {
        folders.extend([python.join("site-packages"), python.join("dist-packages")]);
    }
    files::distinct(folders)
}
