//! Says from the build alone what to load on a GPU, and in which ways to run a case. It does no IO.

use gpu_core::{
    Error,
    case_needs::UnmetNeed,
    crate_groups::CrateGroups,
    image::{self, Code, Fit},
    machine::Gpu,
    smoke_protocol::ListedCase,
    vars,
    version::Version,
};

use super::report::{CaseOutcome, RunMode};
use crate::{
    child::load::ModuleToLoad,
    fit::PickedImage,
    test_build::{TestBuild, TestModule, TestProgram},
};

pub(super) const DISABLE_JIT: &str = "CUDA_DISABLE_PTX_JIT";
pub(super) const FORCE_JIT: &str = "CUDA_FORCE_PTX_JIT";

/// With both set, the driver ignores SASS and refuses PTX.
pub(super) const NO_CODE: [&str; 2] = [DISABLE_JIT, FORCE_JIT];

#[derive(Debug, PartialEq)]
pub(super) struct PlannedRun {
    /// `None` for a case that does not apply to the GPU.
    pub(super) mode: Option<RunMode>,
    pub(super) step: CaseStep,
}

#[derive(Debug, PartialEq)]
pub(super) enum CaseStep {
    /// Start the case, with this variable set to 1.
    Start { switch: Option<&'static str> },
    /// The outcome is known without starting it.
    Settled(CaseOutcome),
}

/// A run in which no kernel can run, and which the case must therefore fail.
pub(super) struct ControlRun {
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub(super) visible: String,
    pub(super) switches: &'static [&'static str],
    /// Completes "it passes".
    pub(super) condition: &'static str,
    /// The driver's errors which show that a case failed because of this condition.
    pub(super) refusals: &'static [&'static str],
}

pub(super) fn modules_to_load(
    picks: &[PickedImage<'_>],
    gpu: &Gpu,
) -> Result<Vec<ModuleToLoad>, Error> {
    let mut modules = Vec::new();
    for PickedImage { module, shipped } in picks {
        let images = module.images.iter().filter(|image| image.shipped == *shipped);
        let kernels = images.flat_map(|image| image.kernels.clone()).collect();
        modules.push(ModuleToLoad { file: module.file.clone(), output: module.output, kernels });
    }
    if modules.iter().all(|module| module.kernels.is_empty()) {
        return Err(Error::check(format!("the build has no kernel for {gpu}"))
            .hint("check the groups' archs, and the `#if`s around the kernels"));
    }
    Ok(modules)
}

/// Those that the case is taken to load: what its program holds, less other cases' groups.
pub(super) fn modules_of_case<'a>(
    build: &'a TestBuild,
    program: &TestProgram,
    case: &ListedCase,
    gpu: &Gpu,
) -> Vec<&'a TestModule> {
    let mut modules: Vec<_> =
        build.modules_for(gpu).filter(|module| program.holds(module)).collect();
    let is_own = |module: &&TestModule| module.group.is_none() || module.group == case.needs.group;
    if modules.iter().any(is_own) {
        modules.retain(is_own);
    }
    modules
}

/// The runs that between them use all the code that `modules` have for the GPU.
pub(super) fn runs_of_case(
    case: &ListedCase,
    groups: Option<&CrateGroups>,
    modules: &[&TestModule],
    gpu: &Gpu,
    driver: Option<Version>,
) -> Vec<PlannedRun> {
    if let Err(unmet) = case.needs.applies(groups, gpu.arch) {
        let outcome = match unmet {
            UnmetNeed::Skipped(reason) => CaseOutcome::Skipped { reason },
            UnmetNeed::Missing(why) | UnmetNeed::Invalid(why) => {
                CaseOutcome::Failed { error: Error::check(why) }
            }
        };
        return vec![PlannedRun { mode: None, step: CaseStep::Settled(outcome) }];
    }
    let fit = |module: &TestModule, code| {
        image::fit(module.shipped().filter(|shipped| shipped.image.code == code), gpu.arch, driver)
    };
    let has_sass = |module: &&TestModule| matches!(fit(module, Code::Sass), Fit::Runs(_));
    let ptx: Vec<_> = modules.iter().map(|module| fit(module, Code::Ptx)).collect();
    let can_force_jit = case.forced_jit && !ptx.contains(&Fit::Nothing);
    let start = |mode, switch| PlannedRun { mode: Some(mode), step: CaseStep::Start { switch } };

    let mut runs = Vec::new();
    if modules.iter().all(has_sass) {
        // A case that opts out may have another library compile PTX. The driver still prefers our SASS.
        runs.push(start(RunMode::Sass, case.forced_jit.then_some(DISABLE_JIT)));
    } else if modules.iter().any(has_sass) {
        runs.push(start(RunMode::Mixed, None));
    } else if !can_force_jit {
        runs.push(start(RunMode::Jit, None));
    }
    if can_force_jit {
        let newer_drivers = ptx.iter().filter_map(|fit| match fit {
            Fit::DriverTooOld(shipped) => Some(shipped.driver),
            _ => None,
        });
        let step = match newer_drivers.max() {
            Some(needs) => CaseStep::Settled(CaseOutcome::DriverTooOld { needs }),
            None => CaseStep::Start { switch: Some(FORCE_JIT) },
        };
        runs.push(PlannedRun { mode: Some(RunMode::Jit), step });
    }
    runs
}

/// One with the GPUs hidden, and one with no code if `blockable` selects a GPU where that works.
pub(super) fn controls(blockable: Option<String>) -> impl Iterator<Item = ControlRun> {
    let hidden = ControlRun {
        visible: String::new(),
        switches: &[vars::SMOKE_CONTROL],
        condition: "with no GPU",
        refusals: &["CUDA_ERROR_NO_DEVICE"],
    };
    let blocked = blockable.map(|visible| ControlRun {
        visible,
        switches: &[DISABLE_JIT, FORCE_JIT, vars::SMOKE_CONTROL],
        condition: "when no kernel can load",
        refusals: &["CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_JIT_COMPILATION_DISABLED"],
    });
    [hidden].into_iter().chain(blocked)
}

#[cfg(test)]
mod tests {
    use gpu_core::arch::Sm;

    use super::*;
    use crate::fixtures::{build, gpu, module, version};

    fn case() -> ListedCase {
        ListedCase { name: "case".into(), needs: Default::default(), forced_jit: true }
    }

    fn on_sm_86(case: &ListedCase, modules: &[&TestModule], driver: &str) -> Vec<PlannedRun> {
        runs_of_case(case, None, modules, &gpu(0, 86), Some(version(driver)))
    }

    fn start(mode: RunMode, switch: Option<&'static str>) -> PlannedRun {
        PlannedRun { mode: Some(mode), step: CaseStep::Start { switch } }
    }

    #[test]
    fn each_kind_of_code_that_suits_the_gpu_gets_a_run() {
        let (both, sass, ptx) =
            (module("a", &[80], &[80]), module("b", &[86], &[]), module("c", &[], &[80]));
        let sass_run = || start(RunMode::Sass, Some(DISABLE_JIT));
        let jit_run = || start(RunMode::Jit, Some(FORCE_JIT));
        assert_eq!(on_sm_86(&case(), &[&both], "12.9"), [sass_run(), jit_run()]);
        assert_eq!(on_sm_86(&case(), &[&sass], "12.9"), [sass_run()]);
        assert_eq!(on_sm_86(&case(), &[&ptx], "12.9"), [jit_run()]);
        assert_eq!(on_sm_86(&case(), &[&sass, &ptx], "12.9"), [start(RunMode::Mixed, None)]);
    }

    #[test]
    fn a_case_that_opts_out_of_forced_jit_leaves_the_choice_to_the_driver() {
        let case = ListedCase { forced_jit: false, ..case() };
        assert_eq!(
            on_sm_86(&case, &[&module("a", &[86], &[86])], "12.9"),
            [start(RunMode::Sass, None)]
        );
        assert_eq!(
            on_sm_86(&case, &[&module("a", &[], &[86])], "12.9"),
            [start(RunMode::Jit, None)]
        );
    }

    #[test]
    fn ptx_that_is_newer_than_the_driver_is_not_started() {
        let runs = on_sm_86(&case(), &[&module("a", &[86], &[86])], "12.2");
        assert_eq!(
            runs[1].step,
            CaseStep::Settled(CaseOutcome::DriverTooOld { needs: version("12.9") })
        );
    }

    #[test]
    fn a_case_for_a_newer_gpu_is_skipped_and_one_of_an_unknown_group_fails() {
        let mut case = case();
        case.needs.gate.min = Some(Sm(90));
        let step = |case: &ListedCase| on_sm_86(case, &[], "12.9").remove(0).step;
        assert!(matches!(step(&case), CaseStep::Settled(CaseOutcome::Skipped { .. })));
        case.needs.group = Some("absent".into());
        assert!(matches!(step(&case), CaseStep::Settled(CaseOutcome::Failed { .. })));
    }

    #[test]
    fn a_case_is_taken_to_load_other_groups_only_if_there_is_nothing_else() {
        let grouped = TestModule { group: Some("other".into()), ..module("grouped", &[86], &[]) };
        let names = |build: TestBuild| -> Vec<String> {
            let modules = modules_of_case(&build, &build.programs[0], &case(), &gpu(0, 86));
            modules.iter().map(|module| module.name.clone()).collect()
        };
        assert_eq!(names(build(vec![module("plain", &[86], &[]), grouped.clone()])), ["plain"]);
        assert_eq!(names(build(vec![grouped])), ["grouped"]);
    }
}
