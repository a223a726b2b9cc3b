//! Runs the cases of each smoke test, each in a process of its own.

use anyhow::Result;
use gpu_core::{
    Error,
    machine::Gpu,
    sanitizer::Ending,
    smoke::{self, Case, Listing, Unmet},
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

pub(super) fn run_all(stage: &Stage<'_>, report: &mut Report) -> Result<()> {
    for program in stage.suite.programs.iter().filter(|program| program.is_smoke()) {
        let listing = list(stage, program)?;
        for case in &listing.cases {
            let trial = Trial { stage, program, case };
            let mut passed = false;
            let mut record = |gpu: Option<&Gpu>, mode, (outcome, seconds): (Outcome, f64)| {
                let has_passed = matches!(outcome, Outcome::Passed { .. });
                let (package, case, gpu) =
                    (program.package.clone(), case.name.clone(), gpu.map(|gpu| gpu.index));
                let run = Run { package, case, gpu, mode, outcome, seconds };
                if !stage.ui.has_bars() {
                    stage.ui.status(
                        "Case",
                        format!("{}: {}", report.label(&run), run.outcome.describe(mode)),
                    );
                }
                report.runs.push(run);
                has_passed
            };
            for gpu in &stage.driver.gpus {
                match case.needs.applies(listing.groups.as_ref(), gpu.arch) {
                    Ok(()) => {
                        for pass in fit::passes(
                            &trial.modules(gpu),
                            gpu,
                            stage.driver.cuda,
                            case.forced_jit,
                        ) {
                            passed |= match pass {
                                Pass::Run(mode, variable) => {
                                    record(Some(gpu), Some(mode), trial.on(gpu, variable)?)
                                }
                                Pass::DriverTooOld(needs) => record(
                                    Some(gpu),
                                    Some(Mode::Jit),
                                    (Outcome::DriverTooOld { needs }, 0.0),
                                ),
                            };
                        }
                    }
                    Err(unmet) => drop(record(Some(gpu), None, (not_run(unmet), 0.0))),
                }
            }
            if passed {
                record(None, Some(Mode::Control), trial.control()?);
            }
        }
    }
    Ok(())
}

fn not_run(unmet: Unmet) -> Outcome {
    match unmet {
        Unmet::Skipped(reason) => Outcome::Skipped { reason },
        Unmet::Missing(why) | Unmet::Invalid(why) => Outcome::Failed { error: Error::check(why) },
    }
}

fn list(stage: &Stage<'_>, program: &Program) -> Result<Listing> {
    let folder = interrupt::scratch_folder()?;
    let file = folder.path().join("listing.json");
    let mut command = stage.for_test(&program.file, program);
    // The flag keeps a program with another harness from running its tests.
    command.env(vars::SMOKE_LIST, &file).arg("--list");
    let ended = process::run(command, stage.timeout)?;
    let name = program.name();
    let error = match child::read::<Listing>(&file) {
        Some(listing) if listing.format == smoke::FORMAT => return Ok(listing),
        None if ended.ending == Ending::Exited(0) => {
            Error::check(format!("{name} has no smoke case"))
                .hint("set `harness = false` for it, and call `gpu_smoke::run!` from its `main`")
        }
        None if process::could_not_load(&ended) => Error::machine(format!(
            "{name} cannot start here"
        ))
        .note(ended.output)
        .hint("install that library or pin it in `libraries`; for glibc, build on an older system"),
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
    case: &'a Case,
}

impl Trial<'_> {
    /// Those that the case is taken to load: its own package's, if that has any.
    fn modules(&self, gpu: &Gpu) -> Vec<&Module> {
        let all = || self.stage.suite.modules.iter().filter(|module| module.gate.admits(gpu.arch));
        let is_own = |module: &&Module| {
            module.package == self.program.package
                && (module.group.is_none() || module.group == self.case.needs.group)
        };
        let own: Vec<_> = all().filter(is_own).collect();
        if own.is_empty() { all().collect() } else { own }
    }

    fn on(&self, gpu: &Gpu, variable: Option<&str>) -> Result<(Outcome, f64)> {
        let (outcome, ended) = self.start(&self.stage.host.selecting(gpu), variable)?;
        let seconds = ended.duration.as_secs_f64();
        let (error, code) = match (outcome, ended.ending) {
            (Some(smoke::Outcome::Passed { values: values @ 1.., .. }), Ending::Exited(0)) => {
                return Ok((Outcome::Passed { values }, seconds));
            }
            (Some(smoke::Outcome::Passed { .. }), Ending::Exited(0)) => (
                Error::check("it compared no value").hint("compare its results through `Check`"),
                None,
            ),
            (Some(smoke::Outcome::Failed { message, cuda_error }), _) => {
                (Error::check(message), cuda_error)
            }
            _ => (unfinished(&ended), None),
        };
        Ok((
            Outcome::Failed { error: explain::driver_error(error, code, gpu, &self.modules(gpu)) },
            seconds,
        ))
    }

    fn control(&self) -> Result<(Outcome, f64)> {
        let (outcome, ended) = self.start("", Some(vars::SMOKE_CONTROL))?;
        let outcome = match (outcome, ended.ending) {
            (Some(smoke::Outcome::Passed { .. }), _) => Outcome::Failed {
                error: Error::check("it passes with no GPU, so it tests a CPU fallback")
                    .hint("call the launcher itself, and let its error fail the case"),
            },
            (_, Ending::TimedOut) => Outcome::Failed { error: unfinished(&ended) },
            _ => Outcome::Passed { values: 0 },
        };
        Ok((outcome, ended.duration.as_secs_f64()))
    }

    fn start(
        &self,
        visible: &str,
        variable: Option<&str>,
    ) -> Result<(Option<smoke::Outcome>, Ended)> {
        let _spinner = self.stage.ui.spinner("Running", &self.case.name);
        let folder = interrupt::scratch_folder()?;
        let file = folder.path().join("outcome.json");
        let mut command = self.stage.for_test(&self.program.file, self.program);
        command.args(["--exact", "--", &self.case.name]).env(vars::SMOKE_OUTCOME, &file);
        command.env("CUDA_VISIBLE_DEVICES", visible).env_remove(DISABLE_JIT).env_remove(FORCE_JIT);
        command.envs(variable.map(|name| (name, "1")));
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
