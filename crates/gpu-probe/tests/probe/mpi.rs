//! MPI's three answers, against fakes that give each combination.

use gpu_probe::mpi::{CudaAnswer, Mpi};
use libtest_mimic::Trial;

use crate::{
    fakes::{self, Fake},
    sandbox::{Sandbox, assert_has, link},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        the_launchers_library_wins_over_the_loaders,
        without_a_launcher_the_loaders_library_answers,
        the_query_is_made_after_init,
        support_that_is_switched_off_names_the_switch,
        a_missing_symbol_or_a_crash_is_unknown,
    ]
}

/// Installs `library` with an `mpirun`, and links that into the sandbox's `PATH`.
fn installed(library: &Fake) -> Sandbox {
    let sandbox = Sandbox::new();
    library.build(&sandbox.path("mpich/lib"));
    fakes::script(&sandbox.path("mpich/bin/mpiexec.hydra"), "echo HYDRA build details:");
    link(sandbox.path("mpich/bin/mpiexec.hydra"), &sandbox.path("bin/mpirun"));
    sandbox
}

fn probe(sandbox: &Sandbox, gpu_switch: &str) -> Mpi {
    let prober = sandbox.prober(&["other"]).envs([("MPIR_CVAR_ENABLE_GPU", gpu_switch)]);
    Mpi::probe(&prober).unwrap().unwrap()
}

fn the_launchers_library_wins_over_the_loaders() {
    let sandbox = installed(&Fake::mpich("--with-cuda=no", Some("return 0;")));
    Fake::mpich("--with-cuda", Some("return 1;")).build(&sandbox.path("other"));
    Fake::new("libmpi.so.40", "").build(&sandbox.path("mpich/lib"));
    let mpi = probe(&sandbox, "0");
    assert_eq!(mpi.library, sandbox.path("mpich/lib/libmpi.so.12"));
    assert_eq!(mpi.to_string(), "MPICH 4.3.1 (built with CUDA: no, reports CUDA at run time: no)");
    assert_eq!(mpi.warnings(), []);
}

fn without_a_launcher_the_loaders_library_answers() {
    let sandbox = Sandbox::new();
    let library = sandbox.path("other/libmpi.so.40");
    std::fs::rename(Fake::mpich("", None).build(&sandbox.path("other")), &library).unwrap();
    let mpi = probe(&sandbox, "");
    assert_eq!(mpi.library, library);
    let launch = mpi.two_ranks("program".as_ref(), [("A", "1")]);
    assert_has(&sandbox.machine_error(launch), "there is no `mpirun` on PATH");
}

fn the_query_is_made_after_init() {
    let mpi = probe(&installed(&Fake::mpich("", Some("return started;"))), "");
    assert!(mpi.is_cuda_aware());
    assert_eq!((mpi.built_with_cuda, mpi.switch), (CudaAnswer::Yes, None));
}

fn support_that_is_switched_off_names_the_switch() {
    let sandbox = installed(&Fake::mpich("--with-cuda=/opt/cuda", Some("return 0;")));
    let off = probe(&sandbox, "0");
    assert_eq!((off.built_with_cuda, off.cuda_at_run_time), (CudaAnswer::Yes, CudaAnswer::No));
    assert_has(&off.warnings()[0].to_string(), "set MPIR_CVAR_ENABLE_GPU=1");
    assert_eq!(probe(&sandbox, "1").switch, None);
}

fn a_missing_symbol_or_a_crash_is_unknown() {
    for (query, fault) in
        [(None, "lacks MPIX_Query_cuda_support"), (Some(fakes::ABORT), "crashed with signal 6")]
    {
        let mpi = probe(&installed(&Fake::mpich("--with-cuda", query)), "");
        assert!(!mpi.is_cuda_aware());
        assert_eq!(
            (mpi.built_with_cuda, mpi.cuda_at_run_time),
            (CudaAnswer::Yes, CudaAnswer::Unknown)
        );
        assert_has(&mpi.warnings()[0].message, fault);
    }
}
