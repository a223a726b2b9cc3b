//! Starts the two ranks of `smoke --mpi`, and judges what they leave behind.

use anyhow::Result;
use gpu_core::{Error, ending::Ending, join};
use gpu_probe::mpi::Mpi;

use super::{
    fit::DISABLE_JIT,
    rank::{self, Progress},
    report::Exchange,
};
use crate::run::{
    Stage,
    child::{self, Task},
    interrupt,
};

pub(super) fn find(stage: &Stage<'_>) -> Result<Mpi> {
    let _spinner = stage.ui.spinner("Checking", "MPI");
    let found = Mpi::probe(&stage.host.prober()?)?;
    let mpi = found.ok_or_else(|| {
        Error::machine("this machine has no MPI")
            .hint("install Open MPI or MPICH, and put `mpirun` on PATH")
    })?;
    mpi.warnings().iter().for_each(|warning| stage.ui.warn(warning));
    Ok(mpi)
}

pub(super) fn exchange(stage: &Stage<'_>, mpi: &Mpi) -> Result<Exchange> {
    let _spinner = stage.ui.spinner("Running", "two MPI ranks");
    let implementation = join([&mpi.implementation, &mpi.version].into_iter().flatten(), " ");
    let implementation = if implementation.is_empty() { "MPI".to_owned() } else { implementation };
    let folder = interrupt::scratch_folder()?;
    let mut command = mpi.two_ranks(&std::env::current_exe()?, &stage.host.env)?;
    command.env_remove(DISABLE_JIT);
    let task = Task::Rank { library: mpi.library.clone(), is_cuda_aware: mpi.is_cuda_aware() };
    let ended = child::start(command, &task, folder.path(), stage.timeout)?;

    let ranks: Vec<Progress> =
        (0..2).filter_map(|it| child::read(&rank::file(folder.path(), it))).collect();
    let device_pointers = ranks.iter().any(|rank| rank.device_pointers);
    let is_done = ranks.len() == 2
        && ranks.iter().all(|rank| rank.is_done)
        && ended.ending == Ending::Exited(0);
    let error = (!is_done).then(|| {
        let error = match (ranks.iter().any(|rank| rank.is_exchanging), device_pointers) {
            (true, true) => Error::check(format!("{implementation} claims CUDA support and fails"))
                .hint("check that its transports, such as UCX, were built with CUDA; or switch its CUDA support off"),
            (true, false) => Error::check("the halo exchange through the host failed").hint("try a plain MPI program with two ranks"),
            (false, _) => Error::machine("two MPI ranks could not be set up").hint("check that `mpirun -n 2 true` works"),
        };
        error.note(format!("mpirun {ended}")).note(&ended.output)
    });
    Ok(Exchange { implementation, device_pointers, error, seconds: ended.duration.as_secs_f64() })
}
