//! What a smoke test's executable and the command tell each other, and which case runs where.
//!
//! The command starts the executable in three ways:
//!
//! | With | The executable |
//! |---|---|
//! | [`SMOKE_LIST`] | Writes a [`Listing`], and touches no GPU |
//! | [`SMOKE_OUTCOME`] and `--exact NAME` | Runs that case on device 0, and writes an [`Outcome`] |
//! | Those and [`SMOKE_CONTROL`] | Does the same with no context, whatever the case needs |
//!
//! A case that the command asks for is never skipped: if it cannot run, it fails.
//!
//! [`SMOKE_LIST`]: crate::vars::SMOKE_LIST
//! [`SMOKE_OUTCOME`]: crate::vars::SMOKE_OUTCOME
//! [`SMOKE_CONTROL`]: crate::vars::SMOKE_CONTROL

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, arch::Sm, did_you_mean, gate::Gate, join, receipt, vars};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub format: u32,
    /// `None` for a crate without gpu-build.
    pub groups: Option<Groups>,
    pub cases: Vec<Case>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// Unique in its executable.
    pub name: String,
    pub needs: Needs,
    /// Whether it may run with `CUDA_FORCE_PTX_JIT`.
    pub forced_jit: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub enum Outcome {
    Passed {
        comparisons: u64,
        values: u64,
    },
    Failed {
        message: String,
        /// What the driver returned at the synchronise after the case, if not success.
        cuda_error: Option<i32>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub group: Option<String>,
    /// The case's own limits, which hold besides those of its group.
    pub gate: Gate,
}

/// Why a case does not run on a GPU. Each reason speaks of the case as "it".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unmet {
    /// It is not meant for this GPU or these cargo features. Never a failure.
    Skipped(String),
    /// It is meant to run, and what it needs is absent. A failure where kernels are required.
    Missing(String),
    /// It names a group that the crate does not have. Always a failure.
    Invalid(String),
}

impl Needs {
    /// Whether the case applies to a GPU of this arch, or why not.
    pub fn applies(&self, groups: Option<&Groups>, gpu: Sm) -> Result<(), Unmet> {
        let group = self.group_in(groups)?;
        let mut gates = std::iter::once(&self.gate).chain(group.map(|(_, group)| &group.gate));
        if let Some(gate) = gates.find(|gate| !gate.admits(gpu)) {
            return Err(Unmet::Skipped(format!("it needs {gate}, and the GPU is {gpu}")));
        }
        match group.map(|(name, group)| (name, group.state)) {
            None | Some((_, State::Built)) => Ok(()),
            Some((name, State::FeatureOff)) => {
                Err(Unmet::Skipped(format!("its group `{name}` needs a cargo feature that is off")))
            }
            Some((name, State::NoTarget)) => Err(Unmet::Missing(format!(
                "its group `{name}` is meant for this {gpu} GPU, and no target of the build suited \
                 the group; add {} to the targets",
                gpu.0
            ))),
        }
    }

    /// The part of [`Self::applies`] that is the same for every GPU.
    pub fn check_build(&self, groups: Option<&Groups>) -> Result<(), Unmet> {
        self.group_in(groups).map(drop)
    }

    fn group_in<'a>(
        &'a self,
        groups: Option<&'a Groups>,
    ) -> Result<Option<(&'a str, &'a Group)>, Unmet> {
        let known = match groups {
            Some(Groups::NoKernels(why)) => {
                return Err(Unmet::Missing(format!("the crate was built without kernels: {why}")));
            }
            Some(Groups::Kernels(known)) if !known.is_empty() => Some(known),
            _ => None,
        };
        let Some(name) = &self.group else { return Ok(None) };
        if let Some(group) = known.and_then(|known| known.get(name)) {
            return Ok(Some((name, group)));
        }
        let hint = match known {
            Some(known) => did_you_mean(name, known.keys().map(String::as_str)),
            None => "groups come from `[package.metadata.gpu.groups]` and gpu-build".to_owned(),
        };
        Err(Unmet::Invalid(format!("it needs the group `{name}`, which the crate lacks; {hint}")))
    }
}

/// How a crate was built: the value of [`vars::GROUPS`].
///
/// As text it is one line: `no-kernels:REASON`, or `kernels` and then, for each group,
/// `;NAME:STATE:ONLY:MIN:MAX`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Groups {
    /// The crate was built without kernels, for this reason.
    NoKernels(String),
    Kernels(BTreeMap<String, Group>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub state: State,
    pub gate: Gate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Built,
    NoTarget,
    FeatureOff,
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Built => "built",
            Self::NoTarget => "no-target",
            Self::FeatureOff => "feature-off",
        }
    }
}

impl From<&receipt::Outcome> for Groups {
    fn from(outcome: &receipt::Outcome) -> Self {
        let built = match outcome {
            receipt::Outcome::Built(built) => built,
            receipt::Outcome::NoKernels(why) => return Self::NoKernels(why.clone()),
        };
        let compiled = built.modules.iter().filter_map(|module| {
            Some((module.group.clone()?, Group { state: State::Built, gate: module.gate.clone() }))
        });
        let skipped = built.skipped.iter().map(|group| {
            let has_features = group.missing_features.is_empty();
            let state = if has_features { State::NoTarget } else { State::FeatureOff };
            (group.name.clone(), Group { state, gate: group.gate.clone() })
        });
        Self::Kernels(compiled.chain(skipped).collect())
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoKernels(why) => write!(f, "no-kernels:{}", join(why.split_whitespace(), " ")),
            Self::Kernels(groups) => {
                f.write_str("kernels")?;
                groups.iter().try_for_each(|(name, Group { state, gate })| {
                    let [min, max] = [gate.min, gate.max].map(|limit| join(limit, ""));
                    write!(f, ";{name}:{}:{}:{min}:{max}", state.name(), join(&gate.only, ","))
                })
            }
        }
    }
}

impl FromStr for Groups {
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

serde_as_text!(Groups);

fn parse_group(entry: &str) -> Option<(String, Group)> {
    let [name, state, only, min, max] = entry.split(':').collect::<Vec<_>>().try_into().ok()?;
    let states = [State::Built, State::NoTarget, State::FeatureOff];
    let state = states.into_iter().find(|it| it.name() == state)?;
    let only = only.split_terminator(',').map(|arch| arch.parse().ok()).collect::<Option<_>>()?;
    let limit = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose().ok();
    Some((
        name.to_owned(),
        Group { state, gate: Gate { only, min: limit(min)?, max: limit(max)? } },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Output,
        plan::SkippedGroup,
        receipt::{Built, BuiltModule, Conditions},
        version::Version,
    };

    const LINE: &str = "kernels;ampere:built::sm_80:sm_89;flash:feature-off:sm_90a,sm_100f::;\
                        hopper:no-target::sm_90:";

    fn applies(group: &str, gpu: u32) -> Result<(), Unmet> {
        let needs = Needs { group: Some(group.to_owned()), ..Needs::default() };
        needs.applies(Some(&LINE.parse().unwrap()), Sm(gpu))
    }

    fn range(min: u32, max: Option<u32>) -> Gate {
        Gate { only: Vec::new(), min: Some(Sm(min)), max: max.map(Sm) }
    }

    fn module(group: Option<&str>, gate: Gate) -> BuiltModule {
        BuiltModule {
            name: "a".into(),
            source: "a.cu".into(),
            group: group.map(Into::into),
            gate,
            output: Output::Fatbin,
            artifact: "a.fatbin".into(),
            size: 1,
            toolkit: Version::new(12, 9),
            min_driver: Version::new(12, 0),
            held: Vec::new(),
            clang_options: Vec::new(),
        }
    }

    #[test]
    fn a_receipt_becomes_one_line_that_reads_back() {
        let only = ["90a", "100f"].map(|arch| arch.parse().unwrap()).to_vec();
        let skipped = |name: &str, gate, missing_features| SkippedGroup {
            name: name.into(),
            gate,
            missing_features,
        };
        let built = Built {
            conditions: Conditions {
                lock: None,
                toolkit: String::new(),
                host_compiler: String::new(),
                targets: Vec::new(),
                environment: BTreeMap::new(),
            },
            modules: vec![
                module(None, Gate::default()),
                module(Some("ampere"), range(80, Some(89))),
            ],
            skipped: vec![
                skipped("hopper", range(90, None), Vec::new()),
                skipped("flash", Gate { only, ..Gate::default() }, vec!["flash".into()]),
            ],
            symbols: Vec::new(),
            warnings: Vec::new(),
        };
        let groups = Groups::from(&receipt::Outcome::Built(Box::new(built)));
        assert_eq!(groups.to_string(), LINE);
        assert_eq!(LINE.parse(), Ok(groups));
    }

    #[test]
    fn a_reason_of_several_lines_becomes_one() {
        let outcome = receipt::Outcome::NoKernels("no nvcc\n  hint: a; b".into());
        let line = Groups::from(&outcome).to_string();
        assert_eq!(line.parse(), Ok(Groups::NoKernels("no nvcc hint: a; b".into())));
    }

    #[test]
    fn a_damaged_line_is_refused() {
        for text in ["", "hopper", "kernels;", "kernels;a:done:::", "kernels;a:built::x:"] {
            assert!(text.parse::<Groups>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_built_group_applies_where_its_gate_admits() {
        assert_eq!(applies("ampere", 86), Ok(()));
        let why = "it needs sm_80 to sm_89, and the GPU is sm_90";
        assert_eq!(applies("ampere", 90), Err(Unmet::Skipped(why.into())));
    }

    #[test]
    fn a_group_that_the_targets_left_out_is_missing_only_on_a_gpu_that_it_is_for() {
        assert!(matches!(applies("hopper", 90), Err(Unmet::Missing(_))));
        assert!(matches!(applies("hopper", 86), Err(Unmet::Skipped(_))));
    }

    #[test]
    fn a_group_whose_feature_is_off_is_skipped() {
        assert!(
            matches!(applies("flash", 90), Err(Unmet::Skipped(why)) if why.contains("feature"))
        );
    }

    #[test]
    fn an_unknown_group_is_invalid_even_on_a_gpu_that_the_case_is_not_for() {
        let needs = Needs { group: Some("hoper".into()), gate: range(90, None) };
        let why = "it needs the group `hoper`, which the crate lacks; did you mean `hopper`?";
        assert_eq!(
            needs.applies(LINE.parse().ok().as_ref(), Sm(75)),
            Err(Unmet::Invalid(why.into()))
        );
        assert!(matches!(needs.applies(None, Sm(90)), Err(Unmet::Invalid(_))));
    }

    #[test]
    fn a_crate_without_gpu_build_runs_its_cases_by_their_own_limits() {
        let needs = Needs { group: None, gate: range(80, None) };
        assert_eq!(needs.applies(None, Sm(80)), Ok(()));
        assert!(matches!(needs.applies(None, Sm(75)), Err(Unmet::Skipped(_))));
    }

    #[test]
    fn every_case_of_a_crate_without_kernels_is_missing() {
        let groups = Groups::NoKernels("no toolkit".into());
        assert!(matches!(Needs::default().applies(Some(&groups), Sm(90)), Err(Unmet::Missing(_))));
    }
}
