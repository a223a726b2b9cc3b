//! What `smoke`, `test` and `sanitize` have in common, and what each is given to run with.

use std::{
    collections::BTreeSet,
    fmt::Display,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
use gpu_core::{machine::Driver, vars};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    ci::CiCheck,
    command_line::CommandLine,
    host::machine::TestHost,
    listener::RunListener,
    test_build::{TestBuild, TestProgram},
    watch::watcher::CheckedWatcher,
};

pub trait Suite {
    /// What ran, as far as the suite got. Its `Display` is the result for people.
    type Results: Default + Display + Serialize + DeserializeOwned;

    const NAME: &str;
    const TIMEOUT_SECONDS: u32;
    /// Such a suite needs line numbers in the kernels that have findings.
    const SANITIZES: bool;
    const NEEDS_KERNEL_CRATE: bool;

    fn run(&self, testbed: &Testbed<'_>, report: &mut Self::Results) -> Result<()>;
    /// The functions of device code, by their names in the source, whose findings lack a line.
    fn functions_without_lines(_report: &Self::Results) -> BTreeSet<&str> {
        BTreeSet::new()
    }
    /// Looks for those findings again, in a build that has line numbers. No verdict changes.
    fn add_lines(&self, _testbed: &Testbed<'_>, _report: &mut Self::Results) -> Result<()> {
        Ok(())
    }
    fn ci_checks(report: &Self::Results) -> Vec<CiCheck>;
    /// Text that goes under the table in GitHub's step summary.
    fn ci_remark(_report: &Self::Results) -> Option<String> {
        None
    }
    /// Adds the suite's own arguments, for the same run on another host.
    fn add_remote_arguments(&self, line: &mut CommandLine);
    /// Takes over the files that a run on another host left in `from`.
    fn adopt_files(&self, _from: &Path, _to: &Path, _report: &mut Self::Results) -> Result<()> {
        Ok(())
    }
}

/// A build, and a machine that has been found fit to run it.
pub struct Testbed<'a> {
    pub listener: &'a dyn RunListener,
    pub build: &'a TestBuild,
    pub host: TestHost,
    pub driver: Driver,
    pub timeout: Duration,
    /// Unless the user passed `--no-watch`.
    pub should_watch: bool,
    /// There is one if the suite sanitizes.
    pub sanitizer: Option<PathBuf>,
    /// Where files for the user go by default.
    pub output_folder: PathBuf,
}

/// What a report says of a run with `--no-watch`.
pub(crate) const NOT_WATCHED: &str =
    "launches were not watched, so a test can pass without running a kernel";

impl Testbed<'_> {
    /// `None` if the user wants none.
    pub(crate) fn watcher(&self) -> Result<Option<CheckedWatcher>> {
        let _activity = self.listener.begin("Checking", "the watcher", None);
        let way_past = "pass `--no-watch`, which leaves launches unchecked";
        self.should_watch
            .then(|| CheckedWatcher::start(&self.host, &self.driver, way_past))
            .transpose()
    }

    /// `program`, set up to run `test` as cargo would, with no skipping.
    pub(crate) fn command(&self, program: &Path, test: &TestProgram) -> Command {
        let mut command = self.host.command(program);
        command.envs(test.cargo.to_set(|name| self.host.variable(name)));
        command.env(vars::REQUIRE, "1").env("CARGO_PKG_NAME", &test.package);
        for name in [vars::SMOKE_LIST, vars::SMOKE_OUTCOME, vars::SMOKE_CONTROL] {
            command.env_remove(name);
        }
        if let Some(folder) = &test.folder {
            command.current_dir(folder).env("CARGO_MANIFEST_DIR", folder);
        }
        command
    }
}
