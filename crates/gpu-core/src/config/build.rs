//! `[build]`: the command of a project that builds without cargo, and what it makes.

use serde::Deserialize;

use super::values::List;
use crate::{Error, Result};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `command` and `artifacts`")]
pub struct BuildCommand {
    /// A shell script, which runs in the project's root.
    pub command: String,
    /// Globs from the project's root.
    pub artifacts: List<String>,
}

impl BuildCommand {
    pub(super) fn check(&self) -> Result<()> {
        if self.command.trim().is_empty() || self.command.contains('\0') {
            return Err(Error::input("`command` in [build] is not a shell command")
                .hint("write what you type to build, such as \"make\""));
        }
        if self.artifacts.is_empty() {
            return Err(Error::input(
                "`artifacts` in [build] is empty, so nothing could be verified",
            )
            .hint("name the files that should hold kernels, such as \"dist/*.whl\""));
        }
        Ok(())
    }
}
