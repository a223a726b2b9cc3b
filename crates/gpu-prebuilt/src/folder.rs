//! Reads the folder's files, and never gives one out that is not as the manifest says.

use std::path::{Path, PathBuf};

use gpu_cache::hashing;
use gpu_core::{Error, Result, digest::Digest};

use crate::manifest::{self, Manifest, ManifestFault, StoredFile};

const ENDING: &str = ".zst";
const DIGEST_LETTERS: usize = 16;

#[derive(Debug, Clone)]
pub struct PrebuiltFolder {
    /// As the crate's table spells it.
    pub name: String,
    pub path: PathBuf,
}

impl PrebuiltFolder {
    pub fn new(package_root: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), path: package_root.join(name) }
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.path.join(manifest::FILE_NAME)
    }

    /// `None` if there is no such file.
    pub fn manifest_text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(self.manifest_path()).ok()?).into_owned())
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let missing = || Error::check(format!("{}/{} is missing", self.name, manifest::FILE_NAME));
        Manifest::parse(&self.manifest_text().ok_or_else(missing)?).map_err(|it| self.error(it))
    }

    pub fn error(&self, fault: ManifestFault) -> Error {
        let file = format!("{}/{}", self.name, manifest::FILE_NAME);
        match fault {
            ManifestFault::NewerFormat(format) => {
                Error::input(format!("{file} has format {format}, which is from a newer release"))
                    .hint("update gpu-build and cargo-gpu-cuda")
            }
            ManifestFault::Damaged => Error::check(format!("{file} is damaged, or was edited")),
        }
    }

    /// Still compressed.
    pub fn read<'a>(
        &self,
        manifest: &'a Manifest,
        content: &Digest,
    ) -> Result<(&'a StoredFile, Vec<u8>)> {
        let stored = manifest.files.get(content).filter(|stored| is_stored_name(&stored.name));
        let stored = stored.ok_or_else(|| self.error(ManifestFault::Damaged))?;
        match std::fs::read(self.path.join(&stored.name)) {
            Ok(bytes) if hashing::digest(&bytes) == stored.sha256 => Ok((stored, bytes)),
            Ok(_) => Err(self.damaged(stored)),
            Err(_) => Err(Error::check(format!("{}/{} is missing", self.name, stored.name))),
        }
    }

    pub fn decompress(&self, manifest: &Manifest, content: &Digest) -> Result<Vec<u8>> {
        let (stored, compressed) = self.read(manifest, content)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(stored.decompressed_size).map_err(|_| self.damaged(stored))?;
        let decoded =
            ruzstd::decoding::FrameDecoder::new().decode_all_to_vec(&compressed, &mut bytes);
        if decoded.is_err() || hashing::digest(&bytes) != *content {
            return Err(self.damaged(stored));
        }
        Ok(bytes)
    }

    fn damaged(&self, stored: &StoredFile) -> Error {
        Error::check(format!("{}/{} is damaged, or was edited", self.name, stored.name))
    }
}

/// Such as `scale-3fa2b1c43fa2b1c4.fatbin.zst`. A registry takes only names that suit every system.
pub fn stored_name(artifact: &Path, content: &Digest) -> String {
    let stem = artifact.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let extension = artifact.extension().unwrap_or_default().to_string_lossy();
    format!("{stem:.60}-{}.{extension}{ENDING}", &content.as_str()[..DIGEST_LETTERS])
}

/// Whether [`stored_name`] could have given this.
pub fn is_stored_name(name: &str) -> bool {
    let parts = name.strip_suffix(ENDING).and_then(|name| name.split_once('-'));
    let Some((stem, (digest, extension))) =
        parts.and_then(|(stem, it)| Some((stem, it.split_once('.')?)))
    else {
        return false;
    };
    stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && digest.len() == DIGEST_LETTERS
        && digest.chars().all(|c| c.is_ascii_hexdigit())
        && ["fatbin", "ptx", "o", "a"].contains(&extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_is_plain_and_is_told_from_any_other() {
        let name = stored_name("/out/GRÖSSE.fatbin".as_ref(), &Digest::new(""));
        assert_eq!(name, "gr_sse-e3b0c44298fc1c14.fatbin.zst");
        assert!(is_stored_name(&name));
        for other in [&format!("../{name}"), "notes-1.o.zst", "manifest.json"] {
            assert!(!is_stored_name(other), "{other}");
        }
    }
}
