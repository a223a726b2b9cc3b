//! Decides whether a case runs, is ignored or fails without running. It does no IO.

use gpu_core::{
    arch::Sm,
    case_needs::{CaseNeeds, UnmetNeed},
    crate_groups::CrateGroups,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CaseDecision {
    Run,
    Ignore(String),
    Fail(String),
}

/// All that a decision depends on besides the case.
pub(crate) struct CaseConditions {
    pub(crate) groups: Option<CrateGroups>,
    /// The arch of device 0, or why there is none.
    pub(crate) gpu: Result<Sm, String>,
    /// Whether the lack of a GPU or of kernels is a failure.
    pub(crate) required: bool,
}

impl CaseConditions {
    pub(crate) fn decide(&self, needs: &CaseNeeds) -> CaseDecision {
        let groups = self.groups.as_ref();
        let met = match &self.gpu {
            Ok(gpu) => needs.applies(groups, *gpu),
            Err(why) => needs.check_build(groups).and(Err(UnmetNeed::Missing(why.clone()))),
        };
        match met {
            Ok(()) => CaseDecision::Run,
            Err(UnmetNeed::Invalid(why)) => CaseDecision::Fail(why),
            Err(UnmetNeed::Missing(why)) if self.required => CaseDecision::Fail(why),
            Err(UnmetNeed::Missing(why) | UnmetNeed::Skipped(why)) => CaseDecision::Ignore(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CaseDecision::*, *};

    const BUILT: &str = "kernels;hopper:built::90:";

    /// The decision under plain cargo, and then with kernels required.
    fn decisions(groups: &str, gpu: Option<u32>, group: &str) -> [CaseDecision; 2] {
        let needs = CaseNeeds { group: Some(group.to_owned()), ..CaseNeeds::default() };
        [false, true].map(|required| {
            let gpu = gpu.map(Sm).ok_or("no GPU".to_owned());
            CaseConditions { groups: Some(groups.parse().unwrap()), gpu, required }.decide(&needs)
        })
    }

    #[test]
    fn a_case_with_its_gpu_and_kernels_runs() {
        assert_eq!(decisions(BUILT, Some(90), "hopper"), [Run, Run]);
    }

    #[test]
    fn no_gpu_is_ignored_unless_required() {
        assert_eq!(
            decisions(BUILT, None, "hopper"),
            [Ignore("no GPU".into()), Fail("no GPU".into())]
        );
    }

    #[test]
    fn no_kernels_is_ignored_unless_required() {
        assert!(matches!(
            decisions("no-kernels:no nvcc", Some(90), "hopper"),
            [Ignore(_), Fail(_)]
        ));
    }

    #[test]
    fn a_group_that_the_targets_left_out_is_ignored_unless_required() {
        let groups = "kernels;hopper:no-target::90:";
        assert!(matches!(decisions(groups, Some(90), "hopper"), [Ignore(_), Fail(_)]));
    }

    #[test]
    fn a_case_for_other_gpus_is_ignored_even_when_required() {
        assert!(matches!(decisions(BUILT, Some(86), "hopper"), [Ignore(_), Ignore(_)]));
    }

    #[test]
    fn an_unknown_group_fails_even_without_a_gpu() {
        assert!(matches!(decisions(BUILT, None, "hoper"), [Fail(_), Fail(_)]));
    }
}
