//! Carries out the planned runs of each smoke case, each in a process of its own.
//!
//! The cases of one program run side by side. The runs of one case follow each other.

use std::{
    cell::Cell,
    num::NonZeroUsize,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use gpu_core::{
    Error,
    machine::Gpu,
    smoke_protocol::{CaseListing, HarnessOutcome, ListedCase},
    vars,
};
use gpu_watch::{Dropping, Launches};

use super::{
    plan::{self, CaseStep, DISABLE_JIT, FORCE_JIT},
    report::{CaseOutcome, CaseRun, RunMode, SmokeReport},
    verdict,
};
use crate::{
    interrupt,
    listener::RunEvent,
    paths::read_json,
    process::{self, EndedProcess},
    side_by_side::SideBySide,
    suite::Testbed,
    test_build::TestProgram,
    watch::{
        coverage::KernelCoverage,
        knock_out::{self, DroppedRun},
        watcher::{CheckedWatcher, WatchedRun},
    },
};

/// `blockable` are the GPUs on which [`plan::NO_CODE`] is known to stop modules from loading.
pub(super) fn run_all(
    testbed: &Testbed<'_>,
    blockable: &[&Gpu],
    test_jobs: Option<NonZeroUsize>,
    report: &mut SmokeReport,
) -> Result<()> {
    let watcher = testbed.watcher()?;
    if watcher.is_some() {
        report.coverage = Some(KernelCoverage::of(testbed.build, &testbed.driver)?);
    }
    let programs = testbed.build.programs.iter().filter(|program| program.is_smoke());
    let listings = programs.clone().map(|program| list(testbed, program));
    let listings = listings.collect::<Result<Vec<_>>>()?;
    let most_cases = listings.iter().map(|listing| listing.cases.len()).max().unwrap_or(0);
    let side_by_side = &SideBySide::plan(testbed, test_jobs, None, most_cases)?;
    for (program, listing) in programs.zip(&listings) {
        let run = |case: &ListedCase| {
            let (watcher, time_used) = (watcher.as_ref(), Cell::default());
            let runner = CaseRunner { testbed, side_by_side, watcher, program, case, time_used };
            runner.run(listing, blockable)
        };
        side_by_side.run(&listing.cases, run, |results| record(results, testbed, report))?;
    }
    if report.failures().next().is_some() {
        side_by_side.note_neighbours();
    }
    Ok(())
}

/// All that came of one case.
#[derive(Default)]
struct CaseResults {
    runs: Vec<CaseRun>,
    /// Of the watched runs that the case was seen to depend on.
    launches: Vec<Launches>,
    lacks_no_code_control: bool,
}

fn record(results: CaseResults, testbed: &Testbed<'_>, report: &mut SmokeReport) {
    report.lacks_no_code_control |= results.lacks_no_code_control;
    if let Some(coverage) = &mut report.coverage {
        results.launches.iter().for_each(|launches| coverage.add(launches));
    }
    for run in results.runs {
        let text = format!("{}: {}", report.label(&run), run.outcome.describe(run.mode));
        testbed.listener.tell(RunEvent::TestEnded { verb: "Case", text });
        report.runs.push(run);
    }
}

/// Shows the driver only the `visible` GPUs, and sets each of `switches` to 1.
pub(super) fn steer_driver(command: &mut Command, visible: &str, switches: &[&str]) {
    command.env("CUDA_VISIBLE_DEVICES", visible).env_remove(DISABLE_JIT).env_remove(FORCE_JIT);
    command.envs(switches.iter().map(|name| (name, "1")));
    // PTX that the driver has compiled before would load from its cache.
    if switches.contains(&DISABLE_JIT) {
        command.env("CUDA_CACHE_DISABLE", "1");
    }
}

fn list(testbed: &Testbed<'_>, program: &TestProgram) -> Result<CaseListing> {
    let folder = interrupt::scratch_folder()?;
    let file = folder.path().join("listing.json");
    let mut command = testbed.command(&program.file, program);
    // The flag keeps a program with another harness from running its tests.
    command.env(vars::SMOKE_LIST, &file).arg("--list");
    let ended = process::run(command, testbed.timeout)?;
    Ok(verdict::of_listing(read_json(&file), &ended, program)?)
}

struct CaseRunner<'a> {
    testbed: &'a Testbed<'a>,
    side_by_side: &'a SideBySide<'a>,
    watcher: Option<&'a CheckedWatcher>,
    program: &'a TestProgram,
    case: &'a ListedCase,
    /// How long its processes have run, without the time that they waited for their turn.
    time_used: Cell<Duration>,
}

impl CaseRunner<'_> {
    fn run(&self, listing: &CaseListing, blockable: &[&Gpu]) -> Result<CaseResults> {
        let Testbed { build, driver, host, .. } = self.testbed;
        let (mut results, mut passed_on) = (CaseResults::default(), Vec::new());
        for gpu in &driver.gpus {
            let modules = plan::modules_of_case(build, self.program, self.case, gpu);
            for planned in
                plan::runs_of_case(self.case, listing.groups.as_ref(), &modules, gpu, driver.cuda)
            {
                let (outcome, seconds) = match planned.step {
                    CaseStep::Settled(outcome) => (outcome, 0.0),
                    CaseStep::Start { switch } => {
                        let (said, ended) = self.side_by_side.expect_pass(
                            &self.case.name,
                            || self.start(&host.selecting(gpu), switch.as_slice()),
                            |(said, _)| verdict::lacked_memory(said.as_ref()),
                        )?;
                        (
                            verdict::of_case(said, &ended, gpu, &modules),
                            ended.duration.as_secs_f64(),
                        )
                    }
                };
                if matches!(outcome, CaseOutcome::Passed { .. }) && !passed_on.contains(&gpu) {
                    passed_on.push(gpu);
                }
                results.runs.push(self.case_run(Some(gpu.index), planned.mode, outcome, seconds));
            }
        }
        let Some(first) = passed_on.first() else { return Ok(results) };
        let before_controls = self.time_used.get();
        let is_blockable = blockable.contains(first);
        results.lacks_no_code_control = !is_blockable;
        let mut error = self.run_controls(is_blockable.then(|| host.selecting(first)))?;
        if let Some(watcher) = self.watcher {
            for gpu in passed_on {
                if error.is_none() {
                    error = self.check_launches(watcher, gpu, &mut results.launches)?;
                }
            }
        }
        let outcome =
            error.map_or(CaseOutcome::Passed { values: 0 }, |error| CaseOutcome::Failed { error });
        let seconds = (self.time_used.get() - before_controls).as_secs_f64();
        results.runs.push(self.case_run(None, Some(RunMode::Control), outcome, seconds));
        Ok(results)
    }

    /// Gives the fault of the first control that the case does not fail.
    fn run_controls(&self, blockable: Option<String>) -> Result<Option<Error>> {
        for control in plan::controls(blockable) {
            let (said, ended) = self.side_by_side.expect_failure(
                || self.start(&control.visible, control.switches),
                |(said, ended)| verdict::is_conclusive(said.as_ref(), ended, control.refusals),
            )?;
            if let Err(error) = verdict::of_control(said, &ended, control.condition) {
                return Ok(Some(error));
            }
        }
        Ok(None)
    }

    /// The case must launch a kernel, and must fail without it. Its launches then count as covered.
    fn check_launches(
        &self,
        watcher: &CheckedWatcher,
        gpu: &Gpu,
        covered: &mut Vec<Launches>,
    ) -> Result<Option<Error>> {
        let visible = self.testbed.host.selecting(gpu);
        let watched = |dropping: Dropping<'_>, timeout| {
            let run = || {
                self.start_with(&visible, &[], |command| watcher.run(command, dropping, timeout))
            };
            self.side_by_side.watched(&self.case.name, dropping, run, |(said, _)| {
                verdict::lacked_memory(said.as_ref())
            })
        };
        let (said, WatchedRun { ended, launches }) =
            watched(Dropping::Nothing, self.testbed.timeout)?;
        if let Err(error) = verdict::of_watched(verdict::of_case(said, &ended, gpu, &[]), &launches)
        {
            return Ok(Some(error));
        }
        let symbols = launches.droppable();
        let result = knock_out::knock_out(Dropping::Everything, &symbols, |dropping| {
            let (said, run) = watched(dropping, knock_out::timeout_after(ended.duration))?;
            let has_passed = matches!(said, Some(HarnessOutcome::Passed { .. }));
            Ok(DroppedRun { has_passed, has_dropped: run.launches.has_dropped })
        })?;
        let error = result.error(&symbols);
        if error.is_none() {
            covered.push(launches);
        }
        Ok(error)
    }

    /// Gives what the harness said, if it got that far, and how its process ended.
    fn start(
        &self,
        visible: &str,
        switches: &[&str],
    ) -> Result<(Option<HarnessOutcome>, EndedProcess)> {
        self.start_with(visible, switches, |command| process::run(command, self.testbed.timeout))
    }

    fn start_with<T>(
        &self,
        visible: &str,
        switches: &[&str],
        run: impl FnOnce(Command) -> Result<T>,
    ) -> Result<(Option<HarnessOutcome>, T)> {
        let _activity = self.testbed.listener.begin("Running", &self.case.name, None);
        let folder = interrupt::scratch_folder()?;
        let file = folder.path().join("outcome.json");
        let mut command = self.testbed.command(&self.program.file, self.program);
        command.args(["--exact", "--", &self.case.name]).env(vars::SMOKE_OUTCOME, &file);
        steer_driver(&mut command, visible, switches);
        let start = Instant::now();
        let ended = run(command)?;
        self.time_used.set(self.time_used.get() + start.elapsed());
        Ok((read_json(&file), ended))
    }

    fn case_run(
        &self,
        gpu: Option<usize>,
        mode: Option<RunMode>,
        outcome: CaseOutcome,
        seconds: f64,
    ) -> CaseRun {
        let package = self.program.package.clone();
        let (case, group) = (self.case.name.clone(), self.case.needs.group.clone());
        CaseRun { package, case, group, gpu, mode, outcome, seconds }
    }
}
