//! The steps of `smoke` that are no case: loading every module, and the MPI exchange.

use anyhow::Result;
use gpu_core::{Error, machine::Gpu};
use gpu_probe::mpi::Mpi;
use itertools::Itertools;

use crate::{
    Report, RunRequest, Testbed,
    child::{self, ChildTask, load::ModuleToLoad},
    execute::steer_driver,
    fit::{self, PickedImage},
    judge,
    listener::RunEvent,
    plan::smoke::{DISABLE_JIT, NO_CODE},
    report::{GpuLoad, MpiExchange},
};

/// Gives the GPUs on which [`NO_CODE`] stops modules from loading. NVIDIA does not document those
/// two variables together, so a control uses them only where they are seen to work.
pub(super) fn load_modules<'a>(
    request: &RunRequest,
    testbed: &'a Testbed<'_>,
    report: &mut Report,
) -> Result<Vec<&'a Gpu>> {
    let mut blockable = Vec::new();
    for gpu in &testbed.driver.gpus {
        report.loads.push(load(request, testbed, gpu, &[])?);
        if !request.suite.is_load_only() && load(request, testbed, gpu, &NO_CODE).is_err() {
            blockable.push(gpu);
        }
    }
    Ok(blockable)
}

fn load(
    request: &RunRequest,
    testbed: &Testbed<'_>,
    gpu: &Gpu,
    switches: &[&str],
) -> Result<GpuLoad> {
    let Testbed { machine, build, driver, listener, .. } = testbed;
    let _activity = listener.begin("Loading", &format!("modules on {gpu}"), None);
    let picks = fit::picks(build, gpu, driver.cuda)?;
    let to_load = |pick: &PickedImage<'_>| {
        let kernels = pick.kernels().cloned().collect();
        ModuleToLoad { file: pick.module.file.clone(), output: pick.module.output, kernels }
    };
    let modules = picks.iter().map(to_load).collect_vec();
    let kernels = modules.iter().map(|module| module.kernels.len()).sum();
    if kernels == 0 {
        let error = Error::check(format!("the build has no kernel for {gpu}"));
        return Err(error
            .hint("check the groups' archs, and the `#if`s around the kernels")
            .into());
    }
    let mut command = machine.this_program()?;
    steer_driver(command.env("CUDA_MODULE_LOADING", "EAGER"), &machine.selecting(gpu), switches);
    let reply =
        child::ask(&machine.supervisor, command, &ChildTask::Load(modules), request.timeout)?;
    judge::smoke_steps::load(&reply, gpu, &picks)?;
    let seconds = reply.process.duration.as_secs_f64();
    Ok(GpuLoad { gpu: gpu.index, modules: picks.len(), kernels, seconds })
}

pub(super) fn find_mpi(testbed: &Testbed<'_>) -> Result<Mpi> {
    let _activity = testbed.listener.begin("Checking", "MPI", None);
    let mpi = Mpi::probe(&testbed.machine.prober()?)?.ok_or_else(|| {
        Error::machine("this machine has no MPI")
            .hint("install Open MPI or MPICH, and put `mpirun` on PATH")
    })?;
    for warning in mpi.warnings() {
        testbed.listener.tell(RunEvent::Warning(warning.to_string()));
    }
    Ok(mpi)
}

pub(super) fn exchange(
    request: &RunRequest,
    testbed: &Testbed<'_>,
    mpi: &Mpi,
) -> Result<MpiExchange> {
    let machine = &testbed.machine;
    let _activity = testbed.listener.begin("Running", "two MPI ranks", None);
    let name = [&mpi.implementation, &mpi.version].into_iter().flatten().join(" ");
    let mut command = mpi.two_ranks(&std::env::current_exe()?, &machine.variables.0)?;
    command.env_remove(DISABLE_JIT);
    let task = ChildTask::Rank { library: mpi.library.clone(), is_cuda_aware: mpi.is_cuda_aware() };
    let reply = child::ask(&machine.supervisor, command, &task, request.timeout)?;
    Ok(judge::smoke_steps::exchange(&reply, if name.is_empty() { "MPI" } else { &name }))
}
