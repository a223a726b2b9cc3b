//! Finds and reads `gpu.lock`.

use std::path::{Path, PathBuf};

use gpu_core::{
    Error, Result,
    digest::Digest,
    lock::{self, Lock},
};

#[derive(Debug, Clone)]
pub struct LockFile {
    pub path: PathBuf,
    pub lock: Lock,
    pub digest: Digest,
}

impl LockFile {
    pub fn new(path: PathBuf, lock: Lock) -> Self {
        Self { path, digest: Digest::of(lock.to_string()), lock }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let lock = Lock::parse(&read_text(path)?, &path.display().to_string())?;
        Ok(Some(Self::new(path.to_owned(), lock)))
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

/// Reads a file that people edit.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(fs_err::read(path)?).map_err(|_| {
        Error::input(format!("{} is not UTF-8 text", path.display())).hint("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
