//! Reads `gpu.lock`.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, digest::Digest, lock::Lock};

#[derive(Debug, Clone)]
pub struct LockFile {
    pub path: PathBuf,
    pub lock: Lock,
    pub digest: Digest,
}

impl LockFile {
    pub fn new(path: PathBuf, lock: Lock) -> Self {
        Self { path, digest: Digest::new(lock.to_string()), lock }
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

/// Reads a file that people edit.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(fs_err::read(path)?).map_err(|_| {
        Error::input(format!("{} is not UTF-8 text", path.display())).hint("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
