//! One item of `jobs`: the axes that it multiplies, and what its jobs have in common.

use std::collections::BTreeMap;

use gpu_core::{Error, Result, arch::Sm, config::List, version::Version};
use serde::{Deserialize, Serialize};

use super::{
    suite::{CommandName, Suite},
    values::{Env, Line, Script, Timeout},
};

/// Serialises as its settings alone, since a job has one value of each axis.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
#[serde(expecting = "a table")]
pub(crate) struct Entry {
    #[serde(skip_serializing)]
    pub suites: List<String>,
    #[serde(skip_serializing)]
    pub archs: Option<List<Sm>>,
    #[serde(skip_serializing)]
    pub toolkits: Option<List<Version>>,
    #[serde(skip_serializing)]
    pub containers: Option<List<Line>>,
    #[serde(skip_serializing)]
    pub exclude: Vec<Exclusion>,

    pub container_options: Line,
    pub features: List<Line>,
    pub env: Env,
    pub setup: List<Script>,
    pub on_drift: Drift,
    pub tools: List<Tool>,
    pub filter: Option<Line>,
    pub timeout_minutes: Timeout,
    pub test_timeout_seconds: Option<Timeout>,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            suites: List(vec![Suite::Smoke.to_string()]),
            archs: None,
            toolkits: None,
            containers: None,
            exclude: Vec::new(),
            // NCCL fails in the 64 MB of shared memory that Docker gives by default.
            container_options: Line::fixed("--gpus all --shm-size 16g"),
            features: List::default(),
            env: Env::default(),
            setup: List::default(),
            on_drift: Drift::Fail,
            tools: List::default(),
            filter: None,
            timeout_minutes: Timeout(30),
            test_timeout_seconds: None,
        }
    }
}

impl Entry {
    pub(crate) fn suites(&self, commands: &BTreeMap<CommandName, Script>) -> Result<Vec<Suite>> {
        let suites = self.suites.iter().map(|name| Suite::find(name, commands));
        let suites: Vec<_> = suites.collect::<Result<_>>()?;
        // Left as it is, the entry would read as if a sanitizer ran.
        if (!self.tools.is_empty() || self.filter.is_some()) && !suites.contains(&Suite::Sanitize) {
            return Err(Error::input("`tools` and `filter` apply to the suite `sanitize` only")
                .hint("add \"sanitize\" to `suites`, or remove them"));
        }
        // The command would take it for a flag.
        if let Some(filter) = self.filter.as_ref().filter(|filter| filter.starts_with('-')) {
            return Err(Error::input(format!("`{filter}` is not part of a test's name"))
                .hint("write `filter` without the leading `-`"));
        }
        Ok(suites)
    }

    /// The settings as they apply to one of its suites.
    pub(crate) fn settings_for(&self, suite: &Suite) -> Self {
        match suite {
            Suite::Sanitize if self.tools.is_empty() => {
                Self { tools: List(vec![Tool::Memcheck]), ..self.clone() }
            }
            Suite::Sanitize => self.clone(),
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
    pub container: Option<Line>,
}

/// What to do when a set-up step has moved one of the image's libraries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Drift {
    Fail,
    Restore,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tool {
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
    All,
}
