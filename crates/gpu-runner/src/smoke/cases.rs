//! Carries out the planned runs of each smoke case, each in a process of its own.

use std::process::Command;

use anyhow::Result;
use gpu_core::{
    machine::Gpu,
    smoke_protocol::{CaseListing, HarnessOutcome, ListedCase},
    vars,
};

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
};

/// `blockable` are the GPUs on which [`plan::NO_CODE`] is known to stop modules from loading.
pub(super) fn run_all(
    testbed: &Testbed<'_>,
    blockable: &[&Gpu],
    report: &mut SmokeReport,
) -> Result<()> {
    for program in testbed.build.programs.iter().filter(|program| program.is_smoke()) {
        let listing = list(testbed, program)?;
        for case in &listing.cases {
            CaseRunner { testbed, program, case }.run(&listing, blockable, report)?;
        }
    }
    Ok(())
}

/// Shows the driver only the `visible` GPUs, and sets each of `switches` to 1.
pub(super) fn steer_driver(command: &mut Command, visible: &str, switches: &[&str]) {
    command.env("CUDA_VISIBLE_DEVICES", visible).env_remove(DISABLE_JIT).env_remove(FORCE_JIT);
    command.envs(switches.iter().map(|name| (name, "1")));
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
        let mut passed_on = None;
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
                if matches!(outcome, CaseOutcome::Passed { .. }) {
                    passed_on.get_or_insert(gpu);
                }
                self.record(report, Some(gpu.index), planned.mode, outcome, seconds);
            }
        }
        let Some(gpu) = passed_on else { return Ok(()) };
        self.run_controls(blockable.contains(&gpu).then(|| host.selecting(gpu)), report)
    }

    fn run_controls(&self, blockable: Option<String>, report: &mut SmokeReport) -> Result<()> {
        let mut outcome = CaseOutcome::Passed { values: 0 };
        let mut seconds = 0.0;
        for control in plan::controls(blockable) {
            let (said, ended) = self.start(&control.visible, control.switches)?;
            seconds += ended.duration.as_secs_f64();
            if let Err(error) = verdict::of_control(said, &ended, control.condition) {
                outcome = CaseOutcome::Failed { error };
                break;
            }
        }
        self.record(report, None, Some(RunMode::Control), outcome, seconds);
        Ok(())
    }

    /// Gives what the harness said, if it got that far, and how its process ended.
    fn start(
        &self,
        visible: &str,
        switches: &[&str],
    ) -> Result<(Option<HarnessOutcome>, EndedProcess)> {
        let _activity = self.testbed.listener.begin("Running", &self.case.name, None);
        let folder = interrupt::scratch_folder()?;
        let file = folder.path().join("outcome.json");
        let mut command = self.testbed.command(&self.program.file, self.program);
        command.args(["--exact", "--", &self.case.name]).env(vars::SMOKE_OUTCOME, &file);
        steer_driver(&mut command, visible, switches);
        let ended = process::run(command, self.testbed.timeout)?;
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
