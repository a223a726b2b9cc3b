//! Carries out the planned runs of each smoke case, each in a process of its own.

use std::{process::Command, time::Instant};

use anyhow::Result;
use gpu_core::{
    Error,
    machine::Gpu,
    smoke_protocol::{CaseListing, HarnessOutcome, ListedCase},
    vars,
};
use gpu_watch::Dropping;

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
    report: &mut SmokeReport,
) -> Result<()> {
    let watcher = testbed.watcher()?;
    if watcher.is_some() {
        report.coverage = Some(KernelCoverage::of(testbed.build, &testbed.driver)?);
    }
    for program in testbed.build.programs.iter().filter(|program| program.is_smoke()) {
        let listing = list(testbed, program)?;
        for case in &listing.cases {
            let runner = CaseRunner { testbed, watcher: watcher.as_ref(), program, case };
            runner.run(&listing, blockable, report)?;
        }
    }
    Ok(())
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
    watcher: Option<&'a CheckedWatcher>,
    program: &'a TestProgram,
    case: &'a ListedCase,
}

impl CaseRunner<'_> {
    fn run(
        &self,
        listing: &CaseListing,
        blockable: &[&Gpu],
        report: &mut SmokeReport,
    ) -> Result<()> {
        let Testbed { build, driver, host, .. } = self.testbed;
        let mut passed_on = Vec::new();
        for gpu in &driver.gpus {
            let modules = plan::modules_of_case(build, self.program, self.case, gpu);
            for planned in
                plan::runs_of_case(self.case, listing.groups.as_ref(), &modules, gpu, driver.cuda)
            {
                let (outcome, seconds) = match planned.step {
                    CaseStep::Settled(outcome) => (outcome, 0.0),
                    CaseStep::Start { switch } => {
                        let (said, ended) = self.start(&host.selecting(gpu), switch.as_slice())?;
                        (
                            verdict::of_case(said, &ended, gpu, &modules),
                            ended.duration.as_secs_f64(),
                        )
                    }
                };
                if matches!(outcome, CaseOutcome::Passed { .. }) && !passed_on.contains(&gpu) {
                    passed_on.push(gpu);
                }
                self.record(report, Some(gpu.index), planned.mode, outcome, seconds);
            }
        }
        let Some(first) = passed_on.first() else { return Ok(()) };
        let start = Instant::now();
        let is_blockable = blockable.contains(first);
        report.lacks_no_code_control |= !is_blockable;
        let mut error = self.run_controls(is_blockable.then(|| host.selecting(first)))?;
        if let Some((watcher, coverage)) = self.watcher.zip(report.coverage.as_mut()) {
            for gpu in passed_on {
                if error.is_none() {
                    error = self.check_launches(watcher, gpu, coverage)?;
                }
            }
        }
        let outcome =
            error.map_or(CaseOutcome::Passed { values: 0 }, |error| CaseOutcome::Failed { error });
        self.record(report, None, Some(RunMode::Control), outcome, start.elapsed().as_secs_f64());
        Ok(())
    }

    /// Gives the fault of the first control that the case does not fail.
    fn run_controls(&self, blockable: Option<String>) -> Result<Option<Error>> {
        for control in plan::controls(blockable) {
            let (said, ended) = self.start(&control.visible, control.switches)?;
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
        coverage: &mut KernelCoverage,
    ) -> Result<Option<Error>> {
        let visible = self.testbed.host.selecting(gpu);
        let watched = |dropping: Dropping<'_>, timeout| {
            self.start_with(&visible, &[], |command| watcher.run(command, dropping, timeout))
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
            coverage.add(&launches);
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
        let ended = run(command)?;
        Ok((read_json(&file), ended))
    }

    fn record(
        &self,
        report: &mut SmokeReport,
        gpu: Option<usize>,
        mode: Option<RunMode>,
        outcome: CaseOutcome,
        seconds: f64,
    ) {
        let package = self.program.package.clone();
        let (case, group) = (self.case.name.clone(), self.case.needs.group.clone());
        let run = CaseRun { package, case, group, gpu, mode, outcome, seconds };
        let text = format!("{}: {}", report.label(&run), run.outcome.describe(mode));
        self.testbed.listener.tell(RunEvent::TestEnded { verb: "Case", text });
        report.runs.push(run);
    }
}
