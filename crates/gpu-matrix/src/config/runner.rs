//! Where a job runs.

use std::{collections::BTreeMap, fmt};

use gpu_core::{Error, Result, arch::Sm, config::List, join};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{
        self, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer},
    },
};

use super::values::Line;

/// Has labels, a group or both.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Runner {
    /// The only text of the config in which GitHub evaluates `${{ }}`.
    pub labels: Vec<Line>,
    pub group: Option<Line>,
    /// The host that has the GPU, if the runner only drives it.
    pub ssh: Option<Line>,
}

impl Runner {
    pub(crate) fn labelled(labels: impl Into<Vec<Line>>) -> Self {
        Self { labels: labels.into(), group: None, ssh: None }
    }

    fn check(self) -> Result<Self> {
        if self.labels.is_empty() && self.group.is_none() {
            return Err(Error::input("a runner needs a label or a group")
                .hint("set `labels` or `group`; with `ssh`, to the runner that connects"));
        }
        let is_open = |label: &&Line| label.split("${{").skip(1).any(|rest| !rest.contains("}}"));
        if let Some(label) = self.labels.iter().find(is_open) {
            return Err(Error::input(format!("the expression in `{label}` has no end"))
                .hint("close it with `}}`"));
        }
        let is_odd = |host: &&Line| host.starts_with('-') || host.contains(char::is_whitespace);
        if let Some(host) = self.ssh.as_ref().filter(is_odd) {
            return Err(Error::input(format!("`{host}` is not a host")).hint(
                "write it as HOST or USER@HOST, and put options in the runner's ssh config",
            ));
        }
        Ok(self)
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = (!self.labels.is_empty()).then(|| format!("[{}]", join(&self.labels, ", ")));
        let group = self.group.as_ref().map(|group| format!("group {group}"));
        f.write_str(&join(labels.into_iter().chain(group), " in "))?;
        self.ssh.iter().try_for_each(|host| write!(f, ", then ssh to {host}"))
    }
}

/// By hand, since an untagged enum would hide which key of the table is wrong.
impl<'de> Deserialize<'de> for Runner {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Table {
            labels: List<Line>,
            group: Option<Line>,
            ssh: Option<Line>,
        }

        struct AnyForm;

        impl<'de> Visitor<'de> for AnyForm {
            type Value = Runner;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a label, a list of labels or a table")
            }

            fn visit_str<E: de::Error>(self, label: &str) -> Result<Runner, E> {
                Line::deserialize(StrDeserializer::new(label)).map(|it| Runner::labelled([it]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, labels: A) -> Result<Runner, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(labels)).map(Runner::labelled)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Runner, A::Error> {
                let table = Table::deserialize(MapAccessDeserializer::new(table))?;
                Ok(Runner { labels: table.labels.0, group: table.group, ssh: table.ssh })
            }
        }

        input.deserialize_any(AnyForm)?.check().map_err(de::Error::custom)
    }
}

/// The runner of each GPU that the config names.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Runner>")]
pub(crate) struct Runners(BTreeMap<Sm, Runner>);

impl Runners {
    pub(crate) fn gpus(&self) -> Vec<Sm> {
        self.0.keys().copied().collect()
    }

    pub(crate) fn of(&self, gpu: Sm) -> Runner {
        let labels = ["self-hosted", "linux", &format!("gpu-sm{}", gpu.0)].map(Line::fixed);
        self.0.get(&gpu).cloned().unwrap_or_else(|| Runner::labelled(labels))
    }
}

impl TryFrom<BTreeMap<String, Runner>> for Runners {
    type Error = Error;

    fn try_from(table: BTreeMap<String, Runner>) -> Result<Self> {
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
