//! Leads a run from its request to its report.

mod command;
mod listing;
mod one_test;
mod smoke_steps;

use anyhow::Result;
use gpu_core::config::Script;
use gpu_process::parallel;

use self::{
    command::CommandRunner,
    one_test::{TestOutcome, TestRunner},
};
use crate::{
    Report, RunRequest, Suite, Testbed, judge,
    listener::RunEvent,
    plan::{Batch, Mode, PlannedTest},
    watch::coverage::KernelCoverage,
};

/// `report` has what ran, also if the run fails.
pub fn run(request: &RunRequest, testbed: &Testbed<'_>, report: &mut Report) -> Result<()> {
    let Testbed { build, driver, listener, .. } = testbed;
    (report.driver, report.gpus) = (driver.cuda, driver.gpus.clone());
    let wants_mpi = matches!(request.suite, Suite::Smoke { mpi: true, .. });
    let mpi = wants_mpi.then(|| smoke_steps::find_mpi(testbed)).transpose()?;
    let kernels = KernelCoverage::new(build, driver)?;
    judge::suite::check_request(&request.suite, &kernels)?;
    let script = script(request, testbed);
    judge::suite::check_command(request, script.is_some(), &kernels)?;

    let mut blockable_gpus = Vec::new();
    if request.suite.is_smoke() {
        blockable_gpus = smoke_steps::load_modules(request, testbed, report)?;
    }
    if !request.suite.is_load_only() {
        let runner = TestRunner::new(request, testbed, &kernels, blockable_gpus)?;
        let counts_coverage = request.watches_launches && !request.suite.is_sanitize();
        report.coverage = counts_coverage.then(|| kernels.clone());
        run_batches(&runner, &listing::plan(request, testbed)?, report)?;
        if let Some(script) = script {
            CommandRunner::new(&runner, script)?.run(report)?;
        }
    }

    report.suppressions = build.suppressions.tally(report.outcomes());
    for tally in report.suppressions.iter().filter(|tally| tally.errors == 0) {
        let reason = &tally.suppression.reason;
        listener.tell(RunEvent::Warning(format!("a suppression matched nothing: {reason}")));
    }
    judge::suite::check_report(report)?;
    if request.suite.is_smoke() && !request.suite.is_load_only() {
        judge::warnings::for_smoke(report, build)
            .for_each(|it| listener.tell(RunEvent::Warning(it)));
    }
    let Some(mpi) = mpi else { return Ok(()) };
    let exchange = report.mpi.insert(smoke_steps::exchange(request, testbed, &mpi)?);
    exchange.error.clone().map_or(Ok(()), |error| Err(error.into()))
}

fn script<'a>(request: &'a RunRequest, testbed: &'a Testbed<'_>) -> Option<&'a Script> {
    let configured = testbed.build.scripts.command.as_ref();
    request.command.as_ref().or(configured).filter(|_| !request.suite.is_smoke())
}

fn run_batches(runner: &TestRunner<'_>, batches: &[Batch<'_>], report: &mut Report) -> Result<()> {
    let (listener, jobs) = (runner.testbed.listener, runner.request.jobs.get());
    if jobs > 1 {
        let text = format!("up to {jobs} at a time, as `--test-jobs` asks");
        listener.tell(RunEvent::Status { verb: "Running", text });
    }
    let record = |report: &mut Report, outcome| match outcome {
        TestOutcome::Ignored(count) => report.ignored += count,
        TestOutcome::Ran(results) | TestOutcome::Unconfirmed(results) => {
            for result in results {
                listener.tell(RunEvent::TestEnded(report.progress_line(&result)));
                report.add(result);
            }
        }
    };
    let total = batches.iter().map(|batch| batch.tests.len()).sum();
    let activity = listener.begin("Testing", "", Some(total));
    for batch in batches {
        report.ignored += batch.ignored;
        report.add_not_run(&batch.not_run);
        let mut fallback = None;
        parallel::try_each(
            &batch.tests,
            jobs,
            |test| runner.run(test),
            |outcome| {
                match outcome {
                    TestOutcome::Unconfirmed(_) if batch.fallback.is_some() => {
                        fallback = batch.fallback.as_ref()
                    }
                    outcome => record(report, outcome),
                }
                activity.advance();
            },
        )?;
        if let Some(whole_program) = fallback {
            record(report, runner.run(whole_program)?);
        }
    }
    Ok(())
}

/// Looks for the findings that lack a line again, in a build with line numbers. No verdict changes.
pub fn add_lines(request: &RunRequest, testbed: &Testbed<'_>, report: &mut Report) -> Result<()> {
    let kernels = KernelCoverage::new(testbed.build, &testbed.driver)?;
    let runner = TestRunner::new(request, testbed, &kernels, Vec::new())?;
    let batches = listing::plan(request, testbed)?;
    let tests: Vec<&PlannedTest<'_>> =
        batches.iter().flat_map(|batch| batch.tests.iter().chain(&batch.fallback)).collect();
    for result in &mut report.results {
        let Some(tool) = result.tool_without_lines() else { continue };
        let same =
            tests.iter().filter(|it| it.program.name() == result.program && it.name == result.test);
        let mut units = same.flat_map(|test| test.units().map(move |unit| (test, unit)));
        let mode = Mode::Sanitized(tool);
        if let Some((test, unit)) =
            units.find(|(_, it)| Some(it.gpu.index) == result.gpu && it.mode == mode)
        {
            judge::sanitizer::adopt_if_repeated(result, runner.execute(test, unit)?.sanitized);
        }
    }
    match script(request, testbed) {
        Some(script) => CommandRunner::new(&runner, script)?.add_lines(report),
        None => Ok(()),
    }
}
