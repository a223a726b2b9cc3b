//! Whether a smoke case applies to a GPU and a build.

use serde::{Deserialize, Serialize};

use crate::{
    arch::Sm,
    crate_groups::{CrateGroup, CrateGroups, GroupState},
    did_you_mean,
    gate::Gate,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaseNeeds {
    pub group: Option<String>,
    /// The case's own limits, which apply as well as those of its group.
    pub gate: Gate,
}

/// Why a case does not run on a GPU. Each reason calls the case "it".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UnmetNeed {
    /// It is not meant for this GPU or these cargo features. Never a failure.
    Skipped(String),
    /// It is meant to run, and what it needs is absent. A failure where kernels are required.
    Missing(String),
    /// It names a group that the crate does not have. Always a failure.
    Invalid(String),
}

impl CaseNeeds {
    /// Whether the case applies to a GPU of this arch, or why not.
    pub fn applies(&self, groups: Option<&CrateGroups>, gpu: Sm) -> Result<(), UnmetNeed> {
        let group = self.group_in(groups)?;
        let mut gates = [&self.gate].into_iter().chain(group.map(|group| &group.gate));
        if let Some(gate) = gates.find(|gate| !gate.admits(gpu)) {
            return Err(UnmetNeed::Skipped(format!("it needs {gate}, and the GPU is {gpu}")));
        }
        let (Some(name), Some(group)) = (&self.group, group) else { return Ok(()) };
        match group.state {
            GroupState::Built => Ok(()),
            GroupState::FeatureOff => Err(UnmetNeed::Skipped(format!(
                "its group `{name}` needs a cargo feature that is off"
            ))),
            GroupState::NoTarget => Err(UnmetNeed::Missing(format!(
                "its group `{name}` is meant for this {gpu} GPU, and no target of the build suited \
                 the group; add {} to the targets",
                gpu.0
            ))),
        }
    }

    /// The part of [`Self::applies`] that is the same for every GPU.
    pub fn check_build(&self, groups: Option<&CrateGroups>) -> Result<(), UnmetNeed> {
        self.group_in(groups).map(drop)
    }

    fn group_in<'a>(
        &self,
        groups: Option<&'a CrateGroups>,
    ) -> Result<Option<&'a CrateGroup>, UnmetNeed> {
        let known = match groups {
            Some(CrateGroups::NoKernels(why)) => {
                return Err(UnmetNeed::Missing(format!(
                    "the crate was built without kernels: {why}"
                )));
            }
            Some(CrateGroups::Kernels(known)) if !known.is_empty() => Some(known),
            _ => None,
        };
        let Some(name) = &self.group else { return Ok(None) };
        if let Some(group) = known.and_then(|known| known.get(name)) {
            return Ok(Some(group));
        }
        let hint = match known {
            Some(known) => did_you_mean(name, known.keys().map(String::as_str)),
            None => "groups come from `[package.metadata.gpu.groups]` and gpu-build".to_owned(),
        };
        Err(UnmetNeed::Invalid(format!(
            "it needs the group `{name}`, which the crate lacks; {hint}"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "kernels;ampere:built::sm_80:sm_89;flash:feature-off:sm_90a,sm_100f::;\
                        hopper:no-target::sm_90:";

    fn applies(group: &str, gpu: u32) -> Result<(), UnmetNeed> {
        let needs = CaseNeeds { group: Some(group.to_owned()), ..CaseNeeds::default() };
        needs.applies(Some(&LINE.parse().unwrap()), Sm(gpu))
    }

    fn range(min: u32, max: Option<u32>) -> Gate {
        Gate { only: Vec::new(), min: Some(Sm(min)), max: max.map(Sm) }
    }

    #[test]
    fn a_built_group_applies_where_its_gate_admits() {
        assert_eq!(applies("ampere", 86), Ok(()));
        let why = "it needs sm_80 to sm_89, and the GPU is sm_90";
        assert_eq!(applies("ampere", 90), Err(UnmetNeed::Skipped(why.into())));
    }

    #[test]
    fn a_group_that_the_targets_left_out_is_missing_only_on_a_gpu_that_it_is_for() {
        assert!(matches!(applies("hopper", 90), Err(UnmetNeed::Missing(_))));
        assert!(matches!(applies("hopper", 86), Err(UnmetNeed::Skipped(_))));
    }

    #[test]
    fn a_group_whose_feature_is_off_is_skipped() {
        assert!(
            matches!(applies("flash", 90), Err(UnmetNeed::Skipped(why)) if why.contains("feature"))
        );
    }

    #[test]
    fn an_unknown_group_is_invalid_even_on_a_gpu_that_the_case_is_not_for() {
        let needs = CaseNeeds { group: Some("hoper".into()), gate: range(90, None) };
        let why = "it needs the group `hoper`, which the crate lacks; did you mean `hopper`?";
        assert_eq!(
            needs.applies(LINE.parse().ok().as_ref(), Sm(75)),
            Err(UnmetNeed::Invalid(why.into()))
        );
        assert!(matches!(needs.applies(None, Sm(90)), Err(UnmetNeed::Invalid(_))));
    }

    #[test]
    fn a_crate_without_gpu_build_runs_its_cases_by_their_own_limits() {
        let needs = CaseNeeds { group: None, gate: range(80, None) };
        assert_eq!(needs.applies(None, Sm(80)), Ok(()));
        assert!(matches!(needs.applies(None, Sm(75)), Err(UnmetNeed::Skipped(_))));
    }

    #[test]
    fn every_case_of_a_crate_without_kernels_is_missing() {
        let groups = CrateGroups::NoKernels("no toolkit".into());
        assert!(matches!(
            CaseNeeds::default().applies(Some(&groups), Sm(90)),
            Err(UnmetNeed::Missing(_))
        ));
    }
}
