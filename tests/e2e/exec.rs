//! `exec` gives other tools the lock.

use std::{collections::BTreeMap, path::Path};

use gpu_core::vars;

use crate::{
    running::CUBLAS,
    support::{COMMAND, Project, Run, tools, wait_until, write},
};

#[test]
#[ignore = "needs a toolkit"]
fn a_hint_names_the_file_that_has_the_policy() {
    let project = Project::new();
    project.policy("toolkit = 12.9");
    let inner = project.root.join("python");
    write(&inner.join("gpu.toml"), "toolkit = 12.9");
    let exec =
        |flags| project.gpu(&format!("exec {flags} --toolkit 13.1 -- true")).in_folder(&inner);
    exec("").fails(2, "add it to `toolkit` in gpu.toml");
    exec("--manifest-path ../Cargo.toml")
        .fails(2, "add it to `toolkit` in [workspace.metadata.gpu]");

    write(&inner.join("gpu.toml"), "toolkit = 13.1");
    project.gpu("sync").in_folder(&inner).ok();
    let detect = project.gpu("detect --json --arch 50").in_folder(&inner);
    detect.ok().says("in gpu.toml").never_says("workspace.metadata");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_command_gets_the_toolkit_the_targets_and_env() {
    let project = Project::new();
    project.policy(
        "toolkit = [12.9, 13.1]\narchs = 80\nenv = { OURS = \"a $b\", THEIRS = \"configured\" }",
    );
    let run = project
        .gpu("exec --toolkit 13.1 --arch 90a,8.6,80 -- env")
        .env("THEIRS", "set")
        .env("CUDA_HOME", "/elsewhere");
    let listing = run.ok().says("passing over CUDA_HOME").stdout;
    let variables: BTreeMap<_, _> =
        listing.lines().filter_map(|line| line.split_once('=')).collect();
    let toolkit = variables["CUDA_HOME"];
    let nvcc =
        gpu_host::environment::unwrapped(toolkit.as_ref()).join("bin/nvcc").canonicalize().unwrap();
    assert!(nvcc.starts_with(tools::toolkits()[1].canonicalize().unwrap()));
    for (name, value) in [
        ("CUDAToolkit_ROOT", toolkit),
        ("CUDA_COMPUTE_CAP", "80"),
        ("CUDAARCHS", "80-real;86-real;86-virtual;90a-real"),
        ("TORCH_CUDA_ARCH_LIST", "8.0;8.6+PTX;9.0a"),
        ("OURS", "a $b"),
        ("THEIRS", "set"),
    ] {
        assert_eq!(variables[name], value);
    }
    assert!(variables["PATH"].starts_with(&format!("{toolkit}/bin:")));
    let to_run: Vec<_> = variables["LD_LIBRARY_PATH"].split(':').map(Path::new).collect();
    let has = |name| to_run.iter().any(|folder| folder.join(name).exists());
    assert!(has("libcudart.so.13") && !has("libcuda.so") && !has("libstdc++.so.6"));
}

#[test]
#[ignore = "needs a toolkit"]
fn the_command_gets_archs_and_the_local_gpu() {
    let project = Project::new();
    let run = project.gpu("exec -- printenv CUDAARCHS TORCH_CUDA_ARCH_LIST").on_gpus("90").ok();
    assert_eq!(run.stdout, "80-real;80-virtual;90-real\n8.0+PTX;9.0\n");
}

#[test]
fn a_signal_reaches_the_children_of_a_watched_command() {
    let folder = tempfile::tempdir().unwrap();
    let child = "trap 'touch ended; exit' TERM; touch ready; while :; do sleep 0.1; done";
    let run = Run::new(COMMAND).line("exec --offline --launches * -- sh -c").on_gpus("90");
    let run = run.arg(format!("({child}) & wait")).in_folder(folder.path());
    let running = run.env(vars::HOME, folder.path().join("store")).start();
    wait_until("it runs", || folder.path().join("ready").exists());
    running.signal(libc::SIGTERM);
    wait_until("the child has ended", || folder.path().join("ended").exists());
}

#[test]
fn outside_a_project_launches_are_watched_with_no_toolkit_and_no_lock() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::new(COMMAND).line("exec --offline --launches * -- true").on_gpus("90");
    let run = run.in_folder(folder.path()).env(vars::HOME, folder.path().join("store"));
    run.fails(1, "launched no kernel that matches");
    assert!(!folder.path().join("gpu.lock").exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn the_status_and_signals_are_the_commands_own() {
    let project = Project::new();
    project.gpu("exec -- sh -c 'exit 42'").exits(42);
    project.gpu("exec -- no-such-program").fails(2, "`no-such-program` cannot be run");
    let running =
        project.gpu("exec -- sh -c 'trap \"exit 7\" TERM; touch ready; sleep 600 & wait'").start();
    wait_until("it runs", || project.root.join("ready").exists());
    running.signal(libc::SIGTERM);
    running.exits(7);
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn an_unchanged_cudaforge_crate_builds() {
    let project = Project::new();
    let manifest = "[package]\nname = \"fixture\"\nedition = \"2024\"\n[build-dependencies]\ncudaforge = \"=0.1.6\"\n\
        [profile.dev]\ndebug = false\nincremental = false";
    let script = r#"fn main() {
        let file = std::env::var("OUT_DIR").unwrap() + "/gpu.rs";
        cudaforge::KernelBuilder::new().source_dir("src").arg("-Iinclude").build_ptx().unwrap().write(file).unwrap();
    }"#;
    project.write("Cargo.toml", manifest).write("build.rs", script).edit(
        "src/main.rs",
        ".len()",
        "",
    );
    project.gpu("exec --").arg(env!("CARGO")).arg("build").on_gpus("86").ok();
    project.run(project.executable()).ok().says(".target sm_86").says("V12.9.");
}

#[test]
#[ignore = "needs a toolkit, CMake and the network"]
fn without_cargo_cmake_finds_cublas_and_gcc_finds_thrust() {
    let project = Project::new();
    let folder = project.beside("cmake-project");
    let lists = "cmake_minimum_required(VERSION 3.24)\nproject(demo CUDA)\n\
        find_package(CUDAToolkit REQUIRED)\nadd_executable(demo demo.cu)\n\
        target_link_libraries(demo CUDA::cublas)";
    write(&folder.join("CMakeLists.txt"), lists);
    write(&folder.join("demo.cu"), PRINTS_CUBLAS);
    write(&folder.join("gpu.toml"), format!("archs = 80\nhost-compiler = 'gcc 11'\n{CUBLAS}"));
    let bin = tools::folder("GPU_TEST_TOOLS").join("bin");
    let exec = |line| project.gpu("exec --").line(line).in_folder(&folder).first_on_path(&bin);
    exec("cmake -S . -B build").ok();
    exec("cmake --build build").ok();
    assert_eq!(exec("build/demo").ok().stdout, "12");
    project.gpu("lock --check").in_folder(&folder).ok();

    // It counts inside a cargo workspace too, as the nearer of the two.
    let inner = project.root.join("python");
    write(&inner.join("gpu.toml"), "toolkit = '13.1'");
    project.gpu("exec -- nvcc --version").in_folder(&inner).ok().says("V13.1.");
    write(&inner.join("gpu.toml"), "[workspace.metadata.gpu]\narchs = 80");
    project.gpu("lock").in_folder(&inner).fails(2, "go at the top level");

    // With no config at all, the lock that the first run writes is the policy.
    let folder = project.beside("bare");
    write(
        &folder.join("a.cpp"),
        "#include <thrust/version.h>\nstatic_assert(THRUST_MAJOR_VERSION == 3);",
    );
    project.gpu("exec --toolkit 13.1 -- g++ -c a.cpp").in_folder(&folder).ok();
    project.gpu("exec --locked -- nvcc --version").in_folder(&folder).ok().says("V13.1.");
}

const PRINTS_CUBLAS: &str = "#include <cstdio>\n#include <cublas_v2.h>\n\
    int main() { int major; cublasGetProperty(MAJOR_VERSION, &major); printf(\"%d\", major); }";
