//! The flags that `smoke`, `test` and `sanitize` share.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use gpu_core::{config::Script, symbol::KernelGlob};
use gpu_runner::{
    RunRequest, Suite,
    machine::{env_flags::EnvAssignment, gpus::ExpectedArchs},
};

use crate::flags::{BuildFlags, ToolkitFlags, WorkspaceFlags};

#[derive(Debug, clap::Args)]
pub(crate) struct SuiteFlags {
    /// How many tests run at once, each in its own process, where no mutex keeps them apart
    #[arg(long, value_name = "N", default_value = "1")]
    test_jobs: NonZeroUsize,
    /// Exit 3 unless every visible GPU is of this arch
    #[arg(long, value_name = "ARCH")]
    expect: Option<ExpectedArchs>,
    /// Run this bundle, a file or an unpacked folder, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["BuildFlags", "ToolkitFlags"])]
    pub(super) bundle: Option<PathBuf>,
    /// Run on another machine: a name from `hosts`, or else a destination for your ssh
    #[arg(long, value_name = "HOST")]
    pub(super) remote: Option<String>,
    /// Leave a rented pod for the next run, until its `max-minutes` are up
    #[arg(long)]
    pub(super) keep: bool,
    /// How long each test may take [default: 120 for smoke, 600 otherwise]
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// A variable for the tests, on top of the configured `env`. NAME alone takes this shell's value
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub(super) env: Vec<EnvAssignment>,
    /// Leave launches unchecked, so that a test can pass without running a kernel
    #[arg(long)]
    no_watch: bool,
    /// Write a JUnit report, on failure too
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,
    #[command(flatten)]
    pub(super) toolkit: ToolkitFlags,
    #[command(flatten)]
    pub(super) build: BuildFlags,
    #[command(flatten)]
    pub(super) workspace: WorkspaceFlags,
}

/// Which tests to run.
#[derive(Debug, clap::Args)]
pub(crate) struct TestSelection {
    /// Run only the tests whose names hold this
    filter: Option<String>,
    /// Run this script alone, in place of the configured test command
    #[arg(long, value_name = "SCRIPT")]
    command: Option<Script>,
    /// Fail unless the command launches a kernel whose name matches this glob
    #[arg(long, value_name = "GLOB", conflicts_with = "no_watch")]
    launches: Vec<KernelGlob>,
    /// Arguments for the test programs, such as --include-ignored
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl SuiteFlags {
    pub(crate) fn request(&self, suite: Suite, selection: Option<&TestSelection>) -> RunRequest {
        let seconds = self.timeout.unwrap_or(if suite.is_smoke() { 120 } else { 600 });
        // To a test program, a filter is one more argument.
        let arguments = selection.into_iter().flat_map(|it| it.filter.iter().chain(&it.arguments));
        RunRequest {
            suite,
            arguments: arguments.cloned().collect(),
            command: selection.and_then(|it| it.command.clone()),
            launches: selection.map(|it| it.launches.clone()).unwrap_or_default(),
            expect: self.expect.clone(),
            timeout: Duration::from_secs(seconds.into()),
            watches_launches: !self.no_watch,
            jobs: self.test_jobs,
        }
    }
}
