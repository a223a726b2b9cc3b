//! What a lock pins for one release on one platform.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::package::{Package, version_in};
use crate::{
    catalog::DRIVER_STUB_PACKAGE,
    config::{LibraryName, LibraryRequirement, Platform},
    version::Version,
};

pub type LibraryRequirements = BTreeMap<LibraryName, LibraryRequirement>;

/// One release on one platform.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LockedToolkit {
    pub release: Version,
    pub platform: Platform,
    pub nvcc: String,
    pub ptx_isa: Version,
    /// The oldest driver for its SASS, as the CUDA release that the driver supports.
    pub min_driver: Version,
    /// Set in place of `packages`, for a machine's own toolkit that was locked with no network.
    pub versions: Option<PartVersions>,
    #[serde(default)]
    pub packages: Vec<Package>,
    /// gcc and its C library headers, if `host-compiler` is set.
    #[serde(default)]
    pub host_compiler: Vec<Package>,
    /// The pinned libraries and what they need, as built for this release.
    #[serde(default)]
    pub libraries: Vec<Package>,
}

/// The parts of a toolkit besides nvcc that have a version of their own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartVersions {
    pub ptxas: String,
    pub nvvm: String,
    pub cudart: String,
}

impl LockedToolkit {
    /// An entry that has only what follows from its release.
    pub fn empty(release: Version, platform: Platform) -> Self {
        Self {
            release,
            platform,
            nvcc: release.to_string(),
            ptx_isa: release.ptx_isa(),
            min_driver: release.first_of_major(),
            versions: None,
            packages: Vec::new(),
            host_compiler: Vec::new(),
            libraries: Vec::new(),
        }
    }

    pub fn part_versions(&self) -> PartVersions {
        let version = |name| version_in(&self.packages, name).unwrap_or(&self.nvcc).to_owned();
        self.versions.clone().unwrap_or_else(|| PartVersions {
            ptxas: version("cuda-nvcc-tools"),
            nvvm: version("cuda-nvvm-tools"),
            cudart: version("cuda-cudart"),
        })
    }

    /// Whether the packages say which libraries a build may see. If not, as in a lock of format 1
    /// or one with only versions, a build sees all that its toolkit has.
    pub fn fixes_environment(&self) -> bool {
        version_in(&self.packages, DRIVER_STUB_PACKAGE).is_some()
    }

    /// The requirements that its libraries do not meet.
    pub fn unmet<'a>(
        &self,
        wanted: &'a LibraryRequirements,
    ) -> impl Iterator<Item = (&'a LibraryName, &'a LibraryRequirement)> {
        wanted.iter().filter(|(library, requirement)| {
            let locked = version_in(&self.libraries, library.package());
            !locked.is_some_and(|version| requirement.version.is_met_by(version))
        })
    }

    pub fn all_packages(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().chain(&self.host_compiler).chain(&self.libraries)
    }
}
