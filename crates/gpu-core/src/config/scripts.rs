//! `[build]` and `[test]`: the commands of a project that builds or tests without cargo.

use derive_more::{Deref, Display};
use serde::Deserialize;

use super::values::List;
use crate::{Error, Result, version::GlibcVersion};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `command` and `artifacts`")]
pub struct BuildCommand {
    /// It runs in the project's root.
    pub command: Script,
    /// Globs from the project's root.
    pub artifacts: List<String>,
    /// The oldest that the artifacts must run on.
    pub glibc: Option<GlibcVersion>,
}

/// Both run in a fresh copy of the artifacts and `test-files`.
#[derive(Debug, Clone, Default, serde::Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `setup` and `command`")]
pub struct TestScripts {
    pub setup: Option<Script>,
    pub command: Option<Script>,
}

/// Text for bash.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deref, Display)]
pub struct Script(String);

impl Script {
    pub const SHELL: &str = "bash";
    /// What bash exits with when it cannot find or start a program.
    pub const CANNOT_RUN: [i32; 2] = [126, 127];

    /// With these, the shell stops at the first line or part of a pipe that fails.
    pub fn shell_arguments(&self) -> [String; 7] {
        ["--noprofile", "--norc", "-e", "-o", "pipefail", "-c", self].map(str::to_owned)
    }

    pub fn first_line(&self) -> &str {
        self.trim().lines().next().unwrap_or_default()
    }
}

impl std::str::FromStr for Script {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().is_empty() || text.contains('\0') {
            return Err(Error::input(format!("{text:?} is not a script"))
                .hint("write at least one command, and no NUL"));
        }
        // It must not depend on the line endings that git gave the file.
        Ok(Self(text.replace("\r\n", "\n")))
    }
}

serde_as_text!(Script);

impl BuildCommand {
    pub(super) fn check(&self) -> Result<()> {
        if self.artifacts.is_empty() {
            return Err(Error::input(
                "`artifacts` in [build] is empty, so nothing could be verified",
            )
            .hint("name the files that should hold kernels, such as \"dist/*.whl\""));
        }
        Ok(())
    }
}
