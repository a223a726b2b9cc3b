//! One entry of `jobs`: the axes that it multiplies, and what its jobs have in common.

use std::collections::BTreeMap;

use gpu_core::{
    Error, Result,
    arch::Sm,
    config::{List, Script},
    version::Version,
};
use serde::{Deserialize, Serialize};

use super::{
    command::CommandConfig,
    suite::{CiSuite, CommandName},
    values::{CiTimeout, CoveragePercent, EnvName, EnvTable, TextLine, check_secrets},
};

/// The axes are not serialised, since a job has only one value of each.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
#[serde(expecting = "a table")]
pub(crate) struct JobsEntry {
    #[serde(skip_serializing)]
    pub suites: Option<List<String>>,
    #[serde(skip_serializing)]
    pub archs: Option<List<Sm>>,
    #[serde(skip_serializing)]
    pub toolkits: Option<List<Version>>,
    #[serde(skip_serializing)]
    pub containers: Option<List<TextLine>>,
    #[serde(skip_serializing)]
    pub exclude: Vec<Exclusion>,

    pub container_options: TextLine,
    pub features: List<TextLine>,
    pub env: EnvTable,
    pub secrets: List<EnvName>,
    pub setup: List<Script>,
    pub on_drift: OnDrift,
    pub tools: List<ToolChoice>,
    pub filter: Option<TextLine>,
    pub test_args: List<TextLine>,
    pub coverage: Option<CoveragePercent>,
    pub knock_out: bool,
    pub timeout_minutes: CiTimeout,
    pub test_timeout_seconds: Option<CiTimeout>,
}

impl Default for JobsEntry {
    fn default() -> Self {
        Self {
            suites: None,
            archs: None,
            toolkits: None,
            containers: None,
            exclude: Vec::new(),
            // NCCL fails in the 64 MB of shared memory that Docker gives by default.
            container_options: TextLine::fixed("--gpus all --shm-size 16g"),
            features: List::default(),
            env: EnvTable::default(),
            secrets: List::default(),
            setup: List::default(),
            on_drift: OnDrift::Fail,
            tools: List::default(),
            filter: None,
            test_args: List::default(),
            coverage: None,
            knock_out: false,
            timeout_minutes: CiTimeout(30),
            test_timeout_seconds: None,
        }
    }
}

impl JobsEntry {
    pub(crate) fn suites(
        &self,
        commands: &BTreeMap<CommandName, CommandConfig>,
    ) -> Result<Vec<CiSuite>> {
        let suites =
            self.suites.iter().flat_map(|list| &list.0).map(|name| CiSuite::find(name, commands));
        let suites: Vec<_> = suites.collect::<Result<_>>()?;
        self.check_settings(&suites)?;
        Ok(suites)
    }

    fn check_settings(&self, suites: &[CiSuite]) -> Result<()> {
        // Otherwise the entry would read as if something were checked that is not.
        if !self.tools.is_empty() && !suites.contains(&CiSuite::Sanitize) {
            return Err(Error::input("`tools` applies to the suite `sanitize` only")
                .hint("add \"sanitize\" to `suites`, or remove it"));
        }
        if (self.coverage.is_some() || self.knock_out) && !suites.contains(&CiSuite::Test) {
            return Err(Error::input("`coverage` and `knock-out` apply to the suite `test` only")
                .hint("add \"test\" to `suites`, or remove them"));
        }
        let selects_tests = self.filter.is_some() || !self.test_args.is_empty();
        if selects_tests && !suites.iter().any(CiSuite::runs_cargo_tests) {
            return Err(Error::input(
                "`filter` and `test-args` apply to the suites `test` and `sanitize` only",
            )
            .hint("add one of those to `suites`, or remove them"));
        }
        // The suites would take such a filter for a flag.
        if let Some(filter) = self.filter.as_ref().filter(|filter| filter.starts_with('-')) {
            return Err(Error::input(format!("`{filter}` is not part of a test's name"))
                .hint("write `filter` without the leading `-`"));
        }
        check_secrets(&self.secrets, &self.env)
    }

    /// The settings as they apply to one of its suites.
    pub(crate) fn settings_for(
        &self,
        suite: &CiSuite,
        commands: &BTreeMap<CommandName, CommandConfig>,
    ) -> Self {
        let mut settings = self.clone();
        if *suite != CiSuite::Sanitize {
            settings.tools = List::default();
        } else if settings.tools.is_empty() {
            settings.tools = List(vec![ToolChoice::Memcheck]);
        }
        if *suite != CiSuite::Test {
            let command = commands.iter().find(|(name, _)| &***name == suite.name());
            settings.coverage = command.and_then(|(_, command)| command.coverage);
            settings.knock_out = command.is_some_and(|(_, command)| command.knock_out);
        }
        if !suite.runs_cargo_tests() {
            settings.filter = None;
            settings.test_args = List::default();
        }
        settings
    }
}

/// Takes out the jobs that have every value it names.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Exclusion {
    pub suite: Option<String>,
    pub arch: Option<Sm>,
    pub toolkit: Option<Version>,
    pub container: Option<TextLine>,
}

/// What to do when a set-up step has changed one of the image's libraries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnDrift {
    Fail,
    Restore,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ToolChoice {
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
    All,
}
