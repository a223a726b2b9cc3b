//! `[[workspace.metadata.gpu.suppressions]]`: findings that a project accepts, each with a reason.

use glob::Pattern;
use gpu_core::config::policy_key;
use serde::{Deserialize, Serialize};

use crate::{
    finding::{Finding, FindingKind},
    scan::before,
    tool::SanitizerTool,
};
use gpu_core::{
    Error, Result,
    config::{List, read_key},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Suppressions(pub(crate) Vec<Suppression>);

gpu_core::deserialize_via!(Vec<Suppression> => Suppressions);

/// It matches a finding only if every key that it sets does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Suppression {
    tool: Option<SanitizerTool>,
    kind: Option<FindingKind>,
    kernel: Option<NamePatterns>,
    api: Option<NamePatterns>,
    library: Option<NamePatterns>,
    #[serde(default)]
    pub reason: String,
}

impl Suppressions {
    pub fn from_manifest(text: &str, file: &str) -> Result<Self> {
        let list: Option<Vec<_>> = read_key(text, file, &policy_key(file, "suppressions"))?;
        Self::try_from(list.unwrap_or_default()).map_err(|error| error.note(format!("in {file}")))
    }

    pub(crate) fn matches_any(&self, tool: SanitizerTool, finding: &Finding) -> bool {
        is_nccl_probe(finding)
            || self.0.iter().any(|entry| entry.applies_to(tool) && entry.matches(finding))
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

/// At start-up NCCL asks for kernels and driver functions that may be absent, and handles each miss.
/// A kernel that it needs and lacks fails at its launch, which is another call.
pub(crate) fn is_nccl_probe(finding: &Finding) -> bool {
    const NO_KERNEL_IMAGE: u32 = 209;
    const NOT_FOUND: u32 = 500;
    let is_miss = matches!(
        (finding.error_code(), finding.api.as_deref()),
        (Some(NO_KERNEL_IMAGE), Some("cudaFuncGetAttributes" | "cudaGetLastError"))
            | (Some(NOT_FOUND), Some("cuGetProcAddress" | "cuGetProcAddress_v2"))
    );
    is_miss && finding.libraries.iter().any(|library| library.starts_with("libnccl.so"))
}

impl Suppression {
    /// Stands for [`is_nccl_probe`] in a report.
    pub(crate) fn for_nccl_probes() -> Self {
        Self {
            tool: Some(SanitizerTool::Memcheck),
            kind: Some(FindingKind::ApiError),
            kernel: None,
            api: None,
            library: None,
            reason: "NCCL's probes at start-up, which are always accepted".to_owned(),
        }
    }

    pub(crate) fn applies_to(&self, tool: SanitizerTool) -> bool {
        self.tool.is_none_or(|named| named == tool)
    }

    pub(crate) fn matches(&self, finding: &Finding) -> bool {
        // `scale` matches `scale<float>` too.
        let kernel_names = finding.kernel.iter().flat_map(|name| [name, before(name, "<")]);
        self.kind.is_none_or(|kind| kind == finding.kind)
            && self.kernel.as_ref().is_none_or(|patterns| patterns.match_any(kernel_names))
            && self.api.as_ref().is_none_or(|patterns| patterns.match_any(&finding.api))
            && self.library.as_ref().is_none_or(|patterns| patterns.match_any(&finding.libraries))
    }
}

/// One glob, or a list of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(into = "Vec<String>")]
struct NamePatterns(Vec<Pattern>);

gpu_core::deserialize_via!(List<String> => NamePatterns);

impl NamePatterns {
    fn match_any(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        names.into_iter().any(|name| self.0.iter().any(|pattern| pattern.matches(name.as_ref())))
    }
}

impl TryFrom<List<String>> for NamePatterns {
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

impl From<NamePatterns> for Vec<String> {
    fn from(patterns: NamePatterns) -> Self {
        patterns.0.iter().map(Pattern::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_must_match() {
        let kernel = Some("ns::reduce<float>".to_owned());
        let race = Finding { kind: FindingKind::Race, kernel, ..Finding::default() };
        for (keys, is_covered) in [
            ("kernel = 'ns::reduce'", true),
            ("kernel = 'ns::reduce<float>'", true),
            ("kernel = ['scan', 'ns::*']\nkind = 'race'\ntool = 'RaceCheck'", true),
            ("kernel = 'reduce'", false),
            ("kernel = []", false),
            ("kernel = 'ns::reduce<int>'", false),
            ("kernel = '*'\nkind = 'leak'", false),
            ("kernel = '*'\ntool = 'memcheck'", false),
            ("kernel = '*'\napi = '*'", false),
            ("kernel = '*'\nlibrary = '*'", false),
        ] {
            let manifest = format!("[[workspace.metadata.gpu.suppressions]]\nreason = 'x'\n{keys}");
            let suppressions = Suppressions::from_manifest(&manifest, "Cargo.toml").unwrap();
            assert_eq!(
                suppressions.matches_any(SanitizerTool::Racecheck, &race),
                is_covered,
                "{keys}"
            );
        }
    }
}
