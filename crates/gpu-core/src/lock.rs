//! `gpu.lock`: the exact packages behind a workspace's policy.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    catalog::DRIVER_STUB_PACKAGE,
    config::{self, CompilerRequirement, LibraryName, LibraryRequirement, Platform, Policy},
    digest::Digest,
    join,
    target::Target,
    version::Version,
};

pub const FILE_NAME: &str = "gpu.lock";
const FORMAT: u32 = 2;

/// The only keys of `libraries` that a reader of format 1 knows.
const FORMAT_1_LIBRARIES: [&str; 4] = ["cublas", "cudnn", "nccl", "nvrtc"];

pub type LibraryRequirements = BTreeMap<LibraryName, LibraryRequirement>;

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
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Requirements {
    /// The first is the default.
    pub toolkit: Vec<Version>,
    /// Whether the manifest named no toolkit, and the machine's own was taken for want of a network.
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

/// The version of the package of this name.
pub fn version_in<'a>(packages: &'a [Package], name: &str) -> Option<&'a str> {
    packages.iter().find(|package| package.name == name).map(|package| package.version.as_str())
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

impl Lock {
    /// It has the oldest format that can hold it, so that an old lock stays as it is.
    pub fn new(
        archs: Vec<Target>,
        requirements: Requirements,
        mut toolkits: Vec<LockedToolkit>,
    ) -> Self {
        toolkits.sort_by_key(|toolkit| (toolkit.release, toolkit.platform));
        let fits_format_1 = !requirements.toolkit_from_machine
            && requirements.host_compiler.is_none()
            && requirements.libraries.iter().all(|(name, wanted)| {
                FORMAT_1_LIBRARIES.contains(&name.as_str())
                    && !wanted.headers_only
                    && wanted.version.to_string() != "*"
            })
            && toolkits.iter().all(|entry| entry.versions.is_none() && !entry.fixes_environment());
        Self { version: if fits_format_1 { 1 } else { FORMAT }, archs, requirements, toolkits }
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
        let packages = self.toolkits.iter().flat_map(LockedToolkit::all_packages);
        let names =
            packages.flat_map(|it| [&it.name, &it.version, &it.channel, &it.subdir, &it.file]);
        let parts = self.toolkits.iter().flat_map(|toolkit| &toolkit.versions);
        let mut names = names
            .chain(self.toolkits.iter().map(|toolkit| &toolkit.nvcc))
            .chain(parts.flat_map(|parts| [&parts.ptxas, &parts.nvvm, &parts.cudart]));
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
        let pins = |pins: &LibraryRequirements| {
            join(pins.iter().map(|(library, version)| format!("{library} = {version}")), ", ")
        };
        let Requirements { toolkit, host_compiler, .. } = &self.requirements;
        compare("toolkit", join(toolkit, ", "), join(self.releases_for(policy), ", "));
        compare("host-compiler", join(host_compiler, ""), join(&policy.host_compiler, ""));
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
            if host_compiler.is_some() == toolkit.host_compiler.is_empty() {
                found.push(format!("CUDA {} has another host compiler", toolkit.release));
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
        if self.requirements.toolkit_from_machine {
            writeln!(f, "toolkit-from-machine = true")?;
        }
        if let Some(compiler) = &self.requirements.host_compiler {
            writeln!(f, "host-compiler = \"{compiler}\"")?;
        }
        for (library, requirement) in &self.requirements.libraries {
            let quote = if library.as_str().contains('.') { "\"" } else { "" };
            writeln!(f, "libraries.{quote}{library}{quote} = {requirement}")?;
        }
        for toolkit in &self.toolkits {
            writeln!(f, "\n[[toolkit]]\nrelease = \"{}\"", toolkit.release)?;
            writeln!(f, "platform = \"{}\"", toolkit.platform.name())?;
            writeln!(f, "nvcc = \"{}\"", toolkit.nvcc)?;
            writeln!(f, "ptx-isa = \"{}\"", toolkit.ptx_isa)?;
            writeln!(f, "min-driver = \"{}\"", toolkit.min_driver)?;
            if let Some(PartVersions { ptxas, nvvm, cudart }) = &toolkit.versions {
                writeln!(
                    f,
                    "versions = {{ ptxas = \"{ptxas}\", nvvm = \"{nvvm}\", cudart = \"{cudart}\" }}"
                )?;
            }
            write_packages(f, "packages", &toolkit.packages)?;
            write_packages(f, "host-compiler", &toolkit.host_compiler)?;
            write_packages(f, "libraries", &toolkit.libraries)?;
        }
        Ok(())
    }
}

fn write_packages(f: &mut fmt::Formatter<'_>, key: &str, packages: &[Package]) -> fmt::Result {
    if packages.is_empty() {
        return Ok(());
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_MACHINE: &str = r#"# Written by `cargo gpu lock`. Commit it, and do not edit it.
version = 2
archs = ["80"]

[requirements]
toolkit = ["12.4"]
toolkit-from-machine = true

[[toolkit]]
release = "12.4"
platform = "linux-64"
nvcc = "12.4.131"
ptx-isa = "8.4"
min-driver = "12.0"
versions = { ptxas = "12.4.131", nvvm = "12.4.131", cudart = "12.4.127" }
"#;

    fn differences(table: &str) -> Vec<String> {
        let policy = Policy::from_own_file(table, "gpu.toml").unwrap();
        Lock::parse(FROM_MACHINE, FILE_NAME).unwrap().differences(&policy, Platform::Linux64)
    }

    #[test]
    fn a_machines_toolkit_stays_current_until_another_is_named() {
        assert_eq!(differences("archs = 80"), [""; 0]);
        assert_eq!(differences("archs = 80\ntoolkit = 12.4"), [""; 0]);
        assert!(differences("archs = 80\ntoolkit = 12.9")[0].starts_with("toolkit:"));
    }

    #[test]
    fn a_new_host_compiler_or_library_makes_the_lock_stale() {
        assert!(
            differences("archs = 80\nhost-compiler = 'gcc 11'")[0].contains("[gcc 11] is wanted")
        );
        assert!(differences("archs = 80\nlibraries.zlib = 1")[0].starts_with("libraries:"));
    }

    #[test]
    fn what_is_read_is_written_back_unchanged() {
        let requirements = "host-compiler = \"gcc 11\"\n\
            libraries.cudnn = { version = \"9\", headers-only = true }\n\
            libraries.\"ruamel.yaml\" = \"*\"\n\n[[toolkit]]";
        let text = FROM_MACHINE.replace("\n[[toolkit]]", requirements);
        assert_eq!(Lock::parse(&text, FILE_NAME).unwrap().to_string(), text);
    }
}
