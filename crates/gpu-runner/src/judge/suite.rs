//! The verdict on a whole run.

use gpu_core::{Error, ErrorKind, count};
use gpu_sanitizer::{SanitizerTool, SanitizerVerdict};

use crate::{Report, RunRequest, Suite, watch::coverage::KernelCoverage};

/// Refuses a request that no run could meet.
pub(crate) fn check_request(suite: &Suite, kernels: &KernelCoverage) -> Result<(), Error> {
    if matches!(suite, Suite::Test { coverage: Some(_), .. }) && kernels.built() == 0 {
        let message = "`--coverage` counts the project's kernels, and this build has none";
        return Err(Error::input(message)
            .hint("leave it out, or turn on the feature that builds the kernels"));
    }
    Ok(())
}

/// Refuses `--launches` without a command, and a command of which nothing could be asked.
pub(crate) fn check_command(
    request: &RunRequest,
    has_command: bool,
    kernels: &KernelCoverage,
) -> Result<(), Error> {
    if !has_command && !request.launches.is_empty() {
        return Err(Error::input("`--launches` is for a test command, and this run has none")
            .hint("pass `--command`, or write a [test] table"));
    }
    if has_command
        && request.watches_launches
        && request.launches.is_empty()
        && kernels.built() == 0
    {
        return Err(Error::input("the project has no kernel crate and no artifact, so it is not known what the command should launch")
            .hint("name the kernels with `--launches GLOB`, or write a [build] table"));
    }
    Ok(())
}

/// A run passes only if nothing failed, and something was really checked.
pub fn check_report(report: &Report) -> Result<(), Error> {
    check_failures(report)?;
    match &report.suite {
        Suite::Smoke { load_only: true, .. } if !report.loads.is_empty() => Ok(()),
        Suite::Smoke { .. } => check_each_gpu(report),
        _ if report.results.is_empty() => Err(Error::check("no test was selected")
            .hint("check the filter and the features; `-- --include-ignored` adds ignored tests")),
        Suite::Test { coverage, .. } => check_launches(report, *coverage),
        Suite::Sanitize { tools } => tools.iter().try_for_each(|tool| check_tool(report, *tool)),
    }
}

fn check_failures(report: &Report) -> Result<(), Error> {
    let failures = Vec::from_iter(report.failures());
    if failures.is_empty() {
        return Ok(());
    }
    // CI may retry a fault of the machine's, so one of the code's must not hide behind it.
    let is_machine = failures.iter().all(|(_, error)| error.kind == ErrorKind::Machine);
    let kind = if is_machine { ErrorKind::Machine } else { ErrorKind::Check };
    let noun = match report.suite {
        Suite::Smoke { .. } => "smoke run",
        Suite::Test { .. } => "test",
        Suite::Sanitize { .. } => "test run",
    };
    let lines = failures.iter().map(|(result, error)| {
        format!("{}: {}", report.label(result), error.message.lines().next().unwrap_or_default())
    });
    Err(Error::new(kind, format!("{} failed", count(failures.len(), noun)))
        .notes(lines)
        .hint("each failure is shown in full above the table"))
}

fn check_each_gpu(report: &Report) -> Result<(), Error> {
    if report.results.is_empty() {
        return Err(Error::check("there is no smoke case to run")
            .hint("add tests/smoke.rs with gpu-smoke, or ask for less with `--load-only`"));
    }
    match report.gpus.iter().find(|gpu| !report.passes().any(|run| run.gpu == Some(gpu.index))) {
        Some(gpu) => Err(Error::check(format!("every case was skipped on {gpu}"))
            .hint("add a case for this GPU, or hide it with CUDA_VISIBLE_DEVICES")),
        None => Ok(()),
    }
}

fn check_launches(report: &Report, least_coverage: Option<u8>) -> Result<(), Error> {
    if report.is_watched && !report.results.iter().any(|result| result.has_launched) {
        return Err(Error::check("every test passed, and none launched a kernel").hint(
            "turn on the feature that has the GPU tests, and look for a fallback to the CPU",
        ));
    }
    match report.coverage.as_ref().and_then(KernelCoverage::percent).zip(least_coverage) {
        Some((percent, least)) if percent < least.into() => {
            let message =
                format!("the tests launched {percent}% of the kernels, and {least}% are required");
            Err(Error::check(message).hint("add tests for those that were never launched"))
        }
        _ => Ok(()),
    }
}

fn check_tool(report: &Report, tool: SanitizerTool) -> Result<(), Error> {
    let gave = |verdict| report.outcomes().any(|it| it.tool == tool && it.verdict == verdict);
    let message = if gave(SanitizerVerdict::Clean) {
        return Ok(());
    } else if gave(SanitizerVerdict::NoLaunch) {
        format!("no test launched a kernel, so {tool} checked none")
    } else {
        format!("no test used CUDA, so {tool} checked nothing")
    };
    Err(Error::check(message)
        .hint("select tests that launch kernels, and the features that enable them"))
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind::{Check, Machine};
    use gpu_sanitizer::{SanitizerTool::*, SanitizerVerdict::*};

    use super::*;
    use crate::{
        fixtures::{SMOKE, TEST, gpu, report, result, sanitized},
        report::{GpuLoad, Status, TestResult},
    };

    fn message(report: &Report) -> String {
        check_report(report).err().map(|error| error.message).unwrap_or_default()
    }

    fn launching() -> TestResult {
        TestResult { has_launched: true, ..result(Status::PASSED) }
    }

    #[test]
    fn a_fault_of_the_code_does_not_hide_behind_one_of_the_machine() {
        let kind = |kinds: &[ErrorKind]| {
            let failures = kinds.iter().map(|kind| result(Error::new(*kind, "").into()));
            check_report(&report(TEST, failures.chain([launching()]))).unwrap_err().kind
        };
        assert_eq!([kind(&[Machine]), kind(&[Machine, Check])], [Machine, Check]);
    }

    #[test]
    fn test_needs_a_launch_unless_launches_are_not_watched() {
        let idle = || result(Status::PASSED);
        assert_eq!(message(&report(TEST, [idle(), launching()])), "");
        assert_eq!(
            message(&report(TEST, [idle()])),
            "every test passed, and none launched a kernel"
        );
        assert_eq!(message(&Report { is_watched: false, ..report(TEST, [idle()]) }), "");
        assert_eq!(
            message(&Report { is_watched: false, ..report(TEST, []) }),
            "no test was selected"
        );
    }

    #[test]
    fn coverage_has_to_reach_what_is_asked_and_needs_a_kernel() {
        let suite = |percent| Suite::Test { coverage: Some(percent), knock_out: false };
        let kernels = KernelCoverage::with_kernels(&["a"], &["b"]);
        let passes = |percent| {
            let coverage = Some(kernels.clone());
            check_report(&Report { coverage, ..report(suite(percent), [launching()]) }).is_ok()
        };
        assert_eq!([passes(49), passes(50), passes(51)], [true, true, false]);
        assert!(check_request(&suite(0), &kernels).is_ok());
        assert!(check_request(&suite(0), &KernelCoverage::default()).is_err());
        assert!(check_request(&TEST, &KernelCoverage::default()).is_ok());
    }

    #[test]
    fn smoke_needs_a_pass_on_every_gpu() {
        let on_two_gpus = |status| {
            let second = TestResult { gpu: Some(1), ..result(status) };
            let gpus = vec![gpu(0, 90), gpu(1, 90)];
            message(&Report { gpus, ..report(SMOKE, [result(Status::PASSED), second]) })
        };
        assert_eq!(on_two_gpus(Status::PASSED), "");
        let skipped = Status::Skipped { reason: String::new() };
        assert_eq!(on_two_gpus(skipped), "every case was skipped on GPU 1 (card, sm_90)");
        assert_eq!(message(&report(SMOKE, [])), "there is no smoke case to run");
    }

    #[test]
    fn load_only_needs_a_load() {
        let mut report = report(Suite::Smoke { load_only: true, mpi: false }, []);
        assert!(check_report(&report).is_err());
        report.loads.push(GpuLoad { gpu: 0, modules: 1, kernels: 1, seconds: 0.0 });
        assert_eq!(message(&report), "");
    }

    #[test]
    fn sanitize_needs_a_clean_test_under_each_tool() {
        let under_memcheck = |tools: &[SanitizerTool], verdicts: &[SanitizerVerdict]| {
            let checked =
                |verdict: &_| TestResult { sanitized: Some(sanitized(*verdict)), ..launching() };
            message(&report(
                Suite::Sanitize { tools: tools.to_vec() },
                verdicts.iter().map(checked),
            ))
        };
        assert_eq!(under_memcheck(&[Memcheck], &[NoCuda, NoLaunch, Clean]), "");
        for (tools, verdicts, expected) in [
            (&[Memcheck][..], &[NoCuda][..], "no test used CUDA, so memcheck checked nothing"),
            (
                &[Memcheck],
                &[NoCuda, NoLaunch],
                "no test launched a kernel, so memcheck checked none",
            ),
            (&[Memcheck, Racecheck], &[Clean], "no test used CUDA, so racecheck checked nothing"),
        ] {
            assert_eq!(under_memcheck(tools, verdicts), expected);
        }
    }
}
