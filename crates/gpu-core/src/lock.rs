//! `gpu.lock`: the exact packages behind a workspace's policy.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    config::{self, Platform, Policy},
    digest::Digest,
    join,
    library::{Library, Requirement},
    target::Target,
    version::Version,
};

pub const FILE_NAME: &str = "gpu.lock";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub archs: Vec<Target>,
    pub requirements: Requirements,
    #[serde(rename = "toolkit")]
    pub toolkits: Vec<LockedToolkit>,
}

/// What the manifest asked for when the lock was written.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirements {
    /// The first is the default.
    pub toolkit: Vec<Version>,
    #[serde(default)]
    pub libraries: BTreeMap<Library, Requirement>,
}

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
    pub packages: Vec<Package>,
    /// The pinned libraries and what they need, as built for this release.
    #[serde(default)]
    pub libraries: Vec<Package>,
}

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
    Digest::of_all(packages.iter().map(|package| package.sha256.as_str()))
}

impl LockedToolkit {
    pub fn version_of(&self, package: &str) -> Option<&str> {
        let mut all = self.packages.iter().chain(&self.libraries);
        all.find(|it| it.name == package).map(|it| it.version.as_str())
    }

    /// The requirements that its libraries do not meet.
    pub fn unmet<'a>(
        &self,
        wanted: &'a BTreeMap<Library, Requirement>,
    ) -> impl Iterator<Item = (&'a Library, &'a Requirement)> {
        wanted.iter().filter(|(library, requirement)| {
            !self.version_of(library.package).is_some_and(|it| requirement.is_met_by(it))
        })
    }
}

impl Lock {
    pub fn new(policy: &Policy, mut toolkits: Vec<LockedToolkit>) -> Self {
        toolkits.sort_by_key(|toolkit| (toolkit.release, toolkit.platform));
        let libraries = policy.libraries.clone();
        let requirements = Requirements { toolkit: policy.toolkits(), libraries };
        Self { version: FORMAT, archs: policy.archs(), requirements, toolkits }
    }

    /// `file` names the lock in errors.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let is_marker = |line: &str| ["<<<<<<<", ">>>>>>>"].iter().any(|it| line.starts_with(it));
        if let Some(index) = text.lines().position(is_marker) {
            return Err(Error::input(format!("{file} has a merge conflict at line {}", index + 1))
                .hint("keep one side of it, then run `cargo gpu lock`"));
        }
        let restore = "restore it from version control, or delete it and run `cargo gpu lock`";
        let damaged = |error| config::locate(&error, text, file).hint(restore);
        let Header { version } = toml::from_str(text).map_err(damaged)?;
        if version > FORMAT {
            return Err(Error::input(format!(
                "{file} has format {version}, from a newer cargo gpu"
            ))
            .note(format!("this one reads up to format {FORMAT}"))
            .hint("update cargo-gpu-cuda and gpu-build"));
        }
        let lock: Self = toml::from_str(text).map_err(damaged)?;
        match lock.flaw() {
            Some(flaw) => Err(Error::input(format!("{file} is damaged: {flaw}")).hint(restore)),
            None => Ok(lock),
        }
    }

    /// Names in a lock become parts of URLs and paths, so they must be plain.
    fn flaw(&self) -> Option<String> {
        let is_plain = |name: &str| {
            !name.is_empty()
                && !name.starts_with('.')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
        };
        let packages = self.toolkits.iter().flat_map(|it| it.packages.iter().chain(&it.libraries));
        let names =
            packages.flat_map(|it| [&it.name, &it.version, &it.channel, &it.subdir, &it.file]);
        let mut names = names.chain(self.toolkits.iter().map(|toolkit| &toolkit.nvcc));
        match names.find(|name| !is_plain(name)) {
            Some(name) => Some(format!("{name:?} is not a plain name")),
            None => self.requirements.toolkit.is_empty().then(|| "it names no toolkit".to_owned()),
        }
    }

    pub fn entry(&self, release: Version, platform: Platform) -> Option<&LockedToolkit> {
        self.toolkits.iter().find(|it| it.release == release && it.platform == platform)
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
            platforms.extend(old.iter().flat_map(|lock| &lock.toolkits).map(|it| it.platform));
            platforms.push(host);
        }
        platforms.sort();
        platforms.dedup();
        platforms
    }

    /// How the lock differs from what `policy` asks for. Empty if it is current.
    pub fn differences(&self, policy: &Policy, host: Platform) -> Vec<String> {
        let mut found = Vec::new();
        let mut compare = |what, locked: String, wanted: String| {
            if locked != wanted {
                found.push(format!("{what}: the lock has [{locked}], and [{wanted}] is wanted"));
            }
        };
        let pins = |pins: &BTreeMap<Library, Requirement>| {
            join(pins.iter().map(|(library, version)| format!("{library} {version}")), ", ")
        };
        compare("toolkit", join(&self.requirements.toolkit, ", "), join(policy.toolkits(), ", "));
        compare("archs", join(&self.archs, ", "), join(policy.archs(), ", "));
        compare("libraries", pins(&self.requirements.libraries), pins(&policy.libraries));

        let platforms = Self::platforms(Some(self), policy, host);
        let mut releases = self.requirements.toolkit.clone();
        releases.sort();
        let label = |release, platform: Platform| format!("{release} {}", platform.name());
        let wanted = releases.iter().flat_map(|r| platforms.iter().map(move |p| label(*r, *p)));
        let solved = self.toolkits.iter().map(|it| label(it.release, it.platform));
        compare("packages", join(solved, ", "), join(wanted, ", "));

        for toolkit in &self.toolkits {
            for (library, wanted) in toolkit.unmet(&self.requirements.libraries) {
                found.push(format!("CUDA {} lacks {library} {wanted}", toolkit.release));
            }
        }
        found
    }
}

/// Written by hand to keep a package on one line, so that a moved pin is a one-line diff.
/// Every string in a lock is a plain name, which needs no escaping.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn quoted(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
            join(items.into_iter().map(|item| format!("\"{item}\"")), ", ")
        }

        writeln!(f, "# Written by `cargo gpu lock`. Commit it, and do not edit it.")?;
        writeln!(f, "version = {}", self.version)?;
        writeln!(f, "archs = [{}]", quoted(self.archs.iter().map(|target| target.bare())))?;
        writeln!(f, "\n[requirements]\ntoolkit = [{}]", quoted(&self.requirements.toolkit))?;
        for (library, version) in &self.requirements.libraries {
            writeln!(f, "libraries.{library} = \"{version}\"")?;
        }
        for toolkit in &self.toolkits {
            writeln!(f, "\n[[toolkit]]\nrelease = \"{}\"", toolkit.release)?;
            writeln!(f, "platform = \"{}\"", toolkit.platform.name())?;
            writeln!(f, "nvcc = \"{}\"", toolkit.nvcc)?;
            writeln!(f, "ptx-isa = \"{}\"", toolkit.ptx_isa)?;
            writeln!(f, "min-driver = \"{}\"", toolkit.min_driver)?;
            write_packages(f, "packages", &toolkit.packages)?;
            if !toolkit.libraries.is_empty() {
                write_packages(f, "libraries", &toolkit.libraries)?;
            }
        }
        Ok(())
    }
}

fn write_packages(f: &mut fmt::Formatter<'_>, key: &str, packages: &[Package]) -> fmt::Result {
    writeln!(f, "{key} = [")?;
    for Package { name, version, channel, subdir, file, size, sha256 } in packages {
        writeln!(
            f,
            "    {{ name = \"{name}\", version = \"{version}\", channel = \"{channel}\", \
             subdir = \"{subdir}\", file = \"{file}\", size = {size}, sha256 = \"{sha256}\" }},"
        )?;
    }
    writeln!(f, "]")
}
