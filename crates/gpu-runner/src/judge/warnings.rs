//! What a run that passes has left untested.

use std::collections::BTreeSet;

use gpu_bundle::{TestBuild, TestModule};
use gpu_core::gate::Gate;
use itertools::Itertools;

use crate::{Report, report::Status};

pub(crate) fn for_smoke(report: &Report, build: &TestBuild) -> impl Iterator<Item = String> {
    [untried_ptx(report), crates_without_case(report, build), untested_modules(report, build)]
        .into_iter()
        .flatten()
}

/// Another crate's case counts too, if it was seen to launch one of the kernels.
fn crates_without_case(report: &Report, build: &TestBuild) -> Option<String> {
    let covered = report.coverage.iter().flat_map(|coverage| &coverage.modules);
    let covered =
        covered.filter(|module| !module.launched.is_empty()).map(|module| &module.package);
    let tested: BTreeSet<_> =
        report.results.iter().map(|run| &run.package).chain(covered).collect();
    let packages: BTreeSet<_> = build.modules.iter().map(|module| &module.package).collect();
    let names = packages.difference(&tested).join(", ");
    (!names.is_empty()).then(|| format!("these kernel crates have no smoke case: {names}"))
}

fn untried_ptx(report: &Report) -> Option<String> {
    let newer_drivers = report.results.iter().filter_map(|run| match run.status {
        Status::DriverTooOld { needs } => Some(needs),
        _ => None,
    });
    let driver = newer_drivers.max()?.as_driver();
    Some(format!("the SASS ran, and the PTX was not tried: it needs driver {driver}"))
}

fn untested_modules(report: &Report, build: &TestBuild) -> Option<String> {
    let is_untested = |module: &&TestModule| {
        let was_loaded = report.gpus.iter().any(|gpu| module.gate.admits(gpu.arch));
        let is_held =
            build.programs.iter().any(|program| program.is_smoke() && program.holds(module));
        let has_case =
            module.gate == Gate::default() || report.passes().any(|run| run.group == module.group);
        was_loaded && !(is_held && has_case)
    };
    let names = build.modules.iter().filter(is_untested).map(TestModule::full_name).join(", ");
    (!names.is_empty()).then(|| format!("these modules load, and no case is for them: {names}"))
}

#[cfg(test)]
mod tests {
    use gpu_core::arch::Sm;

    use super::*;
    use crate::{
        fixtures::{SMOKE, build, gpu, module, report, result, version},
        report::TestResult,
    };

    fn warnings(result: TestResult, build: &TestBuild) -> Vec<String> {
        for_smoke(&Report { gpus: vec![gpu(0, 90)], ..report(SMOKE, [result]) }, build).collect()
    }

    #[test]
    fn a_module_needs_a_program_that_holds_it_and_if_it_is_gated_a_case_of_its_group() {
        let untested = ["these modules load, and no case is for them: demo/a"];
        let gated = |sm| {
            let mut module = TestModule { group: Some("new".into()), ..module("a", &[90], &[]) };
            module.gate.min = Some(Sm(sm));
            build(vec![module])
        };
        let in_group = TestResult { group: Some("new".into()), ..result(Status::PASSED) };
        assert_eq!(warnings(result(Status::PASSED), &gated(90)), untested);
        assert_eq!(warnings(in_group, &gated(90)), [""; 0]);
        assert_eq!(warnings(result(Status::PASSED), &gated(100)), [""; 0]);

        let mut plain = build(vec![module("a", &[90], &[])]);
        assert_eq!(warnings(result(Status::PASSED), &plain), [""; 0]);
        plain.programs[0].modules.clear();
        assert_eq!(warnings(result(Status::PASSED), &plain), untested);
    }

    #[test]
    fn a_crate_without_a_case_and_ptx_that_was_not_tried_are_warned_of() {
        let build = build(vec![TestModule { package: "other".into(), ..module("a", &[90], &[]) }]);
        let found = warnings(result(Status::DriverTooOld { needs: version("12.9") }), &build);
        assert!(found[0].starts_with("the SASS ran, and the PTX was not tried"));
        assert_eq!(found[1], "these kernel crates have no smoke case: other");
    }
}
