//! Which targets a build gets.

use gpu_core::vars;

use crate::support::{Project, Run, script, tools};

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
fn a_release_build_is_for_archs_and_the_local_gpu_under_either_command() {
    let project = Project::new();
    // Unoptimised, the second set of dependencies is quicker to build.
    project.other_tables("[profile.release]\nopt-level = 0");
    let images = || tools::images(&project.target.join("release/fixture"));
    project.cargo("build --release").on_gpus("120").ok();
    assert_eq!(images(), "sm_80 compute_80 sm_120");
    let build = || project.gpu("build --release");
    build().on_gpus("120").ok().says("sm_120-real for the visible GPUs").never_says("Compiling");
    build().on_gpus("90").ok().never_says("warning");
    assert_eq!(images(), "sm_80 compute_80 sm_90");
    project.gpu("bench --no-run").on_gpus("90").ok().says("sm_80 sm_90-real").never_says("Stale");
    build().line("--arch native").on_gpus("90").ok().says("leaves out sm_80 of `archs`");
}

#[test]
#[ignore = "needs a toolkit"]
fn ptx_that_the_driver_is_too_old_for_is_reported_by_a_build_and_not_run() {
    let project = Project::new();
    let old = |run: Run| run.on_gpus("90").env("DOUBLE_DRIVER", "12020");
    let words = "the driver is too old to run `store` on GPU 0";
    project.gpu("build").ok().never_says(words);
    old(project.gpu("build --arch 80")).ok().says(words);
    old(project.gpu("run --arch 80")).fails(3, words).says("--arch native");
    old(project.gpu("run --arch native")).ok().never_says(words);

    project.config("output = 'ptx'");
    old(project.cargo("build")).ok().says(words).says("`output = \"fatbin\"`");
    old(project.gpu("run")).fails(3, words).never_says("--arch native");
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
    project.write(".cargo/config.toml", "include = ['env.toml']").write(".cargo/env.toml", config);
    project.gpu("build").ok().says("sm_86 (from CUDA_COMPUTE_CAP)").never_says("Stale");
    assert_eq!(tools::images(&project.executable()), "sm_86 compute_86");
    project.assert_stores(7);
    project.cargo("build").ok().never_says("Compiling");
    project.gpu("build").env("CUDA_COMPUTE_CAP", "89").ok().says("sm_89 (from").never_says("Stale");
}
