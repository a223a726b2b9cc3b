//! Which targets a build gets.

use gpu_core::vars;

use crate::support::{Project, script, tools};

#[test]
#[ignore = "needs a toolkit"]
fn the_first_source_of_targets_that_applies_wins_and_is_named() {
    let project = Project::new();
    let sources =
        [(vars::ARCH, "8.6"), ("CUDA_COMPUTE_CAP", "sm_89"), ("CUDAARCHS", "75-real;90-virtual")];
    let expected = ["sm_86 compute_86", "sm_89 compute_89", "sm_75 compute_90"];
    for (first, images) in expected.into_iter().enumerate() {
        let run = sources[first..].iter().fold(project.gpu("build"), |run, it| run.env(it.0, it.1));
        run.on_gpus("120").ok().says(&format!("(from {})", sources[first].0));
        assert_eq!(tools::images(&project.executable()), images);
    }
    project.gpu("build --arch ampere").env(vars::ARCH, "90").ok().says("Ampere = sm_80 sm_86");
    project.gpu("build").ok().says("sm_80 (from gpu.lock)");
    project
        .policy("toolkit = [\"12.9\", \"13.1\"]")
        .gpu("build")
        .ok()
        .says("kernels are built for sm_75");
    assert_eq!(tools::images(&project.executable()), "sm_75 compute_75");
}

#[test]
#[ignore = "needs a toolkit"]
fn suffixes_are_kept_and_the_newest_plain_target_carries_the_ptx() {
    let project = Project::new();
    project.gpu("build --arch '8.0;9.0a 100f+PTX'").ok();
    assert_eq!(
        tools::images(&project.executable()),
        "sm_80 compute_80 sm_90a sm_100f compute_100f"
    );
}

#[test]
#[ignore = "needs a toolkit"]
fn every_visible_gpu_is_a_target_and_a_new_gpu_is_noticed() {
    let project = Project::new();
    project.gpu("build").on_gpus("86;90;86").ok().says("(from the visible GPUs)");
    assert_eq!(tools::images(&project.executable()), "sm_86 sm_90 compute_90");
    project.gpu("build").on_gpus("120").ok().says("Stale fixture: the target list changed");
    assert_eq!(tools::images(&project.executable()), "sm_120 compute_120");
    project.cargo("build").on_gpus("120").ok().never_says("Compiling");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_release_build_for_the_local_gpu_says_what_it_leaves_out() {
    let project = Project::new();
    // The warning comes before cargo starts, which spares this test a second set of dependencies.
    let run = project.gpu("build --release --package none").on_gpus("90");
    run.exits(2).says("leaves out sm_80 of `archs`");
}

#[test]
#[ignore = "needs a toolkit"]
fn plain_cargo_with_no_lock_obeys_archs() {
    let project = Project::new();
    std::fs::remove_file(project.root.join("gpu.lock")).unwrap();
    let compiler = tools::locked_compiler();
    let build = || {
        project.cargo("build").env("CUDA_HOME", &tools::toolkits()[0]).env("NVCC_CCBIN", &compiler)
    };
    build().ok().never_says("warning");
    assert_eq!(tools::images(&project.executable()), "sm_80 compute_80");
    project.gpu("detect").ok().says("sm_80 (from Cargo.toml)");
    project.policy("archs = 86");
    build().ok();
    assert_eq!(tools::images(&project.executable()), "sm_86 compute_86");
}

#[test]
#[ignore = "needs a toolkit"]
fn cargos_env_table_is_obeyed_in_one_build() {
    let project = Project::new();
    script(
        &project.root.join("g++"),
        &format!("exec {:?} -DVALUE=7 \"$@\"", tools::locked_compiler()),
    );
    let config =
        "[env]\nCUDA_COMPUTE_CAP = \"86\"\nNVCC_CCBIN = { value = \"g++\", relative = true }";
    project.write(".cargo/config.toml", config);
    project.gpu("build").ok().says("sm_86 (from CUDA_COMPUTE_CAP)").never_says("Stale");
    assert_eq!(tools::images(&project.executable()), "sm_86 compute_86");
    project.assert_stores(7);
    project.cargo("build").ok().never_says("Compiling");
    project.gpu("build").env("CUDA_COMPUTE_CAP", "89").ok().says("sm_89 (from").never_says("Stale");
}
