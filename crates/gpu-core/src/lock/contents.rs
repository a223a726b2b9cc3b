//! What a lock holds, and which format that needs.

use serde::Deserialize;

use super::entry::{LibraryRequirements, LockedToolkit};
use crate::{
    Error, Result,
    config::{CompilerRequirement, Platform, Policy},
    join,
    target::Target,
    version::Version,
};

pub const FILE_NAME: &str = "gpu.lock";
pub(super) const FORMAT: u32 = 2;

/// The only keys of `libraries` that a reader of format 1 knows.
const FORMAT_1_LIBRARIES: [&str; 4] = ["cublas", "cudnn", "nccl", "nvrtc"];

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub(super) version: u32,
    pub archs: Vec<Target>,
    pub requirements: Requirements,
    #[serde(rename = "toolkit")]
    pub toolkits: Vec<LockedToolkit>,
}

/// What the manifest asked for when the lock was written.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Requirements {
    /// The first is the default.
    pub toolkit: Vec<Version>,
    /// Whether the manifest named no toolkit, and the machine's own was taken because there was
    /// no network.
    #[serde(default)]
    pub toolkit_from_machine: bool,
    pub host_compiler: Option<CompilerRequirement>,
    #[serde(default)]
    pub libraries: LibraryRequirements,
}

impl Requirements {
    pub fn of(policy: &Policy) -> Self {
        Self {
            toolkit: policy.toolkits(),
            toolkit_from_machine: false,
            host_compiler: policy.host_compiler.clone(),
            libraries: policy.libraries.clone(),
        }
    }
}

impl Lock {
    /// It has the oldest format that can hold it, so that an old lock stays as it is.
    pub fn new(
        archs: Vec<Target>,
        requirements: Requirements,
        mut toolkits: Vec<LockedToolkit>,
    ) -> Self {
        toolkits.sort_by_key(|toolkit| (toolkit.release, toolkit.platform));
        let version = if fits_format_1(&requirements, &toolkits) { 1 } else { FORMAT };
        Self { version, archs, requirements, toolkits }
    }

    /// The policy that this lock was written for, as far as it records it.
    pub fn policy(&self) -> Policy {
        let mut policy = Policy::default();
        policy.set_toolkits(&self.requirements.toolkit);
        policy.set_archs(&self.archs);
        policy.host_compiler.clone_from(&self.requirements.host_compiler);
        policy.libraries.clone_from(&self.requirements.libraries);
        policy
    }

    /// The releases to lock for `policy`. A toolkit that was taken from a machine stays until the
    /// manifest names one.
    pub fn releases_for(&self, policy: &Policy) -> Vec<Version> {
        if self.requirements.toolkit_from_machine && !policy.names_toolkit() {
            return self.requirements.toolkit.clone();
        }
        policy.toolkits()
    }

    pub fn entry(&self, release: Version, platform: Platform) -> Option<&LockedToolkit> {
        self.toolkits.iter().find(|entry| entry.release == release && entry.platform == platform)
    }

    /// The toolkit to use: `wanted`, or else the default.
    pub fn toolkit(&self, wanted: Option<Version>, platform: Platform) -> Result<&LockedToolkit> {
        let locked = &self.requirements.toolkit;
        let release = wanted.unwrap_or(locked[0]);
        if !locked.contains(&release) {
            return Err(Error::input(format!("CUDA {release} is not in {FILE_NAME}"))
                .note(format!("it has: {}", join(locked, ", ")))
                .hint("add it to `toolkit` in [workspace.metadata.gpu]"));
        }
        self.entry(release, platform).ok_or_else(|| {
            Error::check(format!("{FILE_NAME} has no CUDA {release} for {}", platform.name()))
                .hint("run `cargo gpu lock`")
        })
    }

    /// The platforms to lock: the policy's, or else those already here and the host's.
    pub fn platforms(old: Option<&Self>, policy: &Policy, host: Platform) -> Vec<Platform> {
        let mut platforms = policy.platforms.to_vec();
        if platforms.is_empty() {
            if let Some(old) = old {
                platforms.extend(old.toolkits.iter().map(|entry| entry.platform));
            }
            platforms.push(host);
        }
        platforms.sort();
        platforms.dedup();
        platforms
    }
}

fn fits_format_1(requirements: &Requirements, toolkits: &[LockedToolkit]) -> bool {
    let has_old_libraries = requirements.libraries.iter().all(|(name, wanted)| {
        FORMAT_1_LIBRARIES.contains(&name.as_str())
            && !wanted.headers_only
            && wanted.version.to_string() != "*"
    });
    has_old_libraries
        && !requirements.toolkit_from_machine
        && requirements.host_compiler.is_none()
        && toolkits.iter().all(|entry| entry.versions.is_none() && !entry.fixes_environment())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalog::DRIVER_STUB_PACKAGE, lock::package::Package};

    fn entry() -> LockedToolkit {
        LockedToolkit::empty(Version::DEFAULT_TOOLKIT, Platform::Linux64)
    }

    fn requirements(table: &str) -> Requirements {
        Requirements::of(&Policy::from_own_file(table, "gpu.toml").unwrap())
    }

    fn format(requirements: Requirements, entry: LockedToolkit) -> u32 {
        Lock::new(Vec::new(), requirements, vec![entry]).version
    }

    #[test]
    fn only_a_requirement_that_format_1_lacks_needs_format_2() {
        assert_eq!(format(requirements("libraries = { cublas = 12, nccl = 2 }"), entry()), 1);
        for table in [
            "host-compiler = 'gcc 11'",
            "libraries.cutlass = 3",
            "libraries.cublas = '*'",
            "libraries.cublas = { version = 12, headers-only = true }",
        ] {
            assert_eq!(format(requirements(table), entry()), 2, "{table}");
        }
        let from_machine = Requirements { toolkit_from_machine: true, ..requirements("") };
        assert_eq!(format(from_machine, entry()), 2);
    }

    #[test]
    fn an_entry_with_versions_or_the_driver_stub_needs_format_2() {
        let with_versions = LockedToolkit { versions: Some(entry().part_versions()), ..entry() };
        assert_eq!(format(requirements(""), with_versions), 2);

        let stub = Package {
            name: DRIVER_STUB_PACKAGE.into(),
            version: "12.9.79".into(),
            channel: "conda-forge".into(),
            subdir: "linux-64".into(),
            file: "stub.conda".into(),
            size: 1,
            sha256: crate::digest::Digest::of("stub"),
        };
        assert_eq!(format(requirements(""), LockedToolkit { packages: vec![stub], ..entry() }), 2);
    }
}
