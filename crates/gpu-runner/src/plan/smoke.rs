//! The plan of `smoke`: the ways in which each case runs, and its controls.

use gpu_bundle::{TestBuild, TestModule, TestProgram};
use gpu_core::{
    Error,
    case_needs::UnmetNeed,
    crate_groups::CrateGroups,
    image::{self, Code, Fit},
    machine::{Driver, Gpu},
    smoke_protocol::{CaseListing, ListedCase},
    vars,
    version::Version,
};

use super::{Batch, Mode, PlannedTest, Step, TestKind, Unit};
use crate::report::{CodeKind, Status};

pub(crate) const DISABLE_JIT: &str = "CUDA_DISABLE_PTX_JIT";
pub(crate) const FORCE_JIT: &str = "CUDA_FORCE_PTX_JIT";

/// With both set, the driver ignores SASS and refuses PTX.
pub(crate) const NO_CODE: [&str; 2] = [DISABLE_JIT, FORCE_JIT];

/// A run in which no kernel can run, and which the case must therefore fail.
pub(crate) struct Control<'a> {
    pub(crate) unit: Unit<'a>,
    /// Completes "it passes".
    pub(crate) condition: &'static str,
    /// The driver's errors which show that a case failed because of this condition.
    pub(crate) refusals: &'static [&'static str],
}

pub(crate) fn batch<'a>(
    build: &'a TestBuild,
    driver: &'a Driver,
    program: &'a TestProgram,
    listing: &CaseListing,
) -> Batch<'a> {
    let planned = |case: &ListedCase| {
        let steps = driver.gpus.iter().flat_map(|gpu| {
            let modules = loaded_modules(build, program, case.needs.group.as_deref(), gpu);
            steps(case, listing.groups.as_ref(), &modules, gpu, driver.cuda)
        });
        PlannedTest {
            program,
            name: case.name.clone(),
            kind: TestKind::SmokeCase { group: case.needs.group.clone() },
            arguments: ["--exact", "--", &case.name].map(String::from).into(),
            steps: steps.collect(),
        }
    };
    Batch { tests: listing.cases.iter().map(planned).collect(), ..Batch::default() }
}

/// Those that a case is taken to load: what its program holds, less other cases' groups.
pub(crate) fn loaded_modules<'a>(
    build: &'a TestBuild,
    program: &TestProgram,
    group: Option<&str>,
    gpu: &Gpu,
) -> Vec<&'a TestModule> {
    let mut modules = Vec::from_iter(build.modules_for(gpu).filter(|module| program.holds(module)));
    let is_own = |module: &&TestModule| module.group.is_none() || module.group.as_deref() == group;
    if modules.iter().any(is_own) {
        modules.retain(is_own);
    }
    modules
}

/// The runs that between them use all the code that `modules` have for the GPU.
fn steps<'a>(
    case: &ListedCase,
    groups: Option<&CrateGroups>,
    modules: &[&TestModule],
    gpu: &'a Gpu,
    driver: Option<Version>,
) -> Vec<Step<'a>> {
    if let Err(unmet) = case.needs.applies(groups, gpu.arch) {
        let status = match unmet {
            UnmetNeed::Skipped(reason) => Status::Skipped { reason },
            UnmetNeed::Missing(why) | UnmetNeed::Invalid(why) => Error::check(why).into(),
        };
        return vec![Step::Settled { gpu, code: None, status }];
    }
    let fit = |module: &TestModule, code| {
        image::fit(module.shipped().filter(|shipped| shipped.image.code == code), gpu.arch, driver)
    };
    let has_sass = |module: &&TestModule| matches!(fit(module, Code::Sass), Fit::Runs(_));
    let ptx: Vec<_> = modules.iter().map(|module| fit(module, Code::Ptx)).collect();
    let can_force_jit = case.forced_jit && !ptx.contains(&Fit::Nothing);
    let run = |code, switches| {
        Step::Run(Unit { code: Some(code), switches, ..Unit::new(gpu, Mode::Plain) })
    };

    let mut steps = Vec::new();
    if modules.iter().all(has_sass) {
        // A case that opts out may have another library compile PTX. The driver still prefers our SASS.
        steps.push(run(CodeKind::Sass, if case.forced_jit { &[DISABLE_JIT] } else { &[] }));
    } else if modules.iter().any(has_sass) {
        steps.push(run(CodeKind::Mixed, &[]));
    } else if !can_force_jit {
        steps.push(run(CodeKind::Jit, &[]));
    }
    if can_force_jit {
        let newer_drivers = ptx.iter().filter_map(|fit| match fit {
            Fit::DriverTooOld(shipped) => Some(shipped.driver),
            _ => None,
        });
        steps.push(match newer_drivers.max() {
            Some(needs) => Step::Settled {
                gpu,
                code: Some(CodeKind::Jit),
                status: Status::DriverTooOld { needs },
            },
            None => run(CodeKind::Jit, &[FORCE_JIT]),
        });
    }
    steps
}

/// A run as a control has it, with nothing in the way of its kernels.
pub(crate) fn unhindered_control(gpu: &Gpu) -> Unit<'_> {
    Unit { switches: &[vars::SMOKE_CONTROL], ..Unit::new(gpu, Mode::Plain) }
}

/// One with the GPUs hidden, and one with no code if [`NO_CODE`] works on this GPU.
pub(crate) fn controls(gpu: &Gpu, can_block_code: bool) -> impl Iterator<Item = Control<'_>> {
    let unit = unhindered_control(gpu);
    let hidden = Control {
        unit: Unit { hides_gpus: true, ..unit },
        condition: "with no GPU",
        refusals: &["CUDA_ERROR_NO_DEVICE"],
    };
    let blocked = Control {
        unit: Unit { switches: &[DISABLE_JIT, FORCE_JIT, vars::SMOKE_CONTROL], ..unit },
        condition: "when no kernel can load",
        refusals: &["CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_JIT_COMPILATION_DISABLED"],
    };
    [hidden].into_iter().chain(can_block_code.then_some(blocked))
}

#[cfg(test)]
mod tests {
    use gpu_core::arch::Sm;

    use super::*;
    use crate::fixtures::{build, gpu, module, version};

    const SASS: &str = r#"SASS ["CUDA_DISABLE_PTX_JIT"]"#;
    const JIT: &str = r#"JIT ["CUDA_FORCE_PTX_JIT"]"#;

    fn case() -> ListedCase {
        ListedCase { name: "case".into(), needs: Default::default(), forced_jit: true }
    }

    fn on_sm_86(case: &ListedCase, modules: &[&TestModule], driver: &str) -> Vec<String> {
        let describe = |step: &Step<'_>| match step {
            Step::Run(unit) => format!("{} {:?}", unit.code.unwrap(), unit.switches),
            Step::Settled { status, .. } => format!("{status:?}"),
        };
        steps(case, None, modules, &gpu(0, 86), Some(version(driver)))
            .iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn each_kind_of_code_that_suits_the_gpu_gets_a_run() {
        let (both, sass, ptx) =
            (module("a", &[80], &[80]), module("b", &[86], &[]), module("c", &[], &[80]));
        assert_eq!(on_sm_86(&case(), &[&both], "12.9"), [SASS, JIT]);
        assert_eq!(on_sm_86(&case(), &[&sass], "12.9"), [SASS]);
        assert_eq!(on_sm_86(&case(), &[&ptx], "12.9"), [JIT]);
        assert_eq!(on_sm_86(&case(), &[&sass, &ptx], "12.9"), ["SASS+JIT []"]);
    }

    #[test]
    fn a_case_that_opts_out_of_forced_jit_leaves_the_choice_to_the_driver() {
        let case = ListedCase { forced_jit: false, ..case() };
        assert_eq!(on_sm_86(&case, &[&module("a", &[86], &[86])], "12.9"), ["SASS []"]);
        assert_eq!(on_sm_86(&case, &[&module("a", &[], &[86])], "12.9"), ["JIT []"]);
    }

    #[test]
    fn ptx_that_is_newer_than_the_driver_is_not_started() {
        let too_old = format!("{:?}", Status::DriverTooOld { needs: version("12.9") });
        assert_eq!(on_sm_86(&case(), &[&module("a", &[86], &[86])], "12.2"), [SASS, &too_old]);
    }

    #[test]
    fn a_case_for_a_newer_gpu_is_skipped_and_one_of_an_unknown_group_fails() {
        let mut case = case();
        case.needs.gate.min = Some(Sm(90));
        assert!(on_sm_86(&case, &[], "12.9")[0].starts_with("Skipped"));
        case.needs.group = Some("absent".into());
        assert!(on_sm_86(&case, &[], "12.9")[0].starts_with("Failed"));
    }

    #[test]
    fn a_case_is_taken_to_load_other_groups_only_if_there_is_nothing_else() {
        let grouped = TestModule { group: Some("other".into()), ..module("grouped", &[86], &[]) };
        let names = |build: TestBuild| -> Vec<String> {
            let modules = loaded_modules(&build, &build.programs[0], None, &gpu(0, 86));
            modules.iter().map(|module| module.name.clone()).collect()
        };
        assert_eq!(names(build(vec![module("plain", &[86], &[]), grouped.clone()])), ["plain"]);
        assert_eq!(names(build(vec![grouped])), ["grouped"]);
    }
}
