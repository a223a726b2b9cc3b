//! `exec` gives other tools the lock.

use std::{collections::BTreeMap, path::Path};

use crate::support::{Project, tools, wait_until};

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
    let toolkit = tools::toolkits()[1].display().to_string();
    for (name, value) in [
        ("CUDA_HOME", &*toolkit),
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
