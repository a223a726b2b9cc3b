//! The verdicts on one run of a command: one for each pytest test, and one for the rest of it.

use std::collections::{BTreeSet, HashMap};

use gpu_bundle::CarriedSources;
use gpu_core::{Error, config::Script, count, ending::Ending};
use gpu_sanitizer::{Finding, FindingKind, SanitizerOutcome, SanitizerVerdict};
use gpu_watch::Launches;

use super::{blame, faults, test_verdict::Judge, wanted_kernels::WantedKernels};
use crate::{
    execute::Execution,
    pytest::{Journal, Outcome, PytestTest},
    report::{NotRun, Sanitized, Status, TestResult},
};

pub(crate) const COMMAND: &str = "command";
/// The name of all that the command does outside of pytest's tests.
pub(crate) const MAIN: &str = "main";
const PYTEST: &str = "pytest";

const CANNOT_CAPTURE: &str =
    "not checked, since it cannot capture a graph without PyTorch's caching allocator";

pub(crate) struct CommandRun {
    pub(crate) execution: Execution,
    pub(crate) journal: Journal,
}

pub(crate) struct CommandJudge<'a> {
    pub(crate) judge: &'a Judge<'a>,
    pub(crate) wanted: WantedKernels<'a>,
    pub(crate) sources: &'a CarriedSources,
    /// Whether a filter may have left out every test.
    pub(crate) has_filter: bool,
    /// Whether the filters select [`MAIN`].
    pub(crate) selects_main: bool,
    pub(crate) gpu: usize,
}

impl CommandRun {
    /// What this test did, or with an empty key, what was done outside of any.
    pub(crate) fn launches(&self, key: &str) -> Launches {
        let all = self.execution.launches.as_ref();
        all.and_then(|all| all.by_test.get(key)).cloned().unwrap_or_default()
    }

    pub(crate) fn spoiled(&self) -> HashMap<&str, &PytestTest> {
        let by_test = self.execution.launches.as_ref().map(|all| &all.by_test);
        by_test.map(|by_test| blame::spoiled(&self.journal.tests, by_test)).unwrap_or_default()
    }

    /// The sanitizer's findings by the key of their test, which is empty if they have none.
    fn findings(&self) -> HashMap<&str, Vec<Finding>> {
        let Some(Sanitized { outcome, .. }) = &self.execution.sanitized else {
            return HashMap::new();
        };
        let by_test = self.execution.launches.clone().unwrap_or_default().by_test;
        let mut keys = HashMap::new();
        for finding in &outcome.findings {
            for &offset in &finding.log_offsets {
                let test = blame::culprit(finding, offset, &self.journal.tests, &by_test);
                keys.insert(offset, test.map_or("", |test| &test.key));
            }
        }
        let share = |key| (key, outcome.findings_where(|_, offset| keys[&offset] == key));
        BTreeSet::from_iter(keys.values().copied()).into_iter().map(share).collect()
    }

    /// An error if the script did not get as far as testing.
    pub(crate) fn check_started(&self) -> Result<(), Error> {
        let process = &self.execution.process;
        let cannot_run = Script::CANNOT_RUN.map(Ending::Exited).contains(&process.ending);
        if cannot_run && self.journal.tests.is_empty() {
            return Err(Error::input("the test command names a program that cannot be run")
                .notes(process.output.lines().last())
                .hint("install it in `setup` of [test], or list it in `test-files`"));
        }
        Ok(())
    }
}

impl CommandJudge<'_> {
    pub(crate) fn judge(&self, run: &CommandRun) -> (Vec<TestResult>, Vec<NotRun>) {
        let (spoiled, mut findings) = (run.spoiled(), run.findings());
        let (mut results, mut not_run, mut for_main) = (Vec::new(), Vec::new(), Vec::new());
        for test in &run.journal.tests {
            let own = findings.remove(test.key.as_str()).unwrap_or_default();
            if test.fixture.is_some() && own.is_empty() && self.is_idle(&run.launches(&test.key)) {
                continue;
            }
            if let Some(culprit) = spoiled.get(test.key.as_str()) {
                let reason = format!("the fault of {} spoiled their process", culprit.name);
                not_run.push(NotRun { program: PYTEST.into(), test: test.name.clone(), reason });
                for_main.extend(own);
            } else {
                let victims = spoiled.values().filter(|culprit| culprit.key == test.key).count();
                results.push(self.pytest_test(run, test, own, victims));
            }
        }
        for (name, reason) in &run.journal.skipped_files {
            results.push(self.result(PYTEST, name, Status::Skipped { reason: reason.clone() }));
        }

        for_main.extend(findings.into_values().flatten());
        // After a fault, every call of that process fails and nothing is freed.
        if run
            .execution
            .launches
            .iter()
            .flat_map(|all| &all.by_test)
            .any(|(key, it)| !key.is_empty() && it.fault.is_some())
        {
            for_main.retain(|it| !matches!(it.kind, FindingKind::ApiError | FindingKind::Leak));
        }
        results.extend(self.main(run, for_main, &results));
        if let Some(first) = results.iter_mut().find_map(|result| result.sanitized.as_mut()) {
            let whole = run.execution.sanitized.iter();
            first.outcome.suppressed = whole.flat_map(|it| it.outcome.suppressed.clone()).collect();
        }
        (results, not_run)
    }

    fn is_idle(&self, launches: &Launches) -> bool {
        !self.wanted.among(launches).any() && faults::find(launches, self.judge.kernels).is_none()
    }

    /// `victims` is how many tests ran in its process after its fault.
    fn pytest_test(
        &self,
        run: &CommandRun,
        test: &PytestTest,
        mut findings: Vec<Finding>,
        victims: usize,
    ) -> TestResult {
        let launches = run.launches(&test.key);
        let name = test.node_id.split('[').next().unwrap_or_default();
        let is_expected = [name, &test.node_id]
            .iter()
            .any(|it| faults::are_expected(self.judge.expect_faults, it));
        let fault = match faults::find(&launches, self.judge.kernels) {
            Some(error) if !is_expected => Some(faults::suggest_expecting(error, name)),
            Some(error) if victims > 0 => Some(
                error
                    .note(format!(
                        "that is expected, but {} could not run after it",
                        count(victims, "test")
                    ))
                    .hint("provoke the fault in a child process, or in a pytest call of its own"),
            ),
            _ => None,
        };
        let status = match (test.outcome, fault) {
            (Outcome::Unchecked, _) => {
                findings.retain(|finding| finding.kind != FindingKind::ApiError);
                Status::Skipped { reason: CANNOT_CAPTURE.into() }
            }
            (Outcome::Failed, Some(error)) => error.note(&test.text).into(),
            (_, Some(error)) => error.into(),
            (Outcome::Passed, None) => Status::PASSED,
            (Outcome::Skipped, None) => Status::Skipped { reason: test.text.clone() },
            (Outcome::Failed, None) => Error::check("pytest reports a failure")
                .note(&test.text)
                .hint("run it alone with pytest; if it passes there, check `test-files`")
                .into(),
            (Outcome::Unfinished, None) => match run.execution.process.ending {
                Ending::TimedOut => script_error(&run.execution).into(),
                _ => Error::check("its process ended in the middle of it")
                    .note(run.execution.process.excerpt())
                    .hint("look for a crash, or a call of `exit`")
                    .into(),
            },
        };
        let result =
            TestResult { seconds: test.seconds, ..self.result(PYTEST, &test.name, status) };
        self.with_findings(self.with_launches(result, &launches), run, findings)
    }

    /// `None` if pytest's `tests` say all that there is to say.
    fn main(
        &self,
        run: &CommandRun,
        findings: Vec<Finding>,
        tests: &[TestResult],
    ) -> Option<TestResult> {
        let CommandRun { execution, journal } = run;
        let outside = run.launches("");
        // What pytest launches while it imports is no test's.
        let others = outside.by_process.iter().filter(|(id, _)| !journal.processes.contains(id));
        let kernels = others.flat_map(|(_, launches)| launches.kernels.clone()).collect();
        let launches = Launches { kernels, ..outside.clone() };
        let mut result = self.with_launches(self.result(COMMAND, MAIN, Status::PASSED), &launches);
        if tests.is_empty() {
            result.seconds = execution.process.duration.as_secs_f64();
        }

        let has_failed_test = tests.iter().any(|test| test.status.error().is_some());
        let is_pytest = !journal.processes.is_empty();
        let fault = match is_pytest {
            true if has_failed_test => None,
            true => faults::fault(&outside),
            false => faults::find(&outside, self.judge.kernels),
        };
        let fault = fault.filter(|_| !faults::are_expected(self.judge.expect_faults, COMMAND));
        let error = match fault {
            _ if has_failed_test => None,
            Some(error) if execution.process.ending != Ending::TimedOut => {
                Some(faults::suggest_expecting(error, COMMAND).note(execution.process.excerpt()))
            }
            _ if !execution.process.has_succeeded() => Some(script_error(execution)),
            _ => None,
        };
        result.status = error.map_or(Status::PASSED, Status::from);
        let mut result = self.with_findings(result, run, findings);
        if let Some(whole) = execution.sanitized.as_ref().filter(|it| !it.outcome.is_whole()) {
            let findings =
                result.sanitized.take().map(|it| it.outcome.findings).unwrap_or_default();
            let outcome = SanitizerOutcome { findings, ..whole.outcome.clone() };
            result.status = outcome.error().map_or(result.status, Status::from);
            result.sanitized = Some(self.sanitized(outcome, run));
        }

        let is_filtered_out = if is_pytest { self.has_filter } else { !self.selects_main };
        if result.status.error().is_none() && is_filtered_out && tests.is_empty() {
            return None;
        }
        if result.status.error().is_none() && !has_failed_test {
            let all = Vec::from_iter(tests.iter().chain([&result]));
            if let Err(error) = self.check_something_ran(run, &all) {
                result.status = error.into();
            }
        }
        (!is_pytest || result.has_launched || result.status.error().is_some()).then_some(result)
    }

    /// `results` ends with that of [`MAIN`], and has no failure.
    fn check_something_ran(&self, run: &CommandRun, results: &[&TestResult]) -> Result<(), Error> {
        let Journal { processes, tests, skipped_files, .. } = &run.journal;
        let tests = Vec::from_iter(tests.iter().filter(|test| test.fixture.is_none()));
        if !processes.is_empty() && tests.iter().all(|test| test.outcome != Outcome::Passed) {
            let mut reasons = results.iter().filter_map(|result| result.status.skip_reason());
            let message = match tests.len() + skipped_files.len() {
                0 => "pytest ran no test",
                _ => "pytest skipped every test",
            };
            return Err(Error::check(message)
                .notes(reasons.next().map(|reason| format!("the first reason: {reason}")))
                .hint("check the conditions under which the tests skip themselves"));
        }
        let Some(all) = &run.execution.launches else { return Ok(()) };
        let passes = results.iter().filter(|result| result.status == Status::PASSED);
        self.wanted.check(&passes.flat_map(|it| &it.kernels).map(String::as_str).collect(), all)
    }

    fn result(&self, program: &str, test: &str, status: Status) -> TestResult {
        TestResult { gpu: Some(self.gpu), ..TestResult::named(program, test, status) }
    }

    fn with_launches(&self, result: TestResult, launches: &Launches) -> TestResult {
        let wanted = self.wanted.among(launches);
        TestResult {
            has_launched: wanted.any(),
            kernels: wanted.symbols().into_iter().map(str::to_owned).collect(),
            launches: vec![wanted],
            ..result
        }
    }

    /// Under the sanitizer, a test that passed is clean only if it launched a kernel that counts.
    fn with_findings(
        &self,
        mut result: TestResult,
        run: &CommandRun,
        findings: Vec<Finding>,
    ) -> TestResult {
        let Some(whole) = &run.execution.sanitized else { return result };
        let is_idle = run.execution.launches.is_some() && !result.has_launched;
        let (verdict, skip_reason) = match &result.status {
            Status::Failed { .. } => (SanitizerVerdict::Failed, None),
            Status::Skipped { .. } if findings.is_empty() => return result,
            _ if !whole.outcome.is_whole() => (
                SanitizerVerdict::NotChecked,
                Some("not checked, since the sanitizer's log is not whole"),
            ),
            _ if whole.outcome.verdict == SanitizerVerdict::NoCuda => {
                (SanitizerVerdict::NoCuda, Some("it made no CUDA call"))
            }
            _ if is_idle => (SanitizerVerdict::NoLaunch, Some("it launched no kernel")),
            _ => (SanitizerVerdict::Clean, None),
        };
        let outcome = whole.outcome.share(findings, verdict);
        if let Some(error) = outcome.error().filter(|_| !outcome.findings.is_empty()) {
            result.status = error.into();
        } else if let Some(reason) = skip_reason {
            result.status = Status::Skipped { reason: reason.into() };
        }
        TestResult { sanitized: Some(self.sanitized(outcome, run)), ..result }
    }

    fn sanitized(&self, outcome: SanitizerOutcome, run: &CommandRun) -> Sanitized {
        let log = run.execution.sanitized.as_ref().and_then(|whole| whole.log.clone());
        Sanitized::new(outcome, String::new(), log, self.sources)
    }
}

fn script_error(Execution { process, .. }: &Execution) -> Error {
    let hint = match process.ending {
        Ending::TimedOut => "look for a kernel that never ends, or raise `--timeout`",
        _ => {
            "the command runs in a copy of the artifacts and `test-files`: list there all that it reads"
        }
    };
    Error::check(format!("it {process}")).note(process.excerpt()).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{execution, launched, pytest_test},
        watch::coverage::KernelCoverage,
    };

    /// Each test is its outcome and the kernel that it launched, of which `own` is the project's.
    /// Gives the failures.
    fn failures(status: i32, tests: &[(Outcome, &str)], outside: Option<u32>) -> Vec<String> {
        let mut all = launched(&[]);
        let mut journal = Journal { processes: [1].into(), ..Journal::default() };
        for (index, (outcome, kernel)) in tests.iter().enumerate() {
            journal.tests.push(pytest_test(&index.to_string(), *outcome));
            all.by_test.insert(index.to_string(), launched(&[kernel]));
        }
        let by_process = outside.map(|process| (process, launched(&["own"]))).into_iter().collect();
        all.by_test.insert(String::new(), Launches { by_process, ..launched(&[]) });
        let execution = Execution { launches: Some(all), ..execution(Ending::Exited(status), "") };
        let kernels = &KernelCoverage::with_kernels(&[], &["own"]);
        let judge = CommandJudge {
            judge: &Judge { kernels, expect_faults: &[] },
            wanted: WantedKernels::new(kernels, &[]),
            sources: &CarriedSources::default(),
            has_filter: false,
            selects_main: true,
            gpu: 0,
        };
        let (results, _) = judge.judge(&CommandRun { execution, journal });
        let describe =
            |it: &TestResult| Some(format!("{}: {}", it.test, it.status.error()?.message));
        results.iter().filter_map(describe).collect()
    }

    #[test]
    fn a_test_that_passed_has_to_launch_one_of_the_projects_kernels() {
        use Outcome::*;
        let none = ["main: the command passed, and launched none of the project's kernels"];
        assert_eq!(failures(0, &[(Passed, "own"), (Passed, "gemm"), (Skipped, "")], None), [""; 0]);
        assert_eq!(failures(0, &[(Passed, "gemm"), (Skipped, "own")], None), none);
        assert_eq!(failures(0, &[(Passed, "gemm")], Some(1)), none, "at pytest's import");
        assert_eq!(failures(0, &[(Passed, "gemm")], Some(2)), [""; 0], "by another program");
    }

    #[test]
    fn a_run_that_only_skips_fails() {
        for warm_up in [None, Some(2)] {
            let failures = failures(0, &[(Outcome::Skipped, "own")], warm_up);
            assert_eq!(failures, ["main: pytest skipped every test"]);
        }
        assert_eq!(failures(0, &[], None), ["main: pytest ran no test"]);
    }

    #[test]
    fn neither_the_tests_nor_the_exit_status_can_hide_the_others_failure() {
        use Outcome::*;
        for status in [0, 1] {
            assert_eq!(failures(status, &[(Failed, "own")], None), ["0: pytest reports a failure"]);
        }
        assert_eq!(
            failures(0, &[(Unfinished, "own")], None),
            ["0: its process ended in the middle of it"]
        );
        assert_eq!(failures(3, &[(Passed, "own")], None), ["main: it exited with status 3"]);
    }
}
