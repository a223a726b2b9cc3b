//! What a lock holds.

use itertools::Itertools;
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
    pub fn from_policy(policy: &Policy) -> Self {
        Self {
            toolkit: policy.toolkits(),
            toolkit_from_machine: false,
            host_compiler: policy.host_compiler.clone(),
            libraries: policy.libraries.clone(),
        }
    }
}

impl Lock {
    pub fn new(
        archs: Vec<Target>,
        requirements: Requirements,
        mut toolkits: Vec<LockedToolkit>,
    ) -> Self {
        toolkits.sort_by_key(|toolkit| (toolkit.release, toolkit.platform));
        Self { version: FORMAT, archs, requirements, toolkits }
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
                .note(format!("locked releases: {}", join(locked, ", ")))
                .hint("add it to `toolkit` in [workspace.metadata.gpu]"));
        }
        self.entry(release, platform).ok_or_else(|| {
            Error::check(format!("{FILE_NAME} has no CUDA {release} for {}", platform.name()))
                .hint("run `cargo gpu lock`")
        })
    }

    /// The platforms to lock: the policy's, or else those already here and this machine's.
    pub fn platforms(old: Option<&Self>, policy: &Policy, this_machine: Platform) -> Vec<Platform> {
        let mut platforms = policy.platforms.to_vec();
        if platforms.is_empty() {
            if let Some(old) = old {
                platforms.extend(old.toolkits.iter().map(|entry| entry.platform));
            }
            platforms.push(this_machine);
        }
        platforms.into_iter().sorted().dedup().collect()
    }
}
