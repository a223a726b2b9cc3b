//! A temporary folder whose path means nothing to nvcc's shell.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, digest::Digest, plain::is_plain_path};

use crate::files;

/// Dropping it removes the folder.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Made under `preferred` if that path is plain, and else where temporary files go.
    pub fn new(preferred: &Path) -> Result<Self> {
        let places = [preferred, &std::env::temp_dir()];
        let plain = places.into_iter().find(|place| place.is_absolute() && is_plain_path(place));
        Self::under(plain.unwrap_or(Path::new("/tmp")))
    }

    fn under(parent: &Path) -> Result<Self> {
        fs_err::create_dir_all(parent)?;
        Ok(Self(files::private_folder_in(parent)?))
    }

    /// A folder for one compiler run.
    pub fn child(&self) -> Result<Self> {
        Self::under(self.path())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// A plain path to `folder`: itself, or a link to it.
    pub fn alias(&self, folder: &Path) -> Result<PathBuf> {
        if is_plain_path(folder) {
            return Ok(folder.to_owned());
        }
        let link = self.file(Digest::new(folder.as_os_str().as_encoded_bytes()).short());
        files::link(&link, folder)?;
        Ok(link)
    }

    /// A plain path by which nvcc can run the host compiler.
    pub fn alias_compiler(&self, compiler: &Path) -> Result<PathBuf> {
        let folder = self.alias(compiler.parent().unwrap_or(compiler))?;
        let alias = folder.join(compiler.file_name().unwrap_or_default());
        if !is_plain_path(&alias) {
            return Err(Error::machine(format!(
                "nvcc cannot run {}, whose name has a special character",
                compiler.display()
            ))
            .hint("give the compiler a name of letters, digits, `+`, `-` and `_`"));
        }
        Ok(alias)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn no_other_user_can_look_inside() {
        let scratch = Scratch::new(&std::env::temp_dir()).unwrap();
        for folder in [&scratch, &scratch.child().unwrap()] {
            assert_eq!(folder.path().metadata().unwrap().mode() & 0o777, 0o700);
        }
    }
}
