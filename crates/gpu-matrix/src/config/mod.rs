//! `[workspace.metadata.gpu.matrix]`: what CI runs, where and when.

mod command;
mod cpu;
mod entry;
mod runner;
mod suite;
mod values;

use std::collections::BTreeMap;

use gpu_core::{
    Error, Result,
    arch::Sm,
    config::{
        List, POLICY_FILE, Policy, RemoteConfig, RemoteName, RunPodConfig, policy_key, read_key,
    },
    did_you_mean,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    command::CommandConfig,
    cpu::CpuConfig,
    entry::{Exclusion, JobsEntry},
    runner::{CiRunner, GpuRunners},
    suite::{CiSuite, CommandName},
    values::{Cron, EnvTable, TextLine},
};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub(crate) struct MatrixConfig {
    pub on: List<Trigger>,
    pub branches: List<TextLine>,
    pub schedule: List<Cron>,
    /// Whether a fork's pull request passes, although its GPU jobs are skipped.
    pub accept_untested_forks: bool,
    pub submodules: bool,
    pub lfs: bool,
    pub cpu: CpuConfig,
    pub runners: GpuRunners,
    pub commands: BTreeMap<CommandName, CommandConfig>,
    pub jobs: Vec<JobsEntry>,
    /// The workspace's `hosts`, which are in a table of their own.
    #[serde(skip)]
    hosts: BTreeMap<RemoteName, RemoteConfig>,
    #[serde(skip)]
    pub has_cargo: bool,
    /// Whether the project has `[build]`.
    #[serde(skip)]
    pub has_artifacts: bool,
}

impl Default for MatrixConfig {
    fn default() -> Self {
        use Trigger::*;
        Self {
            on: List(vec![Push, PullRequest, MergeGroup, WorkflowDispatch]),
            branches: List(vec![TextLine::fixed("main"), TextLine::fixed("master")]),
            schedule: List::default(),
            accept_untested_forks: false,
            submodules: false,
            lfs: false,
            cpu: CpuConfig::default(),
            runners: GpuRunners::default(),
            commands: BTreeMap::new(),
            jobs: vec![JobsEntry::default()],
            hosts: BTreeMap::new(),
            has_cargo: true,
            has_artifacts: false,
        }
    }
}

/// `pull_request_target` is absent on purpose: it gives a fork's change the repository's secrets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trigger {
    Push,
    PullRequest,
    MergeGroup,
    WorkflowDispatch,
}

impl MatrixConfig {
    /// `file` names the manifest in errors.
    pub(crate) fn from_manifest(text: &str, file: &str) -> Result<Self> {
        let (table, policy) = (policy_key(file, "matrix"), Policy::from_manifest(text, file)?);
        let mut config: Self = read_key(text, file, &table)?.unwrap_or_default();
        config.hosts = policy.hosts;
        (config.has_cargo, config.has_artifacts) =
            (!file.ends_with(POLICY_FILE), policy.build.is_some());
        let has_test_command = policy.test.command.is_some();
        let default_suite =
            if has_test_command || !config.has_cargo { CiSuite::Test } else { CiSuite::Smoke };
        for entry in &mut config.jobs {
            entry.suites.get_or_insert_with(|| List(vec![default_suite.to_string()]));
        }
        let in_table = |error: Error| error.note(format!("in [{table}] of {file}"));
        config.check().map_err(in_table)?;
        if !config.has_cargo {
            config.check_without_cargo(has_test_command).map_err(in_table)?;
        }
        Ok(config)
    }

    /// A runner that names only a `host` connects to it from a runner like that of the CPU jobs.
    pub(crate) fn runner_for(&self, gpu: Sm) -> CiRunner {
        let runner = self.runners.get_or_default(gpu);
        if runner.names_a_machine() {
            runner
        } else {
            CiRunner { host: runner.host, ..self.cpu.runner() }
        }
    }

    /// What the runner's jobs rent, if they rent anything.
    pub(crate) fn rental_for(&self, runner: &CiRunner) -> Option<&RunPodConfig> {
        match self.hosts.get(runner.host.as_deref()?)? {
            RemoteConfig::RunPod(rental) => Some(rental),
            RemoteConfig::Ssh(_) | RemoteConfig::Command(_) => None,
        }
    }

    fn check(&self) -> Result<()> {
        if self.on.is_empty() && self.schedule.is_empty() {
            return Err(Error::input("nothing starts the workflow")
                .hint("name an event in `on`, such as \"push\", or set `schedule`"));
        }
        if self.on.contains(&Trigger::Push) && self.branches.is_empty() {
            return Err(Error::input("`branches` is empty")
                .hint("write \"**\" for every branch, or take \"push\" out of `on`"));
        }
        self.cpu.check()?;
        self.runners
            .gpus()
            .into_iter()
            .try_for_each(|gpu| self.check_remote(&self.runners.get_or_default(gpu)))
    }

    fn check_without_cargo(&self, has_test_command: bool) -> Result<()> {
        if !self.has_artifacts {
            return Err(Error::input(
                "the project has no [build] table, so a workflow has nothing to build",
            )
            .hint("run `cargo gpu init`, or write one with `command` and `artifacts`"));
        }
        if !self.cpu.features.is_empty() || self.jobs.iter().any(|entry| !entry.features.is_empty())
        {
            return Err(Error::input(
                "`features` is for cargo, and this project has no Cargo.toml",
            )
            .hint("remove it"));
        }
        for suite in self.jobs.iter().map(|entry| entry.suites(&self.commands)).flatten_ok() {
            let (lacks, hint) = match suite.clone()? {
                CiSuite::Smoke | CiSuite::Mpi => ("smoke cases", "use the suite \"test\""),
                CiSuite::Test | CiSuite::Sanitize if !has_test_command => {
                    ("a test command", "write a [test] table, or set `jobs = []` to build only")
                }
                _ => continue,
            };
            let message = format!("the suite `{}` needs {lacks}, which this project lacks", suite?);
            return Err(Error::input(message).hint(hint));
        }
        Ok(())
    }

    /// Whether it runs in the checkout as it would without this tool, which it does where there is
    /// nothing to watch and no artifact to test.
    pub(crate) fn runs_in_checkout(&self, suite: &CiSuite, runner: &CiRunner) -> bool {
        matches!(suite, CiSuite::Command { run, .. } if !run.is_watched())
            && !self.has_artifacts
            && !runner.is_remote()
    }

    fn check_remote(&self, runner: &CiRunner) -> Result<()> {
        let Some(name) = runner.host.as_deref() else { return Ok(()) };
        let is_github_hosted = !runner.names_a_machine() && self.cpu.has_default_runner();
        match self.hosts.get(name) {
            None if self.hosts.is_empty() => {
                Err(Error::input(format!("`hosts` has no entry `{name}`"))
                    .hint("add it to [workspace.metadata.gpu.hosts]"))
            }
            None => Err(Error::input(format!("`hosts` has no entry `{name}`"))
                .hint(did_you_mean(name, self.hosts.keys().map(RemoteName::as_str)))),
            Some(RemoteConfig::Ssh(_)) if is_github_hosted => Err(Error::input(format!(
                "GitHub's runners have no ssh key for the remote `{name}`"
            ))
            .hint("set `labels` or `group` beside `host`, to a runner that has one")),
            Some(_) => Ok(()),
        }
    }
}
