//! Where a job runs.

use std::{collections::BTreeMap, fmt};

use gpu_core::{
    Error, Result,
    arch::Sm,
    config::{List, RemoteConfig, Shorthand, reject},
    join,
};
use serde::{Deserialize, Deserializer, Serialize};

use super::values::TextLine;

/// A runner has labels, a group or both. In the config, one with a `host` may have neither.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct CiRunner {
    /// The only text of the config in which GitHub evaluates `${{ }}`.
    pub labels: Vec<TextLine>,
    pub group: Option<TextLine>,
    /// The ssh destination that has the GPU, if the runner only drives it.
    pub ssh: Option<TextLine>,
    /// The key of `hosts` that has the GPU, if the runner only drives it.
    pub host: Option<TextLine>,
}

impl CiRunner {
    pub(crate) fn labelled(labels: impl Into<Vec<TextLine>>) -> Self {
        Self { labels: labels.into(), group: None, ssh: None, host: None }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.ssh.is_some() || self.host.is_some()
    }

    /// Whether it is one of GitHub's standard machines, such as `ubuntu-24.04-arm`.
    pub(crate) fn is_github_hosted(&self) -> bool {
        let ([label], None) = (&self.labels[..], &self.group) else { return false };
        label.trim_end_matches("-arm").strip_prefix("ubuntu-").is_some_and(|release| {
            release == "latest" || release.chars().all(|c| c.is_ascii_digit() || c == '.')
        })
    }

    /// Whether the machines of `other` also take the jobs that ask for this runner.
    pub(crate) fn also_matches(&self, other: &Self) -> bool {
        let has_label =
            |label: &TextLine| other.labels.iter().any(|it| it.eq_ignore_ascii_case(label));
        (self.group.is_none() || self.group == other.group) && self.labels.iter().all(has_label)
    }

    pub(super) fn names_a_machine(&self) -> bool {
        !self.labels.is_empty() || self.group.is_some()
    }

    fn check(self) -> Result<Self> {
        if self.ssh.is_some() && self.host.is_some() {
            return Err(Error::input("a runner cannot have both `ssh` and `host`").hint("keep one"));
        }
        if !self.names_a_machine() && self.host.is_none() {
            return Err(Error::input("a runner needs a label or a group")
                .hint("set `labels` or `group`; with `ssh`, to the runner that connects"));
        }
        let is_unclosed =
            |label: &&TextLine| label.split("${{").skip(1).any(|rest| !rest.contains("}}"));
        if let Some(label) = self.labels.iter().find(is_unclosed) {
            return Err(Error::input(format!("the expression in `{label}` has no end"))
                .hint("close it with `}}`"));
        }
        self.ssh.as_deref().map(RemoteConfig::ssh).transpose()?;
        Ok(self)
    }
}

impl fmt::Display for CiRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = (!self.labels.is_empty()).then(|| format!("[{}]", join(&self.labels, ", ")));
        let group = self.group.as_ref().map(|group| format!("group {group}"));
        f.write_str(&join(labels.into_iter().chain(group), " in "))?;
        if let Some(host) = &self.ssh {
            write!(f, ", then ssh to {host}")?;
        }
        if let Some(host) = &self.host {
            write!(f, ", then the remote {host}")?;
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for CiRunner {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct RunnerTable {
            labels: List<TextLine>,
            group: Option<TextLine>,
            ssh: Option<TextLine>,
            host: Option<TextLine>,
        }

        let runner = match Shorthand::read(input, "a label, a list of labels or a table")? {
            Shorthand::One(label) => Self::labelled([label]),
            Shorthand::List(labels) => Self::labelled(labels),
            Shorthand::Table(RunnerTable { labels, group, ssh, host }) => {
                Self { labels: labels.0, group, ssh, host }
            }
        };
        runner.check().map_err(reject)
    }
}

/// The runner of each GPU that the config names.
#[derive(Debug, Default)]
pub(crate) struct GpuRunners(BTreeMap<Sm, CiRunner>);

gpu_core::deserialize_via!(BTreeMap<String, CiRunner> => GpuRunners);

impl GpuRunners {
    pub(crate) fn gpus(&self) -> Vec<Sm> {
        self.0.keys().copied().collect()
    }

    /// The configured runner, or else a self-hosted one with a label for that GPU.
    pub(super) fn get_or_default(&self, gpu: Sm) -> CiRunner {
        let labels = ["self-hosted", "linux", &format!("gpu-sm{}", gpu.0)].map(TextLine::fixed);
        self.0.get(&gpu).cloned().unwrap_or_else(|| CiRunner::labelled(labels))
    }
}

impl TryFrom<BTreeMap<String, CiRunner>> for GpuRunners {
    type Error = Error;

    fn try_from(table: BTreeMap<String, CiRunner>) -> Result<Self> {
        let mut runners = BTreeMap::new();
        for (arch, runner) in table {
            let gpu: Sm = arch.parse()?;
            if runners.insert(gpu, runner).is_some() {
                return Err(Error::input(format!("{gpu} has two runners"))
                    .hint(format!("keep one: `{arch}` names the same GPU as another key")));
            }
        }
        Ok(Self(runners))
    }
}
