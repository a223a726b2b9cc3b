//! `[workspace.metadata.gpu]`: the toolkits, archs and libraries that a project uses.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    BudgetList, BuildCommand, TestScripts,
    hosts::{RemoteConfig, RemoteName},
    read::read_key,
    requirement::{CompilerRequirement, LibraryName, LibraryRequirement},
    values::List,
};
use crate::{
    Error, Result,
    budgets::Budgets,
    target::{self, Target},
    version::Version,
};

/// Holds the policy of a project that has no Cargo.toml.
pub const POLICY_FILE: &str = "gpu.toml";

/// Where the policy's `key` is in this file, which is a Cargo.toml or a gpu.toml.
pub fn policy_key(file: &str, key: &str) -> String {
    let table = if file.ends_with(POLICY_FILE) { "" } else { "workspace.metadata.gpu." };
    format!("{table}{key}")
}

/// Hints and warnings name the policy's tables as a Cargo.toml has them. This gives the same
/// advice for a gpu.toml.
pub fn reword_for_policy_file(advice: &str) -> String {
    advice.replace("[workspace.metadata.gpu]", POLICY_FILE).replace("[workspace.metadata.gpu.", "[")
}

/// A platform, by its conda name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Platform {
    #[serde(rename = "linux-64")]
    Linux64,
    #[serde(rename = "linux-aarch64")]
    LinuxAarch64,
}

impl Platform {
    pub fn detect() -> Result<Self> {
        match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => Ok(Self::Linux64),
            ("linux", "aarch64") => Ok(Self::LinuxAarch64),
            (os, arch) => Err(Error::machine(format!("CUDA cannot be used on {os} {arch}"))
                .hint("use Linux on x86_64 or aarch64")),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Linux64 => "linux-64",
            Self::LinuxAarch64 => "linux-aarch64",
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Policy {
    toolkit: List<SupportedRelease>,
    archs: List<Archs>,
    pub platforms: List<Platform>,
    pub host_compiler: Option<CompilerRequirement>,
    pub libraries: BTreeMap<LibraryName, LibraryRequirement>,
    pub env: BTreeMap<String, String>,
    /// Globs and folders that a bundle carries for its tests.
    pub test_files: List<String>,
    /// Globs for the tests that provoke a fault or a refusal on purpose.
    pub expect_faults: List<String>,
    pub build: Option<BuildCommand>,
    pub test: TestScripts,
    /// Globs for the names of binaries that may hold device code which was compiled elsewhere.
    pub third_party: List<String>,
    /// For every kernel of the project, by glob.
    pub budgets: BTreeMap<String, BudgetList>,
    /// The machines that `--remote` can name.
    pub hosts: BTreeMap<RemoteName, RemoteConfig>,
    /// Only `sanitize` reads these.
    #[serde(rename = "suppressions")]
    _suppressions: serde::de::IgnoredAny,
    /// Only `sanitize` reads these.
    #[serde(rename = "sanitizer-args")]
    _sanitizer_args: serde::de::IgnoredAny,
    /// Read by gpu-matrix.
    #[serde(rename = "matrix")]
    _matrix: serde::de::IgnoredAny,
}

#[derive(Debug, Clone)]
struct SupportedRelease(Version);

deserialize_via!(Version => SupportedRelease);

impl TryFrom<Version> for SupportedRelease {
    type Error = Error;

    fn try_from(release: Version) -> Result<Self> {
        if release < Version::OLDEST_TOOLKIT {
            return Err(Error::input(format!("CUDA {release} is too old"))
                .hint(format!("use {} or newer", Version::OLDEST_TOOLKIT)));
        }
        Ok(Self(release))
    }
}

#[derive(Debug, Clone)]
struct Archs(Vec<Target>);

deserialize_via!(String => Archs);

impl TryFrom<String> for Archs {
    type Error = Error;

    fn try_from(list: String) -> Result<Self> {
        target::parse_fixed(&list).map(Self)
    }
}

impl Policy {
    pub fn from_manifest(text: &str, file: &str) -> Result<Self> {
        Self::read(text, file, &policy_key(file, ""))
    }

    /// Reads `gpu.toml`, which has the same keys at its top level.
    pub fn from_own_file(text: &str, file: &str) -> Result<Self> {
        if read_key::<serde::de::IgnoredAny>(text, file, "workspace")?.is_some() {
            return Err(Error::input(format!("{file} has a `workspace` table"))
                .hint("in this file, the keys of `workspace.metadata.gpu` go at the top level"));
        }
        Self::read(text, file, "")
    }

    fn read(text: &str, file: &str, table: &str) -> Result<Self> {
        let policy: Self = read_key(text, file, table)?.unwrap_or_default();
        for (name, value) in &policy.env {
            if !crate::plain::is_identifier(name) || value.contains('\0') {
                return Err(Error::input(format!(
                    "{name:?} = {value:?} cannot be an environment variable"
                ))
                .note(format!("in `env` of {file}"))
                .hint("use letters, digits and `_` in the name, and no NUL in the value"));
            }
        }
        let artifacts = policy.build.as_ref().map_or(&[][..], |build| &build.artifacts);
        for (key, globs, example) in [
            ("expect-faults", &policy.expect_faults[..], "rejects_*"),
            ("third-party", &policy.third_party, "libonnxruntime*"),
            ("artifacts", artifacts, "dist/*.whl"),
        ] {
            for text in globs {
                glob::Pattern::new(text).map_err(|error| {
                    Error::input(format!("`{text}` is not a glob: {}", error.msg))
                        .note(format!("in `{key}` of {file}"))
                        .hint(format!("write it as \"{example}\""))
                })?;
            }
        }
        let in_file = |error: Error| error.note(format!("in {file}"));
        policy.build.iter().try_for_each(BuildCommand::check).map_err(in_file)?;
        Budgets::for_project(&policy).map_err(in_file)?;
        Ok(policy)
    }

    pub fn names_toolkit(&self) -> bool {
        !self.toolkit.is_empty()
    }

    pub fn set_toolkits(&mut self, releases: &[Version]) {
        self.toolkit = List(releases.iter().copied().map(SupportedRelease).collect());
    }

    pub fn set_archs(&mut self, targets: &[Target]) {
        self.archs = List(vec![Archs(targets.to_vec())]);
    }

    /// Never empty. The first is the default.
    pub fn toolkits(&self) -> Vec<Version> {
        let releases = self.toolkit.iter().map(|release| release.0).unique().collect_vec();
        if releases.is_empty() { vec![Version::DEFAULT_TOOLKIT] } else { releases }
    }

    /// Sorted.
    pub fn archs(&self) -> Vec<Target> {
        self.archs.iter().flat_map(|archs| archs.0.clone()).sorted().dedup().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::join;

    fn read(table: &str) -> Result<Policy> {
        Policy::from_manifest(&format!("[workspace.metadata.gpu]\n{table}"), "Cargo.toml")
    }

    #[test]
    fn advice_for_a_policy_file_names_no_table_of_cargo() {
        for (advice, expected) in [
            ("set `archs` in [workspace.metadata.gpu]", "set `archs` in gpu.toml"),
            ("add it to [workspace.metadata.gpu.hosts]", "add it to [hosts]"),
            ("see `[[workspace.metadata.gpu.suppressions]]`", "see `[[suppressions]]`"),
        ] {
            assert_eq!(reword_for_policy_file(advice), expected);
        }
    }

    #[test]
    fn unquoted_numbers_mean_what_they_say() {
        let policy = read("toolkit = 13.0\narchs = [80, 8.6, 10.0, '90a; 75']").unwrap();
        assert_eq!(policy.toolkits(), [Version::new(13, 0)]);
        assert_eq!(join(policy.archs(), " "), "sm_75 sm_80 sm_86 sm_90a sm_100");
    }

    #[test]
    fn a_number_that_toml_would_shorten_is_refused() {
        insta::assert_snapshot!(read("toolkit = 12.10").unwrap_err(), @r#"
        TOML reads 12.10 as the number 12.1
          Cargo.toml:2: toolkit = 12.10
          hint: quote the one that you mean: "12.10" or "12.1"
        "#);
    }

    #[test]
    fn expect_faults_takes_only_globs() {
        assert_eq!(*read("expect-faults = 'rejects_*'").unwrap().expect_faults, ["rejects_*"]);
        assert!(read("expect-faults = ['a[']").unwrap_err().message.contains("is not a glob"));
    }

    #[test]
    fn a_build_needs_a_command_and_something_to_verify() {
        let build = read("build = { command = 'make', artifacts = 'a.so' }").unwrap().build;
        assert_eq!(*build.unwrap().artifacts, ["a.so"]);
        for (table, words) in [
            ("command = 'make'", "missing field `artifacts`"),
            ("command = ' ', artifacts = 'a'", "is not a script"),
            ("command = 'make', artifacts = []", "nothing could be verified"),
            ("command = 'make', artifacts = 'a['", "is not a glob"),
            ("command = 'make', artifacts = 'a', glibc = 'new'", "is not a version of glibc"),
            ("command = 'make', artefacts = 'a'", "unknown key"),
        ] {
            let error = read(&format!("build = {{ {table} }}")).unwrap_err();
            assert!(error.message.contains(words), "{error}");
        }
    }

    #[test]
    fn archs_cannot_depend_on_the_machine() {
        assert!(read("archs = 'native'").unwrap_err().message.contains("depends on the machine"));
    }
}
