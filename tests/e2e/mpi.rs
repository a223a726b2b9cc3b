//! MPI in `detect` and `smoke --mpi`, with the real Open MPI and MPICH on one machine.

use std::path::PathBuf;

use crate::support::{Project, Run, doubles, fakes::Fake, repository, script, tools, write};

/// What halo.ptx does, for the double.
const HALO: &str = "extern \"C\" __global__ void cargo_gpu_halo(unsigned char* halo, unsigned count, unsigned first) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) halo[i] = (first + i) % 251;
}";

fn smoke(project: &Project, bin: PathBuf) -> Run {
    write(&project.beside("halo.cu"), HALO);
    let kernels = doubles::kernels(&[project.beside("halo.cu")], "cargo_gpu_halo");
    project
        .gpu("smoke --load-only --mpi")
        .on_gpus("86")
        .env("DOUBLE_KERNELS", kernels)
        .first_on_path(&bin)
}

#[test]
#[ignore = "needs a toolkit and MPI"]
fn two_ranks_exchange_through_the_host_where_mpi_is_not_cuda_aware() {
    let project = Project::new();
    for (variable, name, built) in
        [("GPU_TEST_OPENMPI", "Open MPI", "yes"), ("GPU_TEST_MPICH", "MPICH", "no")]
    {
        let bin = tools::folder(variable).join("bin");
        let mpi = &project.gpu("detect").first_on_path(&bin).report()["mpi"];
        assert_eq!(
            [&mpi["implementation"], &mpi["built-with-cuda"], &mpi["cuda-at-run-time"]],
            [name, built, "no"]
        );
        smoke(&project, bin).ok().says(name).says("halo exchange staged through the host: ok");
    }
    let bin = tools::folder("GPU_TEST_OPENMPI").join("bin");
    project
        .gpu("detect")
        .first_on_path(&bin)
        .ok()
        .says("to switch CUDA on: OMPI_MCA_opal_cuda_support=true");
    smoke(&project, bin).env("DOUBLE_LAUNCH", "nothing").fails(1, "byte 0 from rank");
}

#[test]
#[ignore = "needs a toolkit and MPI"]
fn an_mpi_that_claims_cuda_support_gets_device_pointers() {
    let (project, real) = (Project::new(), tools::folder("GPU_TEST_MPICH"));
    // The real library, with another answer to the one question.
    let claiming = project.beside("claiming");
    let library = Fake::new("libmpi.so.12", "int MPIX_Query_cuda_support() { return 1; }");
    let mut bytes = std::fs::read(real.join("lib/libmpi.so.12")).unwrap();
    let at = bytes.windows(13).position(|it| it == b"libmpi.so.12\0").unwrap();
    bytes[at..at + 6].copy_from_slice(b"libown");
    write(&claiming.join("lib/libown.so.12"), bytes);
    let folders = format!("{}:{}", claiming.join("lib").display(), real.join("lib").display());
    let flags = [
        format!("-Wl,--no-as-needed,--disable-new-dtags,-rpath,{folders}"),
        format!("-L{}", claiming.join("lib").display()),
        "-l:libown.so.12".into(),
    ];
    flags.iter().fold(library, |library, flag| library.flag(flag)).build(&claiming.join("lib"));
    script(&claiming.join("bin/mpirun"), &format!("exec {:?} \"$@\"", real.join("bin/mpirun")));

    let smoke = || smoke(&project, claiming.join("bin"));
    smoke().env("DOUBLE_MEMORY", "shared").ok().says("halo exchange with device pointers: ok");
    smoke().fails(1, "claims CUDA support and fails");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_ranks_kernel_assembles_for_old_and_new_gpus() {
    let ptx = repository().join("crates/gpu-runner/src/child/halo.ptx");
    for (toolkit, arch) in tools::toolkits().iter().zip(["-arch=sm_50", "-arch=sm_120"]) {
        Run::new(toolkit.join("bin/ptxas"))
            .args([arch, "-v", "-o", "/dev/null"])
            .arg(&ptx)
            .ok()
            .says("cargo_gpu_halo");
    }
}
