//! Gets the result of each test out of any pytest that a script starts.
//!
//! `conftest.py` is the other side. It takes [`Orders`], and writes a [`Journal`].

mod journal;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;

pub(crate) use self::journal::{Journal, Outcome, PytestTest, unreadable};

const PLUGIN: &str = include_str!("conftest.py");
const ORDERS_VARIABLE: &str = "CARGO_GPU_INTERNAL_PYTEST";
pub(crate) const SHIM_VARIABLE: &str = "CARGO_GPU_INTERNAL_SHIM";
pub(crate) const SANITIZER_LOG_VARIABLE: &str = "CARGO_GPU_INTERNAL_SANITIZER_LOG";
pub(crate) const OPTIONS_VARIABLE: &str = "PYTEST_ADDOPTS";

#[derive(Serialize)]
pub(crate) struct Orders<'a> {
    pub(crate) journal: PathBuf,
    pub(crate) filters: &'a [String],
    pub(crate) skips: &'a [String],
    pub(crate) is_exact: bool,
    /// The node ids to run, in place of those that the filters select.
    pub(crate) only: Option<Vec<&'a str>>,
    /// Whether tests may fail without ending the run, and the user's JUnit file is left alone.
    pub(crate) is_rerun: bool,
}

impl Orders<'_> {
    /// Gives the variables with which pytest follows them anywhere under `folder`.
    pub(crate) fn place(
        &self,
        folder: &Path,
        users_options: Option<OsString>,
    ) -> Result<[(&'static str, OsString); 2]> {
        let file = folder.join("orders.json");
        fs_err::write(folder.join("conftest.py"), PLUGIN)?;
        fs_err::write(&file, serde_json::to_vec(self)?)?;
        fs_err::write(&self.journal, "")?;
        let folder = folder.to_str().context("TMPDIR is not UTF-8")?;
        let mut options = users_options.unwrap_or_default();
        options.push(format!(" --confcutdir={}", shlex::try_quote(folder)?));
        Ok([(ORDERS_VARIABLE, file.into()), (OPTIONS_VARIABLE, options)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_use_the_same_names() {
        let variables = [ORDERS_VARIABLE, SHIM_VARIABLE, SANITIZER_LOG_VARIABLE];
        for name in variables.into_iter().chain([gpu_watch::TEST_VARIABLE, gpu_watch::ENTER_TEST]) {
            assert!(PLUGIN.contains(name), "{name}");
        }
    }
}
