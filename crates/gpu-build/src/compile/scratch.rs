//! A temporary folder whose path means nothing to nvcc's shell.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, digest::Digest, flags::is_plain_path};
use gpu_host::files;
use tempfile::TempDir;

pub(super) struct Scratch(TempDir);

impl Scratch {
    pub(super) fn new(out_dir: &Path) -> Result<Self> {
        let own = out_dir.join(".scratch");
        // A build that was killed leaves its folder behind, and perhaps a compiler still in it.
        let _ = files::remove(&own);
        let places = [own, std::env::temp_dir(), "/tmp".into()];
        let place = places.iter().find(|it| it.is_absolute() && is_plain_path(it));
        Self::under(place.unwrap_or(&places[2]))
    }

    fn under(parent: &Path) -> Result<Self> {
        fs_err::create_dir_all(parent)?;
        Ok(Self(tempfile::Builder::new().prefix("gpu-").tempdir_in(parent)?))
    }

    /// A folder for one compiler run.
    pub(super) fn child(&self) -> Result<Self> {
        Self::under(self.path())
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// A plain path to `folder`: itself, or a link to it.
    pub(super) fn alias(&self, folder: &Path) -> Result<PathBuf> {
        if is_plain_path(folder) {
            return Ok(folder.to_owned());
        }
        let link = self.file(Digest::of(folder.as_os_str().as_encoded_bytes()).short());
        if !link.exists() {
            fs_err::os::unix::fs::symlink(folder, &link).map_err(Error::from)?;
        }
        Ok(link)
    }
}
