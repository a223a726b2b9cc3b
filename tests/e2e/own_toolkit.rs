//! A machine that has a toolkit of its own, CUDA 12.4, and an empty store.

use std::fs;

use gpu_core::vars;

use crate::support::{Project, Run, tools};

fn on_the_machine(project: &Project, run: Run) -> Run {
    let run = run.env(vars::HOME, project.beside("store"));
    run.env("CUDA_HOME", tools::folder("GPU_TEST_OWN_TOOLKIT"))
        .env("NVCC_CCBIN", tools::locked_compiler())
}

fn without_lock() -> Project {
    let project = Project::new();
    project.policy("archs = 80").use_machines_compiler();
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    project
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn with_no_network_it_is_locked_by_its_versions_and_gets_its_packages_later() {
    let project = without_lock();
    let gpu = |line| on_the_machine(&project, project.gpu(line));
    // It has this library of its own, and there is no list of packages to say otherwise.
    project
        .write("include/value.h", "#include <nvjpeg.h>\n#define VALUE __CUDACC_VER_MINOR__ * 1000");
    for line in ["lock --offline", "exec --offline -- nvcc --version", "build --offline", "build"] {
        fs::remove_file(project.root.join("gpu.lock")).ok();
        gpu(line).without_network().ok().says("is locked by its versions");
    }
    project.assert_stores(4000);
    let lock = project.read("gpu.lock");
    assert!(lock.contains("nvcc = \"12.4.") && !lock.contains("packages"), "{lock}");
    gpu("build --frozen").ok().never_says("Compiling");
    gpu("lock").without_network().ok().says("stays locked by its versions");
    gpu("sync --locked").without("CUDA_HOME").fails(3, "gpu.lock names no packages");

    gpu("lock").ok();
    let nvcc = lock.lines().find(|line| line.starts_with("nvcc = ")).unwrap();
    let lock = project.read("gpu.lock");
    assert!(lock.contains(nvcc) && lock.contains("cuda-nvcc-impl"), "{lock}");
    gpu("lock --check").ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn init_with_no_network_takes_it() {
    let project = without_lock();
    on_the_machine(&project, project.gpu("init --offline")).ok();
    let manifest = project.read("Cargo.toml");
    assert!(
        manifest.contains("toolkit = \"12.4\"") && !manifest.contains("host-compiler"),
        "{manifest}"
    );
    on_the_machine(&project, project.gpu("build --offline")).ok().says("Verified 1 kernel");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_contributor_may_build_off_the_lock_but_never_ship_that() {
    let project = Project::new();
    let lock = project
        .write("include/value.h", "#define VALUE __CUDACC_VER_MINOR__ * 1000")
        .read("gpu.lock");
    on_the_machine(&project, project.cargo("build")).exits(101).says("CARGO_GPU_UNLOCKED=1");
    let unlocked = |run| on_the_machine(&project, run).env(vars::UNLOCKED, "1").without_network();
    unlocked(project.gpu("build")).ok().says("CARGO_GPU_UNLOCKED is set, so CUDA 12.4.");
    project.assert_stores(4000);
    unlocked(project.cargo("build")).ok().says("is set, so CUDA 12.4.").never_says("Compiling");
    for line in ["build --locked", "build --bundle bundle.tgz", "smoke --remote nowhere"] {
        unlocked(project.gpu(line)).fails(2, "does not allow CARGO_GPU_UNLOCKED");
    }
    assert_eq!(project.read("gpu.lock"), lock);
    project.gpu("build").ok();
    project.assert_stores(9000);
}
