//! One conda package, as a lock pins it.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub channel: String,
    pub subdir: String,
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
}

/// Names a set of packages by their content.
pub fn identity(packages: &[Package]) -> Digest {
    Digest::from_parts(packages.iter().map(|package| package.sha256.as_str()))
}

/// The version of the package of this name.
pub fn version_in<'a>(packages: &'a [Package], name: &str) -> Option<&'a str> {
    packages.iter().find(|package| package.name == name).map(|package| package.version.as_str())
}
