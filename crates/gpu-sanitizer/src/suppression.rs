//! `[[workspace.metadata.gpu.suppressions]]`: findings that a project accepts, each with a reason.

use glob::Pattern;
use serde::{Deserialize, Serialize};

use crate::{Finding, Kind, Outcome, Tool, finding::reports, scan::before};
use gpu_core::{
    Error, Result,
    config::{List, read_key},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Suppression>")]
pub struct Suppressions(Vec<Suppression>);

/// Matches a finding that agrees with every key that is given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Suppression {
    tool: Option<Tool>,
    kind: Option<Kind>,
    kernel: Option<Patterns>,
    api: Option<Patterns>,
    library: Option<Patterns>,
    #[serde(default)]
    pub reason: String,
}

/// What one suppression did in a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub suppression: Suppression,
    /// Zero if it matched nothing.
    pub errors: u64,
}

impl Suppressions {
    pub fn from_manifest(text: &str, file: &str) -> Result<Self> {
        let list: Option<Vec<_>> = read_key(text, file, "workspace.metadata.gpu.suppressions")?;
        Self::try_from(list.unwrap_or_default()).map_err(|error| error.note(format!("in {file}")))
    }

    /// Leaves out a suppression whose tool did not run, as it had no chance to match.
    pub fn tally<'a>(&self, outcomes: impl IntoIterator<Item = &'a Outcome>) -> Vec<Tally> {
        let outcomes: Vec<_> = outcomes.into_iter().collect();
        let tally = |suppression: &Suppression| {
            let mut runs = outcomes.iter().filter(|it| suppression.applies_to(it.tool)).peekable();
            runs.peek()?;
            let findings = runs.flat_map(|outcome| &outcome.suppressed);
            let errors = reports(findings.filter(|finding| suppression.matches(finding)));
            Some(Tally { suppression: suppression.clone(), errors })
        };
        self.0.iter().filter_map(tally).collect()
    }

    pub(crate) fn cover(&self, tool: Tool, finding: &Finding) -> bool {
        self.0.iter().any(|it| it.applies_to(tool) && it.matches(finding))
    }
}

impl TryFrom<Vec<Suppression>> for Suppressions {
    type Error = Error;

    fn try_from(list: Vec<Suppression>) -> Result<Self> {
        for (number, suppression) in (1..).zip(&list) {
            let Suppression { kind, kernel, api, library, reason, .. } = suppression;
            if reason.trim().is_empty() {
                return Err(Error::input(format!("suppression {number} has no reason"))
                    .hint("add `reason = \"...\"`, and say why the finding is harmless"));
            }
            if kind.is_none() && kernel.is_none() && api.is_none() && library.is_none() {
                return Err(Error::input(format!("suppression {number} would hide every finding"))
                    .hint("narrow it with `kind`, `kernel`, `api` or `library`"));
            }
        }
        Ok(Self(list))
    }
}

impl Suppression {
    fn applies_to(&self, tool: Tool) -> bool {
        self.tool.is_none_or(|it| it == tool)
    }

    fn matches(&self, finding: &Finding) -> bool {
        // A template goes by its name as well as by each instance.
        let kernel_names = finding.kernel.iter().flat_map(|name| [name, before(name, "<")]);
        self.kind.is_none_or(|kind| kind == finding.kind)
            && self.kernel.as_ref().is_none_or(|it| it.match_any(kernel_names))
            && self.api.as_ref().is_none_or(|it| it.match_any(&finding.api))
            && self.library.as_ref().is_none_or(|it| it.match_any(&finding.libraries))
    }
}

/// One glob, or a list of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "List<String>", into = "Vec<String>")]
struct Patterns(Vec<Pattern>);

impl Patterns {
    fn match_any(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        names.into_iter().any(|name| self.0.iter().any(|pattern| pattern.matches(name.as_ref())))
    }
}

impl TryFrom<List<String>> for Patterns {
    type Error = Error;

    fn try_from(list: List<String>) -> Result<Self> {
        let parse = |text: &String| {
            Pattern::new(text).map_err(|error| {
                Error::input(format!("`{text}` is not a pattern: {}", error.msg))
                    .hint("write a name, with `*` for any text")
            })
        };
        list.iter().map(parse).collect::<Result<_>>().map(Self)
    }
}

impl From<Patterns> for Vec<String> {
    fn from(patterns: Patterns) -> Self {
        patterns.0.iter().map(Pattern::to_string).collect()
    }
}
