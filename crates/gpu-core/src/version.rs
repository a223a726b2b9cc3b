//! CUDA releases, and the PTX ISA and driver branch that go with each.

use std::str::FromStr;

use derive_more::Display;

use crate::{Error, Result};

/// A CUDA release, as a toolkit has it or a driver supports it; also a PTX ISA.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{major}.{minor}")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

const fn v(major: u32, minor: u32) -> Version {
    Version { major, minor }
}

struct KnownRelease {
    release: Version,
    ptx_isa: Version,
    driver_branch: u32,
}

const fn row(release: Version, ptx_isa: Version, driver_branch: u32) -> KnownRelease {
    KnownRelease { release, ptx_isa, driver_branch }
}

/// A newer release that is not listed still works.
const RELEASES: &[KnownRelease] = &[
    row(v(10, 0), v(6, 3), 410),
    row(v(10, 1), v(6, 4), 418),
    row(v(10, 2), v(6, 5), 440),
    row(v(11, 0), v(7, 0), 450),
    row(v(11, 1), v(7, 1), 455),
    row(v(11, 2), v(7, 2), 460),
    row(v(11, 3), v(7, 3), 465),
    row(v(11, 4), v(7, 4), 470),
    row(v(11, 5), v(7, 5), 495),
    row(v(11, 6), v(7, 6), 510),
    row(v(11, 7), v(7, 7), 515),
    row(v(11, 8), v(7, 8), 520),
    row(v(12, 0), v(8, 0), 525),
    row(v(12, 1), v(8, 1), 530),
    row(v(12, 2), v(8, 2), 535),
    row(v(12, 3), v(8, 3), 545),
    row(v(12, 4), v(8, 4), 550),
    row(v(12, 5), v(8, 5), 555),
    row(v(12, 6), v(8, 5), 560),
    row(v(12, 8), v(8, 7), 570),
    row(v(12, 9), v(8, 8), 575),
    row(v(13, 0), v(9, 0), 580),
    row(v(13, 1), v(9, 1), 590),
    row(v(13, 2), v(9, 2), 595),
    row(v(13, 3), v(9, 3), 610),
    row(v(13, 4), v(9, 4), 615),
    row(v(13, 5), v(9, 5), 620),
];

/// Outside the table, a release's major is its ISA's plus four, and the minors are equal.
const MAJOR_OVER_ISA: u32 = 4;

impl Version {
    /// The toolkit of a workspace that names none: its output runs on 12.x and 13.x drivers.
    pub const DEFAULT_TOOLKIT: Self = v(12, 9);
    pub const OLDEST_TOOLKIT: Self = v(12, 0);

    pub const fn new(major: u32, minor: u32) -> Self {
        v(major, minor)
    }

    /// From the form of `cuDriverGetVersion` and `CUDART_VERSION`: 12090 is 12.9.
    pub fn from_code(code: u32) -> Self {
        v(code / 1000, code % 1000 / 10)
    }

    /// The first two parts of a longer version such as `12.9.86`.
    pub fn leading(text: &str) -> Option<Self> {
        let mut parts = text.split('.').map(str::parse);
        Some(v(parts.next()?.ok()?, parts.next()?.ok()?))
    }

    /// The listed releases, oldest first.
    pub fn releases() -> impl DoubleEndedIterator<Item = Self> {
        RELEASES.iter().map(|row| row.release)
    }

    /// The PTX ISA that this release writes, and the newest that its driver compiles.
    pub fn ptx_isa(self) -> Self {
        let listed = RELEASES.iter().find(|row| row.release == self);
        listed.map_or(v(self.major.saturating_sub(MAJOR_OVER_ISA), self.minor), |row| row.ptx_isa)
    }

    /// The oldest release whose driver compiles PTX of this ISA.
    pub fn first_with_isa(isa: Self) -> Self {
        let listed =
            RELEASES.iter().find(|row| row.ptx_isa >= isa && row.ptx_isa.major == isa.major);
        listed.map_or(v(isa.major.saturating_add(MAJOR_OVER_ISA), isa.minor), |row| row.release)
    }

    /// The oldest driver that runs this release's SASS: any of the same major.
    pub fn first_of_major(self) -> Self {
        v(self.major, 0)
    }

    pub fn driver_branch(self) -> Option<u32> {
        RELEASES.iter().find(|row| row.release == self).map(|row| row.driver_branch)
    }

    /// The release that a driver of this branch supports.
    pub fn from_driver_branch(branch: u32) -> Option<Self> {
        RELEASES.iter().rfind(|row| row.driver_branch <= branch).map(|row| row.release)
    }

    /// `575 (CUDA 12.9)`, to follow the word "driver".
    pub fn as_driver(self) -> String {
        match self.driver_branch() {
            Some(branch) => format!("{branch} (CUDA {self})"),
            None => format!("for CUDA {self}"),
        }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let error = || Error::input(format!("`{text}` is not a CUDA release"));
        match Self::leading(text) {
            Some(version) if text.split('.').count() == 2 => Ok(version),
            Some(version) => {
                Err(error().hint(format!("write \"{version}\": gpu.lock pins the exact build")))
            }
            None => Err(error().hint("write its major and minor, such as \"12.9\"")),
        }
    }
}

serde_as_text!(Version);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct GlibcVersion(pub Version);

impl FromStr for GlibcVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let version = text.parse().ok().filter(|version: &Version| version.major == 2);
        version.map(Self).ok_or_else(|| {
            Error::input(format!("`{text}` is not a version of glibc")).hint("write it as \"2.28\"")
        })
    }
}

serde_as_text!(GlibcVersion);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isa_follows_the_table_and_then_the_pattern() {
        assert_eq!(v(12, 6).ptx_isa(), v(8, 5));
        assert_eq!(v(14, 2).ptx_isa(), v(10, 2));
        assert_eq!(Version::first_with_isa(v(8, 5)), v(12, 5));
        assert_eq!(Version::first_with_isa(v(8, 6)), v(12, 8));
        assert_eq!(Version::first_with_isa(v(9, 7)), v(13, 7));
    }

    #[test]
    fn a_branch_between_two_releases_supports_the_older() {
        assert_eq!(Version::from_driver_branch(565), Some(v(12, 6)));
        assert_eq!(Version::from_driver_branch(390), None);
    }

    #[test]
    fn a_patch_version_is_refused_with_the_release_to_write() {
        let error = "12.9.1".parse::<Version>().unwrap_err();
        assert!(error.hint.unwrap().contains("\"12.9\""));
    }
}
