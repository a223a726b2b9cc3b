//! `[workspace.metadata.gpu.matrix]`: what CI runs, where and when.

mod entry;
mod runner;
mod suite;
mod values;

use std::collections::BTreeMap;

use gpu_core::{
    Error, Result,
    config::{List, read_key},
};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    entry::{Exclusion, JobsEntry},
    runner::{CiRunner, GpuRunners},
    suite::{CiSuite, CommandName},
    values::{BashScript, CiTimeout, Cron, EnvTable, TextLine},
};

pub(crate) const TABLE: &str = "workspace.metadata.gpu.matrix";

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub(crate) struct MatrixConfig {
    pub on: List<Trigger>,
    pub branches: List<TextLine>,
    pub schedule: List<Cron>,
    pub cpu: CpuConfig,
    pub runners: GpuRunners,
    pub commands: BTreeMap<CommandName, BashScript>,
    pub jobs: Vec<JobsEntry>,
}

impl Default for MatrixConfig {
    fn default() -> Self {
        use Trigger::*;
        Self {
            on: List(vec![Push, PullRequest, MergeGroup, WorkflowDispatch]),
            branches: List(vec![TextLine::fixed("main"), TextLine::fixed("master")]),
            schedule: List::default(),
            cpu: CpuConfig::default(),
            runners: GpuRunners::default(),
            commands: BTreeMap::new(),
            jobs: vec![JobsEntry::default()],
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

/// The jobs that check and build.
#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
#[serde(expecting = "a table")]
pub(crate) struct CpuConfig {
    pub runner: CiRunner,
    pub container: Option<TextLine>,
    pub env: EnvTable,
    pub setup: List<BashScript>,
    pub install: Option<BashScript>,
    pub test: BashScript,
    pub release: bool,
    pub timeout_minutes: CiTimeout,
}

impl Default for CpuConfig {
    fn default() -> Self {
        Self {
            // A bundle needs a glibc as new as its builder's, and runtime images are often 22.04.
            runner: CiRunner::labelled([TextLine::fixed("ubuntu-22.04")]),
            container: None,
            env: EnvTable::default(),
            setup: List::default(),
            install: None,
            test: BashScript::fixed("cargo test --locked --workspace"),
            release: false,
            timeout_minutes: CiTimeout(60),
        }
    }
}

impl MatrixConfig {
    /// `file` names the manifest in errors.
    pub(crate) fn from_manifest(text: &str, file: &str) -> Result<Self> {
        let config: Self = read_key(text, file, TABLE)?.unwrap_or_default();
        config.check().map_err(|error| error.note(format!("in [{TABLE}] of {file}")))?;
        Ok(config)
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
        if self.cpu.runner.ssh.is_some() {
            return Err(Error::input("the CPU jobs cannot run over ssh")
                .hint("give `cpu.runner` labels or a group"));
        }
        Ok(())
    }
}
