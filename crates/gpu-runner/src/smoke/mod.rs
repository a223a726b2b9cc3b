//! Proves that the kernels run: each module loads on each GPU, and each case gives the right values.
//!
//! `plan` says what to run, this file and `cases` run it, and `verdict` judges what came of it.

mod cases;
mod explain;
mod plan;
mod report;
mod verdict;

use std::num::NonZeroUsize;

use anyhow::Result;
use gpu_core::{Error, join, machine::Gpu};
use gpu_probe::mpi::Mpi;

pub use self::report::SmokeReport;
use self::{
    plan::{DISABLE_JIT, NO_CODE},
    report::{GpuLoad, MpiExchange},
};
use crate::{
    child::{self, ChildTask},
    ci::CiCheck,
    command_line::CommandLine,
    fit::{self, PickedImage},
    listener::RunEvent,
    side_by_side,
    suite::{Suite, Testbed},
};

pub struct SmokeSuite {
    pub load_only: bool,
    pub mpi: bool,
    /// How many cases run at once, if the user said so.
    pub test_jobs: Option<NonZeroUsize>,
}

impl Suite for SmokeSuite {
    type Results = SmokeReport;

    const NAME: &str = "smoke";
    const TIMEOUT_SECONDS: u32 = 120;
    const SANITIZES: bool = false;
    const NEEDS_KERNEL_CRATE: bool = true;

    fn run(&self, testbed: &Testbed<'_>, report: &mut SmokeReport) -> Result<()> {
        let Testbed { build, driver, .. } = testbed;
        report.driver = driver.cuda;
        report.gpus.clone_from(&driver.gpus);
        report.load_only = self.load_only;
        let mpi = self.mpi.then(|| find_mpi(testbed)).transpose()?;
        let picks = driver.gpus.iter().map(|gpu| fit::picks(build, gpu, driver.cuda));
        let mut blockable = Vec::new();
        for (gpu, picks) in driver.gpus.iter().zip(picks.collect::<Result<Vec<_>, _>>()?) {
            report.loads.push(load(testbed, gpu, &picks, &[])?);
            // NVIDIA does not document the two variables together, so a control run uses them
            // only where they are seen to stop modules from loading.
            if !self.load_only && load(testbed, gpu, &picks, &NO_CODE).is_err() {
                blockable.push(gpu);
            }
        }
        if !self.load_only {
            cases::run_all(testbed, &blockable, self.test_jobs, report)?;
            for warning in verdict::of_suite(report, build)? {
                testbed.listener.tell(RunEvent::Warning(warning));
            }
        }
        if let Some(mpi) = mpi
            && let Some(error) = &report.mpi.insert(exchange(testbed, &mpi)?).error
        {
            return Err(error.clone().into());
        }
        Ok(())
    }

    fn ci_checks(report: &SmokeReport) -> Vec<CiCheck> {
        report.ci_checks()
    }

    fn add_remote_arguments(&self, line: &mut CommandLine) {
        line.switch("--load-only", self.load_only);
        line.switch("--mpi", self.mpi);
        side_by_side::add_remote_arguments(self.test_jobs, line);
    }
}

fn load(
    testbed: &Testbed<'_>,
    gpu: &Gpu,
    picks: &[PickedImage<'_>],
    switches: &[&str],
) -> Result<GpuLoad> {
    let _activity = testbed.listener.begin("Loading", &format!("modules on {gpu}"), None);
    let modules = plan::modules_to_load(picks, gpu)?;
    let kernels = modules.iter().map(|module| module.kernels.len()).sum();
    let mut command = testbed.host.command(std::env::current_exe()?);
    command.env("CUDA_MODULE_LOADING", "EAGER");
    cases::steer_driver(&mut command, &testbed.host.selecting(gpu), switches);
    let reply = child::ask(command, &ChildTask::Load(modules), testbed.timeout)?;
    verdict::of_load(&reply, gpu, picks)?;
    let seconds = reply.ended.duration.as_secs_f64();
    Ok(GpuLoad { gpu: gpu.index, modules: picks.len(), kernels, seconds })
}

fn find_mpi(testbed: &Testbed<'_>) -> Result<Mpi> {
    let _activity = testbed.listener.begin("Checking", "MPI", None);
    let mpi = Mpi::probe(&testbed.host.prober()?)?.ok_or_else(|| {
        Error::machine("this machine has no MPI")
            .hint("install Open MPI or MPICH, and put `mpirun` on PATH")
    })?;
    for warning in mpi.warnings() {
        testbed.listener.tell(RunEvent::Warning(warning.to_string()));
    }
    Ok(mpi)
}

fn exchange(testbed: &Testbed<'_>, mpi: &Mpi) -> Result<MpiExchange> {
    let _activity = testbed.listener.begin("Running", "two MPI ranks", None);
    let name = join([&mpi.implementation, &mpi.version].into_iter().flatten(), " ");
    let mut command = mpi.two_ranks(&std::env::current_exe()?, &testbed.host.env)?;
    command.env_remove(DISABLE_JIT);
    let task = ChildTask::Rank { library: mpi.library.clone(), is_cuda_aware: mpi.is_cuda_aware() };
    let reply = child::ask(command, &task, testbed.timeout)?;
    Ok(verdict::of_exchange(&reply, if name.is_empty() { "MPI" } else { &name }))
}
