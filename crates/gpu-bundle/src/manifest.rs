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

use crate::{TestBuild, upgrade::upgrade};

pub(crate) const FORMAT: u32 = 2;
pub(crate) const MANIFEST: &str = gpu_host::project::BUNDLE_MANIFEST;
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The manifest has the hash of every other file, and this has the manifest's.
pub(crate) const SEAL: &str = "bundle.sha256";
pub(crate) const COMMAND: &str = "cargo-gpu";
pub(crate) const TESTS: &str = "tests";
pub(crate) const MODULES: &str = "modules";
pub(crate) const LIBRARIES: &str = "lib";
/// Stands for the workspace's root.
pub(crate) const DATA: &str = "files";
pub(crate) const SANITIZER: &str = "compute-sanitizer";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    /// Of the command that it carries.
    pub(crate) command_version: String,
    pub(crate) platform: Platform,
    pub(crate) min_driver: Version,
    /// `None` if nothing in it uses glibc.
    pub(crate) glibc: Option<Version>,
    pub(crate) files: BTreeMap<PathBuf, Digest>,
    #[serde(flatten)]
    pub(crate) build: TestBuild,
}

/// The inner error says how it is damaged.
pub(crate) fn read(root: &Path) -> Result<Result<Manifest, String>, Error> {
    let Ok(json) = std::fs::read(root.join(MANIFEST)) else {
        return Ok(Err(format!("it has no {MANIFEST}")));
    };
    if std::fs::read_to_string(root.join(SEAL)).ok() != Some(seal(&json)) {
        return Ok(Err(format!("{MANIFEST} was altered")));
    }
    let value: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
    if let Some(newer) = value["format"].as_u64().filter(|format| *format > FORMAT.into()) {
        return Err(Error::input(format!("the bundle has format {newer}, from a newer cargo gpu"))
            .hint(format!("unpack it, and run its own ./{COMMAND}")));
    }
    Ok(serde_json::from_value(upgrade(value))
        .map_err(|error| format!("{MANIFEST} cannot be read: {error}")))
}

/// As `sha256sum` writes it.
pub(crate) fn seal(manifest: &[u8]) -> String {
    format!("{}  {MANIFEST}\n", Digest::new(manifest))
}

pub(crate) fn file_digest(path: &Path) -> std::io::Result<Digest> {
    let (mut file, mut hasher) = (fs_err::File::open(path)?, Hasher::default());
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
