//! Which of a crate's groups were built, as its build script tells its smoke test.

use std::{collections::BTreeMap, fmt, str::FromStr};

use itertools::Itertools;

use crate::{Error, Result, built, gate::Gate, join, vars};

/// How a crate was built: the value of [`vars::GROUPS`].
///
/// As text it is one line: `no-kernels:REASON`, or `kernels` and then, for each group,
/// `;NAME:STATE:ONLY:MIN:MAX`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CrateGroups {
    /// The crate was built without kernels, for this reason.
    NoKernels(String),
    Kernels(BTreeMap<String, CrateGroup>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CrateGroup {
    pub state: GroupState,
    pub gate: Gate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupState {
    Built,
    NoTarget,
    FeatureOff,
}

impl GroupState {
    const ALL: [Self; 3] = [Self::Built, Self::NoTarget, Self::FeatureOff];

    fn name(self) -> &'static str {
        match self {
            Self::Built => "built",
            Self::NoTarget => "no-target",
            Self::FeatureOff => "feature-off",
        }
    }
}

impl From<&built::BuildOutcome> for CrateGroups {
    fn from(outcome: &built::BuildOutcome) -> Self {
        let built = match outcome {
            built::BuildOutcome::Built(built) => built,
            built::BuildOutcome::NoKernels(why) => return Self::NoKernels(why.clone()),
        };
        let compiled = built.groups().into_iter().map(|(name, gate)| {
            (name.clone(), CrateGroup { state: GroupState::Built, gate: gate.clone() })
        });
        let skipped = built.skipped.iter().map(|group| {
            let has_features = group.missing_features.is_empty();
            let state = if has_features { GroupState::NoTarget } else { GroupState::FeatureOff };
            (group.name.clone(), CrateGroup { state, gate: group.gate.clone() })
        });
        Self::Kernels(compiled.chain(skipped).collect())
    }
}

impl fmt::Display for CrateGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoKernels(why) => write!(f, "no-kernels:{}", join(why.split_whitespace(), " ")),
            Self::Kernels(groups) => {
                f.write_str("kernels")?;
                for (name, CrateGroup { state, gate }) in groups {
                    let [min, max] = [gate.min, gate.max].map(|limit| join(limit, ""));
                    write!(f, ";{name}:{}:{}:{min}:{max}", state.name(), join(&gate.only, ","))?;
                }
                Ok(())
            }
        }
    }
}

impl FromStr for CrateGroups {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(why) = text.strip_prefix("no-kernels:") {
            return Ok(Self::NoKernels(why.to_owned()));
        }
        let mut entries = text.split(';');
        let has_kernels = entries.next() == Some("kernels");
        let groups = entries.map(parse_group).collect::<Option<_>>().filter(|_| has_kernels);
        groups.map(Self::Kernels).ok_or_else(|| {
            Error::input(format!("{} was {text:?}, which gpu-build does not write", vars::GROUPS))
                .hint("leave the variable unset, and give gpu-build and gpu-smoke one version")
        })
    }
}

serde_as_text!(CrateGroups);

fn parse_group(entry: &str) -> Option<(String, CrateGroup)> {
    let [name, state, only, min, max] = entry.split(':').collect_array()?;
    let state = GroupState::ALL.into_iter().find(|known| known.name() == state)?;
    let only = only.split_terminator(',').map(|arch| arch.parse().ok()).collect::<Option<_>>()?;
    let min = if min.is_empty() { None } else { Some(min.parse().ok()?) };
    let max = if max.is_empty() { None } else { Some(max.parse().ok()?) };
    Some((name.to_owned(), CrateGroup { state, gate: Gate { only, min, max } }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        arch::Sm,
        built::{BuiltKernels, BuiltModule, SkippedGroup},
    };

    const LINE: &str = "kernels;ampere:built::sm_80:sm_89;flash:feature-off:sm_90a,sm_100f::;\
                        hopper:no-target::sm_90:";

    fn range(min: u32, max: Option<u32>) -> Gate {
        Gate { only: Vec::new(), min: Some(Sm(min)), max: max.map(Sm) }
    }

    fn module(group: Option<&str>, gate: Gate) -> BuiltModule {
        BuiltModule { group: group.map(Into::into), gate, ..built::tests::module(&[]) }
    }

    #[test]
    fn a_receipt_becomes_one_line_that_reads_back() {
        let only = ["90a", "100f"].map(|arch| arch.parse().unwrap()).to_vec();
        let skipped = |name: &str, gate, missing_features| SkippedGroup {
            name: name.into(),
            gate,
            missing_features,
        };
        let built = BuiltKernels {
            host_objects: Vec::new(),
            prebuilt_with: None,
            advice: Vec::new(),
            modules: vec![
                module(None, Gate::default()),
                module(Some("ampere"), range(80, Some(89))),
            ],
            skipped: vec![
                skipped("hopper", range(90, None), Vec::new()),
                skipped("flash", Gate { only, ..Gate::default() }, vec!["flash".into()]),
            ],
            warnings: Vec::new(),
        };
        let groups = CrateGroups::from(&built::BuildOutcome::Built(Box::new(built)));
        assert_eq!(groups.to_string(), LINE);
        assert_eq!(LINE.parse(), Ok(groups));
    }

    #[test]
    fn a_reason_of_several_lines_becomes_one() {
        let outcome = built::BuildOutcome::NoKernels("no nvcc\n  hint: a; b".into());
        let line = CrateGroups::from(&outcome).to_string();
        assert_eq!(line.parse(), Ok(CrateGroups::NoKernels("no nvcc hint: a; b".into())));
    }

    #[test]
    fn a_damaged_line_is_refused() {
        for text in ["", "hopper", "kernels;", "kernels;a:done:::", "kernels;a:built::x:"] {
            assert!(text.parse::<CrateGroups>().is_err(), "{text}");
        }
    }
}
