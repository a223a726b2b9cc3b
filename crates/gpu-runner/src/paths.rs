//! Shows a path, and reads the file that another process was to leave at one.

use std::path::Path;

use serde::de::DeserializeOwned;

/// The path from the current folder on, if it is under it.
pub fn near(path: &Path) -> &Path {
    let here = std::env::current_dir().ok();
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path)
}

/// `None` if the file is missing or cut short.
pub(crate) fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
