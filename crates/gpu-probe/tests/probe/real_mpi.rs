//! conda-forge's Open MPI and MPICH, in the prefixes `GPU_TEST_OPENMPI` and `GPU_TEST_MPICH`.

use std::{ffi::OsString, path::Path};

use gpu_probe::{
    Prober,
    mpi::{CudaAnswer, Mpi, MpiWorld},
};
use libtest_mimic::Trial;

use crate::{
    fakes,
    sandbox::{Sandbox, link, own_prober, required, this_program},
};

const AWKWARD: &str = "two words, 'quotes\" and $HOME";
const LOADER_PATH: &str = "/nowhere/first:/nowhere/second";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        open_mpi_is_built_with_cuda_and_switched_off,
        mpich_is_built_without_cuda,
        two_open_mpi_ranks_exchange_bytes,
        two_mpich_ranks_exchange_bytes,
    ]
}

fn prober(prefix: &str) -> Prober {
    let mut path = OsString::from(required(prefix).join("bin"));
    path.push(":/usr/bin:/bin");
    own_prober().envs([("PATH", path)])
}

fn probe(prober: &Prober) -> Mpi {
    let mpi = Mpi::probe(prober).unwrap().unwrap();
    assert_eq!(mpi.fault, None);
    assert!(mpi.version.as_ref().unwrap().split('.').all(|part| part.parse::<u32>().is_ok()));
    mpi
}

fn open_mpi_is_built_with_cuda_and_switched_off() {
    let prober = prober("GPU_TEST_OPENMPI");
    let mpi = probe(&prober);
    assert_eq!(mpi.implementation.as_deref(), Some("Open MPI"));
    assert_eq!((mpi.built_with_cuda, mpi.is_cuda_aware()), (CudaAnswer::Yes, false));
    let switch = mpi.switch.unwrap();
    assert_eq!(probe(&prober.envs(switch.split_once('='))).switch, None);
}

fn mpich_is_built_without_cuda() {
    let mpi = probe(&prober("GPU_TEST_MPICH"));
    assert_eq!(mpi.implementation.as_deref(), Some("MPICH"));
    assert_eq!((mpi.built_with_cuda, mpi.cuda_at_run_time), (CudaAnswer::No, CudaAnswer::No));
    assert_eq!(mpi.switch, None);
}

fn two_open_mpi_ranks_exchange_bytes() {
    exchange("GPU_TEST_OPENMPI");
}

fn two_mpich_ranks_exchange_bytes() {
    exchange("GPU_TEST_MPICH");
}

fn exchange(prefix: &str) {
    let mpi = probe(&prober(prefix));
    let sandbox = Sandbox::new();
    let program = sandbox.path("a folder/rank");
    link(this_program(), &program);
    let env = [("FORWARDED", AWKWARD), ("LD_LIBRARY_PATH", LOADER_PATH)];
    let mut mpirun = mpi.two_ranks(&program, env).unwrap();
    let output = fakes::run(mpirun.arg("__rank").arg(&mpi.library));
    let mut done: Vec<_> = output.lines().filter(|line| line.ends_with("is done")).collect();
    done.sort_unstable();
    let cuda = mpi.cuda_at_run_time == CudaAnswer::Yes;
    assert_eq!(done, [0, 1].map(|rank| format!("rank {rank} with CUDA {cuda} is done")));
}

/// What each of the two ranks does.
pub(crate) fn rank(library: &Path) {
    assert_eq!(std::env::var("FORWARDED").unwrap(), AWKWARD);
    assert_eq!(std::env::var("LD_LIBRARY_PATH").unwrap(), LOADER_PATH);
    let world = MpiWorld::init(library).unwrap();
    assert!(MpiWorld::init(library).is_err());
    assert_eq!(world.size(), 2);
    let (rank, peer) = (world.rank(), 1 - world.rank());

    // Large enough that it is not sent eagerly, and of another length each way.
    let message =
        |rank: usize| Vec::from_iter((0..300_000 + rank).map(|index| (index + rank) as u8));
    let mut received = vec![0; 400_000];
    let count = world.sendrecv(peer, &message(rank), &mut received).unwrap();
    assert!(received[..count] == message(peer));

    assert_eq!(world.sendrecv(peer, &[], &mut []), Ok(0));
    // SAFETY: both lengths are zero.
    assert_eq!(unsafe { world.sendrecv_raw(peer, 0, 0, 0, 0) }, Ok(0));
    assert!(world.sendrecv(peer, &[1; 8], &mut [0; 4]).is_err());
    assert!(world.sendrecv(2, &[], &mut []).is_err());
    let cuda = world.reports_cuda();
    world.finalize().unwrap();
    println!("rank {rank} with CUDA {cuda} is done");
}
