//! One entry of `jobs`: the axes that it multiplies, and what its jobs have in common.

use std::collections::BTreeMap;

use gpu_core::{Error, Result, arch::Sm, config::List, version::Version};
use serde::{Deserialize, Serialize};

use super::{
    suite::{CiSuite, CommandName},
    values::{BashScript, CiTimeout, EnvTable, TextLine},
};

/// The axes are not serialised, since a job has only one value of each.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
#[serde(expecting = "a table")]
pub(crate) struct JobsEntry {
    #[serde(skip_serializing)]
    pub suites: List<String>,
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
    pub setup: List<BashScript>,
    pub on_drift: OnDrift,
    pub tools: List<ToolChoice>,
    pub filter: Option<TextLine>,
    pub timeout_minutes: CiTimeout,
    pub test_timeout_seconds: Option<CiTimeout>,
}

impl Default for JobsEntry {
    fn default() -> Self {
        Self {
            suites: List(vec![CiSuite::Smoke.to_string()]),
            archs: None,
            toolkits: None,
            containers: None,
            exclude: Vec::new(),
            // NCCL fails in the 64 MB of shared memory that Docker gives by default.
            container_options: TextLine::fixed("--gpus all --shm-size 16g"),
            features: List::default(),
            env: EnvTable::default(),
            setup: List::default(),
            on_drift: OnDrift::Fail,
            tools: List::default(),
            filter: None,
            timeout_minutes: CiTimeout(30),
            test_timeout_seconds: None,
        }
    }
}

impl JobsEntry {
    pub(crate) fn suites(
        &self,
        commands: &BTreeMap<CommandName, BashScript>,
    ) -> Result<Vec<CiSuite>> {
        let suites = self.suites.iter().map(|name| CiSuite::find(name, commands));
        let suites: Vec<_> = suites.collect::<Result<_>>()?;
        // Otherwise the entry would read as if a sanitizer ran.
        if (!self.tools.is_empty() || self.filter.is_some()) && !suites.contains(&CiSuite::Sanitize)
        {
            return Err(Error::input("`tools` and `filter` apply to the suite `sanitize` only")
                .hint("add \"sanitize\" to `suites`, or remove them"));
        }
        // `cargo gpu sanitize` would take such a filter for a flag.
        if let Some(filter) = self.filter.as_ref().filter(|filter| filter.starts_with('-')) {
            return Err(Error::input(format!("`{filter}` is not part of a test's name"))
                .hint("write `filter` without the leading `-`"));
        }
        Ok(suites)
    }

    /// The settings as they apply to one of its suites.
    pub(crate) fn settings_for(&self, suite: &CiSuite) -> Self {
        match suite {
            CiSuite::Sanitize if self.tools.is_empty() => {
                Self { tools: List(vec![ToolChoice::Memcheck]), ..self.clone() }
            }
            CiSuite::Sanitize => self.clone(),
            _ => Self { tools: List::default(), filter: None, ..self.clone() },
        }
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
