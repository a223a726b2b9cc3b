//! The verdict on one run of a test, in any suite.

use gpu_core::{Error, ending::Ending, smoke_protocol::HarnessOutcome};
use gpu_process::EndedProcess;
use gpu_sanitizer::SanitizerVerdict;

use super::{faults, libtest_summary::Summary};
use crate::{
    execute::Execution,
    plan::{PlannedTest, TestKind},
    watch::coverage::KernelCoverage,
};

pub(crate) struct Judge<'a> {
    /// The project's own kernels.
    pub(crate) kernels: &'a KernelCoverage,
    pub(crate) expect_faults: &'a [String],
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// A smoke case has compared this many values.
    Passed {
        values: u64,
    },
    /// It passed, and gave the sanitizer nothing to check, for this reason.
    Idle(&'static str),
    /// Its program ran nothing, and ignored this many tests.
    Ignored(usize),
    /// Its program exited with 0, and does not say that this test ran.
    Unconfirmed(Error),
    Failed(Error),
}

impl Judge<'_> {
    /// The first of these that has an objection decides: the sanitizer, the watcher, the program.
    pub(crate) fn judge(&self, test: &PlannedTest<'_>, execution: &Execution) -> Verdict {
        let Execution { process, case, sanitized, .. } = execution;
        let outcome = sanitized.as_ref().map(|sanitized| &sanitized.outcome);
        // A plain failure may be explained by what the watcher saw.
        let objection = outcome.filter(|it| it.verdict != SanitizerVerdict::Failed);
        if let Some(error) = objection.and_then(|outcome| outcome.error()) {
            return Verdict::Failed(
                error.notes((!process.has_succeeded()).then(|| process.excerpt())),
            );
        }
        if let Some(error) = self.fault(test, execution) {
            return Verdict::Failed(error.note(process.excerpt()));
        }
        let verdict = match test.kind {
            TestKind::SmokeCase { .. } => smoke_case(case.as_ref(), process),
            _ if !process.has_succeeded() => Verdict::Failed(unfinished(process)),
            _ => cargo_test(&test.kind, process),
        };
        match (verdict, outcome.map(|outcome| outcome.verdict)) {
            (Verdict::Passed { .. }, Some(SanitizerVerdict::NoCuda)) => {
                Verdict::Idle("it made no CUDA call")
            }
            (Verdict::Passed { .. }, Some(SanitizerVerdict::NoLaunch)) => {
                Verdict::Idle("it launched no kernel")
            }
            (verdict, _) => verdict,
        }
    }

    /// A test that hangs after a refusal is still reported as hanging.
    fn fault(&self, test: &PlannedTest<'_>, execution: &Execution) -> Option<Error> {
        let is_own_main = matches!(test.kind, TestKind::AllListed | TestKind::WholeProgram)
            && !test.program.is_doctests();
        let name = if is_own_main { &test.program.target } else { &test.name };
        if execution.process.ending == Ending::TimedOut
            || faults::are_expected(self.expect_faults, name)
        {
            return None;
        }
        let launches = execution.launches.as_ref()?;
        let find = |launches| faults::find(launches, self.kernels);
        // Each doctest has a process of its own, and one's launch does not excuse another's refusal.
        let error = match test.program.is_doctests() {
            true => launches.by_process.values().find_map(find),
            false => find(launches),
        };
        Some(faults::suggest_expecting(error?, name))
    }
}

/// Whether the program itself reported a pass, whatever the watcher saw.
pub(crate) fn has_reported_a_pass(test: &PlannedTest<'_>, execution: &Execution) -> bool {
    if test.is_smoke_case() {
        return matches!(execution.case, Some(HarnessOutcome::Passed { .. }));
    }
    execution.process.has_succeeded()
}

/// A case passes only if it said so, compared a value, and then exited with 0.
fn smoke_case(said: Option<&HarnessOutcome>, process: &EndedProcess) -> Verdict {
    match said {
        Some(HarnessOutcome::Failed { message, .. }) => Verdict::Failed(Error::check(message)),
        Some(&HarnessOutcome::Passed { values, .. }) if process.has_succeeded() => match values {
            0 => Verdict::Failed(
                Error::check("it compared no value").hint("compare its results through `Check`"),
            ),
            _ => Verdict::Passed { values },
        },
        _ => Verdict::Failed(unfinished(process)),
    }
}

/// For a program that exited with 0. One test has run only if the summary counts exactly one.
fn cargo_test(kind: &TestKind, process: &EndedProcess) -> Verdict {
    let summaries = Summary::parse_all(&process.output);
    // A test may start other tests, whose summaries come before its own.
    match (kind, summaries.last().copied()) {
        (_, Some(Summary { failed: 1.., .. })) => Verdict::Failed(
            Error::check("its program reported a failure, and exited with status 0")
                .note(process.excerpt())
                .hint("have `main` exit with the harness's status"),
        ),
        (TestKind::Single, Some(Summary { passed: 1, ignored: 0, .. })) => {
            Verdict::Passed { values: 0 }
        }
        (TestKind::Single, Some(Summary { passed: 0, ignored: 1, .. })) => Verdict::Ignored(1),
        (TestKind::Single, _) => Verdict::Unconfirmed(unconfirmed(process)),
        (TestKind::AllListed, _) if Summary::is_missing(&process.output) => {
            Verdict::Failed(unconfirmed(process))
        }
        (_, Some(Summary { ignored, .. })) if summaries.iter().all(|it| it.passed == 0) => {
            Verdict::Ignored(ignored)
        }
        _ => Verdict::Passed { values: 0 },
    }
}

fn unconfirmed(process: &EndedProcess) -> Error {
    Error::check("its program exited with status 0, and did not report that it passed")
        .note(process.excerpt())
        .hint("look for a call of `exit`, or a target runner that hides the output")
}

pub(super) fn unfinished(process: &EndedProcess) -> Error {
    let hint = match process.ending {
        Ending::TimedOut => "look for a kernel that never ends, or raise `--timeout`",
        _ => "run it alone with `cargo test`; if it passes there, try `--no-watch`",
    };
    Error::check(format!("it {process}")).note(process.excerpt()).hint(hint)
}

#[cfg(test)]
mod tests {
    use gpu_watch::{DriverError, Launches};

    use super::{TestKind::*, *};
    use crate::fixtures::{build, compared, execution, planned, sanitized};

    const PASSED: &str = "test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured";
    const CASE: TestKind = SmokeCase { group: None };

    /// In short, for a test named `a` in a program named `smoke`.
    fn verdict(kind: TestKind, execution: &Execution, expect_faults: &[&str]) -> String {
        let expect_faults = &Vec::from_iter(expect_faults.iter().map(ToString::to_string));
        let judge = Judge { kernels: &KernelCoverage::default(), expect_faults };
        match judge.judge(&planned(&build(Vec::new()), kind), execution) {
            Verdict::Passed { values } => format!("passed {values}"),
            Verdict::Ignored(count) => format!("ignored {count}"),
            Verdict::Idle(reason) => reason.to_owned(),
            Verdict::Unconfirmed(_) => "unconfirmed".to_owned(),
            Verdict::Failed(error) => error.message,
        }
    }

    #[test]
    fn a_test_has_run_only_if_its_program_says_so() {
        let summary = |(passed, failed, ignored)| {
            format!(
                "test result: ok. {passed} passed; {failed} failed; {ignored} ignored; 0 more\n"
            )
        };
        let failed = "its program reported a failure, and exited with status 0";
        for (summaries, single, whole) in [
            (&[(1, 0, 0)][..], "passed 0", "passed 0"),
            (&[], "unconfirmed", "passed 0"),
            (&[(0, 0, 0)], "unconfirmed", "ignored 0"),
            (&[(2, 0, 0)], "unconfirmed", "passed 0"),
            (&[(0, 0, 1)], "ignored 1", "ignored 1"),
            (&[(0, 1, 0)], failed, failed),
            (&[(1, 0, 0), (0, 0, 0)], "unconfirmed", "passed 0"),
            (&[(0, 1, 0), (1, 0, 0)], "passed 0", "passed 0"),
        ] {
            let output = String::from_iter(summaries.iter().copied().map(summary));
            let execution = execution(Ending::Exited(0), &output);
            let found = [Single, WholeProgram].map(|kind| verdict(kind, &execution, &[]));
            assert_eq!(found, [single, whole], "{output}");
        }
        assert_eq!(
            verdict(Single, &execution(Ending::Exited(1), PASSED), &[]),
            "it exited with status 1"
        );
    }

    #[test]
    fn a_harness_that_starts_its_tests_has_to_sum_them_up() {
        for (output, passes) in [
            ("running 1 test\n".to_owned(), false),
            (format!("running 1 test\n{PASSED}\nrunning 2 tests\n"), false),
            (format!("running 1 test\n{PASSED}\n"), true),
            ("running the tests\n".to_owned(), true),
        ] {
            let found = verdict(AllListed, &execution(Ending::Exited(0), &output), &[]);
            assert_eq!(found == "passed 0", passes, "{output}");
        }
    }

    #[test]
    fn a_case_passes_only_with_a_value_and_a_clean_exit() {
        let wrong = HarnessOutcome::Failed { message: "wrong".into(), cuda_error: None };
        for (case, ending, expected) in [
            (compared(4), Ending::Exited(0), "passed 4"),
            (compared(0), Ending::Exited(0), "it compared no value"),
            (compared(4), Ending::Signaled(6), "it crashed with signal 6"),
            (compared(4), Ending::TimedOut, "it did not finish in 3 s"),
            (Some(wrong), Ending::Exited(0), "wrong"),
            (None, Ending::Exited(0), "it exited with status 0"),
        ] {
            assert_eq!(
                verdict(CASE, &Execution { case, ..execution(ending, PASSED) }, &[]),
                expected
            );
        }
    }

    #[test]
    fn a_fault_fails_a_test_unless_it_is_expected_by_name() {
        let faulted = |ending| {
            let launches = Launches { fault: Some(DriverError(700)), ..Launches::default() };
            Execution { launches: Some(launches), ..execution(ending, PASSED) }
        };
        let is_fault = |kind, ending, expected: &str| {
            verdict(kind, &faulted(ending), &[expected]).starts_with("a kernel faulted")
        };
        assert!(
            is_fault(Single, Ending::Exited(0), "smoke")
                && is_fault(Single, Ending::Exited(1), "b")
        );
        assert!(
            !is_fault(Single, Ending::Exited(0), "a") && !is_fault(Single, Ending::TimedOut, "b")
        );
        assert!(is_fault(WholeProgram, Ending::Exited(0), "a"));
        assert!(!is_fault(WholeProgram, Ending::Exited(0), "smoke"));
    }

    #[test]
    fn under_the_sanitizer_a_test_has_to_pass_and_be_clean() {
        use SanitizerVerdict::*;
        for (found, status, output, expected) in [
            (Clean, 0, PASSED, "passed 0"),
            (Clean, 0, "", "unconfirmed"),
            (NoCuda, 0, PASSED, "it made no CUDA call"),
            (NoCuda, 0, "", "unconfirmed"),
            (NoLaunch, 0, PASSED, "it launched no kernel"),
            (UnreadableLog, 0, PASSED, "cannot tell from its log whether memcheck passed the test"),
            (Failed, 101, "", "it exited with status 101"),
        ] {
            let execution = execution(Ending::Exited(status), output);
            let execution = Execution { sanitized: Some(sanitized(found)), ..execution };
            assert_eq!(verdict(Single, &execution, &[]), expected);
        }
    }

    #[test]
    fn a_case_reports_its_own_pass_and_another_test_exits_with_0() {
        let build = build(Vec::new());
        let has_passed = |kind, case, status| {
            let execution = Execution { case, ..execution(Ending::Exited(status), "") };
            has_reported_a_pass(&planned(&build, kind), &execution)
        };
        assert!(has_passed(CASE, compared(1), 1) && !has_passed(CASE, None, 0));
        assert!(has_passed(Single, None, 0) && !has_passed(Single, None, 1));
    }
}
