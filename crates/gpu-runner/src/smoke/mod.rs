//! Proves that the kernels run: each module loads on each GPU, and each case gives the right values.

mod cases;
mod explain;
pub(crate) mod fit;
pub(crate) mod load;
mod mpi;
pub(crate) mod rank;
mod report;

use anyhow::Result;
use gpu_core::{Error, ErrorKind, count, gate::Gate, image::Shipped, machine::Gpu};

pub(crate) use self::report::Report;
use self::{
    fit::{DISABLE_JIT, FORCE_JIT},
    report::{Load, Outcome},
};
use crate::{
    bundle::Module,
    run::{
        Stage,
        child::{self, Task},
    },
};

pub(crate) struct Options {
    pub(crate) load_only: bool,
    pub(crate) mpi: bool,
}

pub(crate) fn run(stage: &Stage<'_>, options: &Options, report: &mut Report) -> Result<()> {
    let driver = &stage.driver;
    *report = Report {
        driver: driver.cuda,
        gpus: driver.gpus.clone(),
        load_only: options.load_only,
        ..Report::default()
    };
    let mpi = options.mpi.then(|| mpi::find(stage)).transpose()?;
    let picks = driver.gpus.iter().map(|gpu| fit::picks(stage.suite, gpu, driver.cuda));
    let mut unloadable = Vec::new();
    for (gpu, picks) in driver.gpus.iter().zip(picks.collect::<Result<Vec<_>, _>>()?) {
        report.loads.push(load(stage, gpu, &picks, &[])?);
        // NVIDIA does not document the two together, so the control is used only where it is seen to work.
        if !options.load_only && load(stage, gpu, &picks, &fit::NO_CODE).is_err() {
            unloadable.push(gpu);
        }
    }
    if !options.load_only {
        cases::run_all(stage, &unloadable, report)?;
        conclude(stage, report)?;
    }
    if let Some(mpi) = mpi {
        let exchange = report.mpi.insert(mpi::exchange(stage, &mpi)?);
        exchange.error.clone().map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Each of `variables` is set to 1.
fn load(
    stage: &Stage<'_>,
    gpu: &Gpu,
    picks: &[(&Module, Shipped)],
    variables: &[&str],
) -> Result<Load> {
    let _spinner = stage.ui.spinner("Loading", format!("modules on {gpu}"));
    let wanted = picks.iter().map(|(module, picked)| {
        let held = module.images.iter().filter(|held| held.shipped == *picked);
        let kernels = held.flat_map(|held| held.kernels.clone()).collect();
        load::Wanted { file: module.file.clone(), output: module.output, kernels }
    });
    let wanted: Vec<_> = wanted.collect();
    let kernels = wanted.iter().map(|module| module.kernels.len()).sum();
    if kernels == 0 {
        return Err(Error::check(format!("the build has no kernel for {gpu}"))
            .hint("check the groups' archs, and the `#if`s around the kernels")
            .into());
    }

    let mut command = stage.host.command(std::env::current_exe()?);
    command
        .env("CUDA_VISIBLE_DEVICES", stage.host.selecting(gpu))
        .env("CUDA_MODULE_LOADING", "EAGER");
    command
        .env_remove(DISABLE_JIT)
        .env_remove(FORCE_JIT)
        .envs(variables.iter().map(|it| (it, "1")));
    let (answer, ended) = child::ask_and_watch::<Result<(), load::Failure>>(
        command,
        &Task::Load(wanted),
        stage.timeout,
    )?;
    let error = match answer {
        Some(Ok(())) => return Ok(Load { gpu: gpu.index, modules: picks.len(), kernels, seconds: ended.duration.as_secs_f64() }),
        Some(Err(load::Failure { module, step, code })) => {
            let modules = Vec::from_iter(module.and_then(|index| picks.get(index)).map(|pick| pick.0));
            let error = match modules.first() {
                Some(module) => Error::check(format!("`{}` fails on {gpu}: {step}", module.name)),
                None => Error::machine(format!("{gpu}: {step}")),
            };
            explain::driver_error(error.hint("see what `cargo gpu detect` says of the driver"), code, gpu, &modules)
        }
        None => Error::check(format!("loading the modules on {gpu} {ended}"))
            .note(&ended.output)
            .hint("JIT-compiling large PTX takes minutes: raise `--timeout`, or build SASS for this GPU"),
    };
    Err(error.into())
}

fn conclude(stage: &Stage<'_>, report: &Report) -> Result<(), Error> {
    let failures: Vec<_> = report.failures().collect();
    if !failures.is_empty() {
        // CI may retry a machine's fault, so a fault of the code's must not hide behind one.
        let is_machine = failures.iter().all(|(_, error)| error.kind == ErrorKind::Machine);
        let kind = if is_machine { ErrorKind::Machine } else { ErrorKind::Check };
        let first_line =
            |error: &Error| error.message.lines().next().unwrap_or_default().to_owned();
        return Err(Error::new(kind, format!("{} failed", count(failures.len(), "smoke run")))
            .notes(
                failures
                    .iter()
                    .map(|(run, error)| format!("{}: {}", report.label(run), first_line(error))),
            )
            .hint("each failure is shown in full above the table"));
    }
    if report.runs.is_empty() {
        return Err(no_case());
    }
    let passed = || report.runs.iter().filter(|run| matches!(run.outcome, Outcome::Passed { .. }));
    if let Some(gpu) =
        report.gpus.iter().find(|gpu| !passed().any(|run| run.gpu == Some(gpu.index)))
    {
        return Err(Error::check(format!("every case was skipped on {gpu}"))
            .hint("add a case for this GPU, or hide it with CUDA_VISIBLE_DEVICES"));
    }

    let too_old = report.runs.iter().filter_map(|run| match run.outcome {
        Outcome::DriverTooOld { needs } => Some(needs),
        _ => None,
    });
    if let Some(needs) = too_old.max() {
        stage.ui.warn(format!(
            "the SASS ran, and the PTX was not tried: it needs driver {}",
            needs.as_driver()
        ));
    }
    let is_untested = |module: &&Module| {
        let is_held = stage.suite.programs.iter().any(|it| it.is_smoke() && it.holds(module));
        let has_case =
            module.gate == Gate::default() || passed().any(|run| run.group == module.group);
        report.gpus.iter().any(|gpu| module.gate.admits(gpu.arch)) && !(is_held && has_case)
    };
    let untested: Vec<_> = stage
        .suite
        .modules
        .iter()
        .filter(is_untested)
        .map(|it| format!("{}/{}", it.package, it.name))
        .collect();
    if !untested.is_empty() {
        stage
            .ui
            .warn(format!("these modules load, and no case is for them: {}", untested.join(", ")));
    }
    Ok(())
}

fn no_case() -> Error {
    Error::check("there is no smoke case to run")
        .hint("add tests/smoke.rs with gpu-smoke, or ask for less with `--load-only`")
}
