//! Takes one test through its planned steps, and then through the runs that it has to fail.

use anyhow::Result;
use gpu_core::{Error, machine::Gpu, smoke_protocol::HarnessOutcome};
use gpu_sanitizer::SanitizerVerdict;
use gpu_watch::{Dropping, Launches};
use itertools::Itertools;

use crate::{
    RunRequest, Suite, Testbed,
    execute::{Execution, Executor},
    judge::{
        control::{self, ControlVerdict},
        driver_codes,
        knock_out::{self, DroppedRun, KnockOut},
        test_verdict::{Judge, Verdict, has_reported_a_pass},
    },
    listener::RunEvent,
    plan::{Mode, PlannedTest, Step, TestKind, Unit, smoke},
    report::{CodeKind, Status, TestResult},
    watch::coverage::KernelCoverage,
};

pub(super) struct TestRunner<'a> {
    pub(super) request: &'a RunRequest,
    pub(super) testbed: &'a Testbed<'a>,
    pub(super) executor: Executor<'a>,
    pub(super) judge: Judge<'a>,
    /// The GPUs on which [`smoke::NO_CODE`] is known to stop modules from loading.
    blockable_gpus: Vec<&'a Gpu>,
}

pub(super) enum TestOutcome {
    Ran(Vec<TestResult>),
    Ignored(usize),
    /// It has failed, unless its program can be run whole.
    Unconfirmed(Vec<TestResult>),
}

impl<'a> TestRunner<'a> {
    pub(super) fn new(
        request: &'a RunRequest,
        testbed: &'a Testbed<'a>,
        kernels: &'a KernelCoverage,
        blockable_gpus: Vec<&'a Gpu>,
    ) -> Result<Self> {
        let judge = Judge { kernels, expect_faults: &testbed.build.expect_faults };
        Ok(Self {
            request,
            testbed,
            executor: Executor::new(request, testbed)?,
            judge,
            blockable_gpus,
        })
    }

    pub(super) fn run(&self, test: &PlannedTest<'_>) -> Result<TestOutcome> {
        let (mut results, mut passed_on) = (Vec::new(), Vec::new());
        for step in &test.steps {
            let unit = match step {
                Step::Run(unit) => unit,
                Step::Settled { gpu, code, status } => {
                    results.push(TestResult::new(test, Some(gpu), *code, status.clone()));
                    continue;
                }
            };
            let execution = self.execute(test, unit)?;
            let result =
                |status| TestResult::new(test, Some(unit.gpu), unit.code, status).with(&execution);
            results.push(match self.judge.judge(test, &execution) {
                Verdict::Ignored(count) if results.is_empty() => {
                    return Ok(TestOutcome::Ignored(count));
                }
                Verdict::Unconfirmed(error) if results.is_empty() => {
                    return Ok(TestOutcome::Unconfirmed(vec![result(error.into())]));
                }
                Verdict::Ignored(_) => {
                    result(Status::Skipped { reason: "it ignored itself".into() })
                }
                Verdict::Idle(reason) => result(Status::Skipped { reason: reason.into() }),
                Verdict::Unconfirmed(error) | Verdict::Failed(error) => {
                    result(self.explain(error, test, unit, &execution).into())
                }
                Verdict::Passed { values } => {
                    passed_on.push(unit.gpu);
                    self.warn_of_blind_spots(test, &execution);
                    self.knock_out_if_asked(
                        result(Status::Passed { values }),
                        test,
                        unit,
                        &execution,
                    )?
                }
            });
            // The other tools would have nothing to check either.
            if execution.sanitized.is_some_and(|it| it.outcome.verdict == SanitizerVerdict::NoCuda)
            {
                break;
            }
        }
        if test.is_smoke_case() && !passed_on.is_empty() {
            results.push(self.run_controls(test, &passed_on.into_iter().dedup().collect_vec())?);
        }
        Ok(TestOutcome::Ran(results))
    }

    pub(super) fn execute(&self, test: &PlannedTest<'_>, unit: &Unit<'_>) -> Result<Execution> {
        self.executor.execute(test, unit, self.request.timeout)
    }

    /// Says what the driver's error means, if a smoke case failed with one.
    fn explain(
        &self,
        error: Error,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
        run: &Execution,
    ) -> Error {
        let TestKind::SmokeCase { group } = &test.kind else { return error };
        let modules =
            smoke::loaded_modules(self.testbed.build, test.program, group.as_deref(), unit.gpu);
        let code = match run.case {
            Some(HarnessOutcome::Failed { cuda_error, .. }) => cuda_error,
            _ => None,
        };
        driver_codes::explain(error, code, unit.gpu, &modules)
    }

    fn warn_of_blind_spots(&self, test: &PlannedTest<'_>, execution: &Execution) {
        for blind_spot in execution.launches.iter().flat_map(|launches| &launches.blind_spots) {
            self.testbed.listener.tell(RunEvent::Warning(format!("{}: {blind_spot}", test.name)));
        }
    }

    fn knock_out_if_asked(
        &self,
        passed: TestResult,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
        execution: &Execution,
    ) -> Result<TestResult> {
        if !matches!(self.request.suite, Suite::Test { knock_out: true, .. })
            || !passed.has_launched
        {
            return Ok(passed);
        }
        let (knock_out, error) = self.knock_out(test, unit, execution)?;
        let status = error.map_or(Status::PASSED, Status::from);
        Ok(TestResult { knock_out: Some(knock_out), status, ..passed })
    }

    /// Runs the unit again without the kernels that it launched in `passed`.
    fn knock_out(
        &self,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
        passed: &Execution,
    ) -> Result<(KnockOut, Option<Error>)> {
        let symbols = passed.launches.iter().flat_map(Launches::symbols).collect_vec();
        let timeout = knock_out::timeout_after(passed.process.duration);
        let result = knock_out::knock_out(Dropping::Everything, &symbols, |dropping| {
            let unit = Unit { mode: Mode::Watched(dropping), ..*unit };
            let execution = self.executor.execute(test, &unit, timeout)?;
            let has_passed = has_reported_a_pass(test, &execution);
            Ok(DroppedRun {
                has_passed,
                has_dropped: execution.launches.is_some_and(|it| it.has_dropped),
            })
        })?;
        let error = result.error(&symbols);
        Ok((result, error))
    }

    /// One result for all the controls of a case. Its launches count for the coverage.
    fn run_controls(&self, test: &PlannedTest<'_>, passed_on: &[&Gpu]) -> Result<TestResult> {
        let start = std::time::Instant::now();
        let mut result = TestResult::new(test, None, Some(CodeKind::Control), Status::PASSED);
        result.lacks_no_code_control = !self.blockable_gpus.contains(&passed_on[0]);
        let mut error = self.hinder(test, passed_on[0], !result.lacks_no_code_control)?;
        for gpu in passed_on.iter().filter(|_| self.request.watches_launches) {
            if error.is_none() {
                error = self.drop_launches(test, gpu, &mut result)?;
            }
        }
        let (status, seconds) =
            (error.map_or(Status::PASSED, Status::from), start.elapsed().as_secs_f64());
        Ok(TestResult { status, seconds, ..result })
    }

    /// Gives the error of the first control that the case does not fail.
    fn hinder(
        &self,
        test: &PlannedTest<'_>,
        gpu: &Gpu,
        can_block_code: bool,
    ) -> Result<Option<Error>> {
        for control in smoke::controls(gpu, can_block_code) {
            match control::judge(&control, &self.execute(test, &control.unit)?) {
                ControlVerdict::Refused => {}
                ControlVerdict::Wrong(error) => return Ok(Some(error)),
                // The control is the cause only if the same run passes without it.
                ControlVerdict::InDoubt(error) => {
                    if !has_reported_a_pass(
                        test,
                        &self.execute(test, &smoke::unhindered_control(gpu))?,
                    ) {
                        return Ok(Some(error));
                    }
                }
            }
        }
        Ok(None)
    }

    /// The case must launch a kernel, and must fail without it.
    fn drop_launches(
        &self,
        test: &PlannedTest<'_>,
        gpu: &Gpu,
        result: &mut TestResult,
    ) -> Result<Option<Error>> {
        let unit = Unit::new(gpu, Mode::Watched(Dropping::Nothing));
        let execution = self.execute(test, &unit)?;
        let launches = execution.launches.clone().unwrap_or_default();
        if let Err(error) = control::check_watched(self.judge.judge(test, &execution), &launches) {
            return Ok(Some(error));
        }
        self.warn_of_blind_spots(test, &execution);
        result.launches.push(launches);
        Ok(self.knock_out(test, &unit, &execution)?.1)
    }
}
