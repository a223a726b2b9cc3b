//! A temporary folder whose path means nothing to nvcc's shell.

use std::{
    io,
    path::{Path, PathBuf},
};

use gpu_core::{Error, Result, digest::Digest, plain::is_plain_path};

use crate::{files, os};

/// Dropping it removes the folder.
pub struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}

impl Scratch {
    /// Made under `preferred` if that path is plain, and else where temporary files go.
    pub fn new(preferred: &Path) -> Result<Self> {
        let places = [preferred, &std::env::temp_dir()];
        let plain = places.into_iter().find(|place| place.is_absolute() && is_plain_path(place));
        Self::under(plain.unwrap_or(Path::new("/tmp")))
    }

    fn under(parent: &Path) -> Result<Self> {
        fs_err::create_dir_all(parent)?;
        let folder = parent.join(files::unguessable_name("gpu-"));
        os::create_private_folder(&folder).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("failed to create `{}`: {error}", folder.display()),
            )
        })?;
        Ok(Self(folder))
    }

    /// A folder for one compiler run.
    pub fn child(&self) -> Result<Self> {
        Self::under(self.path())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// A plain path to `folder`: itself, or a link to it.
    pub fn alias(&self, folder: &Path) -> Result<PathBuf> {
        if is_plain_path(folder) {
            return Ok(folder.to_owned());
        }
        let link = self.file(Digest::of(folder.as_os_str().as_encoded_bytes()).short());
        if !link.exists() {
            os::symlink(folder, &link)?;
        }
        Ok(link)
    }

    /// A plain path by which nvcc can run the host compiler.
    pub fn alias_compiler(&self, compiler: &Path) -> Result<PathBuf> {
        let folder = self.alias(compiler.parent().unwrap_or(compiler))?;
        let alias = folder.join(compiler.file_name().unwrap_or_default());
        if !is_plain_path(&alias) {
            return Err(Error::machine(format!("nvcc cannot run {}", compiler.display()))
                .hint("give the compiler a name of letters, digits, `+`, `-` and `_`"));
        }
        Ok(alias)
    }
}
