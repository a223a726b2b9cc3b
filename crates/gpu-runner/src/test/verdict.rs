//! Judges each test, and the run as a whole. It does no IO.

use gpu_core::{Error, count, ending::Ending};

use super::report::TestReport;
use crate::{process::EndedProcess, side_by_side::out_of_memory, watch::coverage::KernelCoverage};

/// Refuses a request that no run could meet.
pub(super) fn of_request(
    least_coverage: Option<u8>,
    coverage: &KernelCoverage,
) -> Result<(), Error> {
    if least_coverage.is_some() && coverage.built() == 0 {
        return Err(Error::input(
            "`--coverage` counts the kernels of kernel crates, and this build has none",
        )
        .hint("leave it out, or turn on the feature that builds the kernels"));
    }
    Ok(())
}

/// `None` if the test passed.
pub(super) fn of_test(ended: &EndedProcess) -> Option<Error> {
    let hint = match ended.ending {
        Ending::Exited(0) => return None,
        Ending::TimedOut => "look for a kernel that never ends, or raise `--timeout`",
        _ => "if it passes under `cargo test`, try `--no-watch`",
    };
    Some(Error::check(format!("it {ended}")).note(&ended.output).hint(hint))
}

/// Whether the test failed, and only for want of GPU memory.
pub(super) fn lacked_memory(ended: &EndedProcess) -> bool {
    let has_failed = !matches!(ended.ending, Ending::Exited(0) | Ending::TimedOut);
    has_failed && out_of_memory::ended_test(&ended.output)
}

pub(super) fn of_suite(report: &TestReport, least_coverage: Option<u8>) -> Result<(), Error> {
    let failures: Vec<_> = report
        .tests
        .iter()
        .filter_map(|test| Some(format!("{}: {}", test.label(), test.error.as_ref()?.message)))
        .collect();
    if !failures.is_empty() {
        return Err(Error::check(format!("{} failed", count(failures.len(), "test")))
            .notes(failures)
            .hint("each failure is shown in full above the table"));
    }
    if report.tests.is_empty() {
        return Err(Error::check("no test was selected")
            .hint("check the filter and the features; `-- --include-ignored` adds ignored tests"));
    }
    if report.watched && !report.tests.iter().any(|test| test.has_launched) {
        return Err(Error::check("every test passed, and none launched a kernel").hint(
            "turn on the feature that has the GPU tests, and look for a fallback to the CPU",
        ));
    }
    match report.coverage.as_ref().and_then(KernelCoverage::percent).zip(least_coverage) {
        Some((percent, least)) if percent < least.into() => Err(Error::check(format!(
            "the tests launched {percent}% of the kernels, and {least}% are required"
        ))
        .hint("add tests for those that were never launched")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::ended, test::report::TestRun};

    fn message(watched: bool, tests: Vec<TestRun>) -> Option<String> {
        let report = TestReport { tests, watched, ..TestReport::default() };
        of_suite(&report, None).err().map(|error| error.message)
    }

    #[test]
    fn a_run_needs_a_launch_and_no_failure() {
        let launching = || TestRun { has_launched: true, ..TestRun::default() };
        let failed =
            TestRun { error: of_test(&ended(Ending::Signaled(6), "")), ..TestRun::default() };
        assert_eq!(message(true, vec![TestRun::default(), launching()]), None);
        assert_eq!(message(true, vec![failed, launching()]).unwrap(), "1 test failed");
        assert!(message(true, vec![TestRun::default()]).unwrap().contains("none launched"));
        assert_eq!(message(false, vec![TestRun::default()]), None);
        assert_eq!(message(false, Vec::new()).unwrap(), "no test was selected");
    }

    #[test]
    fn neither_a_pass_nor_a_hang_is_put_down_to_memory() {
        let endings = [Ending::Exited(101), Ending::Exited(0), Ending::TimedOut];
        let lacked = endings.map(|ending| lacked_memory(&ended(ending, "Error: out of memory")));
        assert_eq!(lacked, [true, false, false]);
    }

    #[test]
    fn coverage_of_no_kernel_is_refused() {
        assert!(of_request(Some(0), &KernelCoverage::default()).is_err());
        assert!(of_request(None, &KernelCoverage::default()).is_ok());
    }
}
