//! Runs the cases of each smoke test, each in a process of its own.

use anyhow::Result;
use gpu_core::{
    Error,
    case_needs::UnmetNeed,
    crate_groups::CrateGroups,
    ending::Ending,
    machine::Gpu,
    smoke_protocol::{self, CaseListing, HarnessOutcome, ListedCase},
    vars,
};

use super::{
    explain,
    fit::{self, DISABLE_JIT, FORCE_JIT, Mode, Pass},
    report::{Outcome, Report, Run},
};
use crate::{
    bundle::{Module, Program},
    run::{
        Stage, child, interrupt,
        process::{self, Ended},
    },
};

/// `unloadable` are the GPUs on which [`fit::NO_CODE`] is known to stop modules from loading.
pub(super) fn run_all(stage: &Stage<'_>, unloadable: &[&Gpu], report: &mut Report) -> Result<()> {
    for program in stage.suite.programs.iter().filter(|program| program.is_smoke()) {
        let listing = list(stage, program)?;
        if program.modules.is_empty() {
            return Err(Error::check(format!(
                "{} holds none of the modules that were built",
                program.name()
            ))
            .hint("have its launchers load the items of gpu.rs, and no other copy of the kernels")
            .into());
        }
        for case in &listing.cases {
            Trial { stage, program, case }.run(listing.groups.as_ref(), unloadable, report)?;
        }
    }
    Ok(())
}

fn not_run(unmet: UnmetNeed) -> Outcome {
    match unmet {
        UnmetNeed::Skipped(reason) => Outcome::Skipped { reason },
        UnmetNeed::Missing(why) | UnmetNeed::Invalid(why) => {
            Outcome::Failed { error: Error::check(why) }
        }
    }
}

fn list(stage: &Stage<'_>, program: &Program) -> Result<CaseListing> {
    let folder = interrupt::scratch_folder()?;
    let file = folder.path().join("listing.json");
    let mut command = stage.for_test(&program.file, program);
    // The flag keeps a program with another harness from running its tests.
    command.env(vars::SMOKE_LIST, &file).arg("--list");
    let ended = process::run(command, stage.timeout)?;
    let name = program.name();
    let error = match child::read::<CaseListing>(&file) {
        Some(listing) if listing.format == smoke_protocol::FORMAT => return Ok(listing),
        None if ended.ending == Ending::Exited(0) => {
            Error::check(format!("{name} has no smoke case"))
                .hint("set `harness = false` for it, and call `gpu_smoke::run!` from its `main`")
        }
        None if process::could_not_load(&ended) => {
            Error::machine(format!("{name} cannot start here"))
                .hint(process::how_to_load(&ended))
                .note(ended.output)
        }
        None => Error::check(format!("{name} {ended} when asked for its cases"))
            .note(ended.output)
            .hint("run it with `--list`"),
        Some(_) => {
            Error::input(format!("{name} has a newer gpu-smoke")).hint("update cargo-gpu-cuda")
        }
    };
    Err(error.into())
}

struct Trial<'a> {
    stage: &'a Stage<'a>,
    program: &'a Program,
    case: &'a ListedCase,
}

impl Trial<'_> {
    fn run(
        &self,
        groups: Option<&CrateGroups>,
        unloadable: &[&Gpu],
        report: &mut Report,
    ) -> Result<()> {
        let (Self { stage, case, .. }, mut passed_on) = (self, None);
        for gpu in &stage.driver.gpus {
            if let Err(unmet) = case.needs.applies(groups, gpu.arch) {
                self.record(report, Some(gpu), None, (not_run(unmet), 0.0));
                continue;
            }
            for pass in fit::passes(&self.modules(gpu), gpu, stage.driver.cuda, case.forced_jit) {
                let (mode, result) = match pass {
                    Pass::Run(mode, variable) => (mode, self.on(gpu, variable)?),
                    Pass::DriverTooOld(needs) => {
                        (Mode::Jit, (Outcome::DriverTooOld { needs }, 0.0))
                    }
                };
                passed_on = passed_on.or(matches!(result.0, Outcome::Passed { .. }).then_some(gpu));
                self.record(report, Some(gpu), Some(mode), result);
            }
        }
        if let Some(gpu) = passed_on {
            let result = self.control(unloadable.contains(&gpu).then_some(gpu))?;
            self.record(report, None, Some(Mode::Control), result);
        }
        Ok(())
    }

    fn record(
        &self,
        report: &mut Report,
        gpu: Option<&Gpu>,
        mode: Option<Mode>,
        (outcome, seconds): (Outcome, f64),
    ) {
        let (package, case, group) =
            (self.program.package.clone(), self.case.name.clone(), self.case.needs.group.clone());
        let run =
            Run { package, case, group, gpu: gpu.map(|gpu| gpu.index), mode, outcome, seconds };
        if !self.stage.ui.has_bars() {
            self.stage
                .ui
                .status("Case", format!("{}: {}", report.label(&run), run.outcome.describe(mode)));
        }
        report.runs.push(run);
    }

    /// Those that the case is taken to load: what its program holds, less other cases' groups.
    fn modules(&self, gpu: &Gpu) -> Vec<&Module> {
        let is_usable =
            |module: &&Module| self.program.holds(module) && module.gate.admits(gpu.arch);
        let held = || self.stage.suite.modules.iter().filter(is_usable);
        let own: Vec<_> =
            held().filter(|it| it.group.is_none() || it.group == self.case.needs.group).collect();
        if own.is_empty() { held().collect() } else { own }
    }

    fn on(&self, gpu: &Gpu, variable: Option<&str>) -> Result<(Outcome, f64)> {
        let (outcome, ended) = self.start(&self.stage.host.selecting(gpu), variable.as_slice())?;
        let seconds = ended.duration.as_secs_f64();
        let (error, code) = match (outcome, ended.ending) {
            (Some(HarnessOutcome::Passed { values: values @ 1.., .. }), Ending::Exited(0)) => {
                return Ok((Outcome::Passed { values }, seconds));
            }
            (Some(HarnessOutcome::Passed { .. }), Ending::Exited(0)) => (
                Error::check("it compared no value").hint("compare its results through `Check`"),
                None,
            ),
            (Some(HarnessOutcome::Failed { message, cuda_error }), _) => {
                (Error::check(message), cuda_error)
            }
            _ => (unfinished(&ended), None),
        };
        Ok((
            Outcome::Failed { error: explain::driver_error(error, code, gpu, &self.modules(gpu)) },
            seconds,
        ))
    }

    /// Runs it with the GPUs hidden, and then on `gpu` with no code that loads. It must fail both times.
    fn control(&self, gpu: Option<&Gpu>) -> Result<(Outcome, f64)> {
        let hidden = (String::new(), &[][..], "with no GPU");
        let unloadable = gpu.map(|gpu| {
            (self.stage.host.selecting(gpu), &fit::NO_CODE[..], "when no kernel can load")
        });
        let mut seconds = 0.0;
        for (visible, variables, how) in [hidden].into_iter().chain(unloadable) {
            let (outcome, ended) =
                self.start(&visible, &[variables, &[vars::SMOKE_CONTROL]].concat())?;
            seconds += ended.duration.as_secs_f64();
            let error = match (outcome, ended.ending) {
                (Some(HarnessOutcome::Passed { .. }), _) => {
                    Error::check(format!("it passes {how}, so it tests a CPU fallback"))
                        .hint("call the launcher itself, and let its error fail the case")
                }
                (_, Ending::TimedOut) => unfinished(&ended),
                _ => continue,
            };
            return Ok((Outcome::Failed { error }, seconds));
        }
        Ok((Outcome::Passed { values: 0 }, seconds))
    }

    /// Each of `variables` is set to 1.
    fn start(&self, visible: &str, variables: &[&str]) -> Result<(Option<HarnessOutcome>, Ended)> {
        let _spinner = self.stage.ui.spinner("Running", &self.case.name);
        let folder = interrupt::scratch_folder()?;
        let file = folder.path().join("outcome.json");
        let mut command = self.stage.for_test(&self.program.file, self.program);
        command.args(["--exact", "--", &self.case.name]).env(vars::SMOKE_OUTCOME, &file);
        command.env("CUDA_VISIBLE_DEVICES", visible).env_remove(DISABLE_JIT).env_remove(FORCE_JIT);
        command.envs(variables.iter().map(|name| (name, "1")));
        let ended = process::run(command, self.stage.timeout)?;
        Ok((child::read(&file), ended))
    }
}

fn unfinished(ended: &Ended) -> Error {
    let hint = match ended.ending {
        Ending::TimedOut => "look for a barrier that some threads miss, or raise `--timeout`",
        _ => "run the case alone with `cargo test --test smoke -- NAME`",
    };
    Error::check(format!("it {ended}")).note(&ended.output).hint(hint)
}
