//! The names of a bundle's files, and the manifest that lists them with their hashes.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error,
    config::Platform,
    digest::{Digest, Hasher},
    version::Version,
};
use serde::{Deserialize, Serialize};

use crate::test_build::TestBuild;

pub(super) const FORMAT: u32 = 1;
pub const MANIFEST: &str = "bundle.json";
/// The manifest has the hash of every other file, and this has the manifest's.
pub(super) const SEAL: &str = "bundle.sha256";
pub(super) const COMMAND: &str = "cargo-gpu";
pub(super) const LIBRARIES: &str = "lib";
/// Stands for the workspace's root.
pub(super) const DATA: &str = "files";
pub(super) const SANITIZER: &str = "compute-sanitizer";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct BundleManifest {
    pub(super) format: u32,
    pub(super) platform: Platform,
    pub min_driver: Version,
    /// `None` if nothing in it uses glibc.
    pub glibc: Option<Version>,
    pub(super) files: BTreeMap<PathBuf, Digest>,
    #[serde(flatten)]
    pub(super) build: TestBuild,
}

/// The inner error says how it is damaged.
pub(super) fn read(root: &Path) -> Result<Result<BundleManifest, String>, Error> {
    let Ok(json) = std::fs::read(root.join(MANIFEST)) else {
        return Ok(Err(format!("it has no {MANIFEST}")));
    };
    let format = serde_json::from_slice::<serde_json::Value>(&json)
        .ok()
        .and_then(|value| value["format"].as_u64());
    if std::fs::read_to_string(root.join(SEAL)).ok() != Some(seal(&json)) {
        return Ok(Err(format!("{MANIFEST} was altered")));
    }
    if let Some(newer) = format.filter(|format| *format > FORMAT.into()) {
        return Err(Error::input(format!("the bundle has format {newer}, from a newer cargo gpu"))
            .hint(format!("unpack it, and run its own ./{COMMAND}")));
    }
    Ok(serde_json::from_slice(&json).map_err(|error| format!("{MANIFEST} cannot be read: {error}")))
}

/// As `sha256sum` writes it.
pub(super) fn seal(manifest: &[u8]) -> String {
    format!("{}  {MANIFEST}\n", Digest::of(manifest))
}

pub(super) fn digest_of(path: &Path) -> std::io::Result<Digest> {
    let (mut file, mut hasher) = (fs_err::File::open(path)?, Hasher::default());
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
