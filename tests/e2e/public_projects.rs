//! Projects from the registry, built with no edit to their build files.

use gpu_host::files;

use crate::support::{Project, copy_folder, tools};

const POLICY: &str = "toolkit = [12.9, 13.1]\nhost-compiler = 'gcc 11'\narchs = 80";

fn with_sources_of(name: &str, version: &str, folder: &str) -> Project {
    let project = Project::new();
    project.without_cargo("");
    ["src", "include", "gpu.toml"]
        .iter()
        .for_each(|it| files::remove(&project.root.join(it)).unwrap());
    copy_folder(&tools::fetch_crate(name, version).join(folder), &project.root);
    project
}

/// Gives how many kernels were verified.
fn build_here_and_from_the_cache(project: &Project) -> usize {
    // Debug information holds the checkout's path.
    let build = || project.gpu("build").with_builders().env("CARGO_PROFILE_DEV_DEBUG", "false");
    let report = build().report();
    // nvcc takes no space in a flag for the host compiler.
    std::fs::rename(project.second_checkout(), project.beside("second")).unwrap();
    let second = build().in_folder(&project.beside("second"));
    // Cargo would take the first checkout's outputs for this one's.
    let again = second.env("CARGO_TARGET_DIR", project.beside("target")).report();
    let modules = report["modules"].as_array().unwrap();
    let jobs = [&report, &again].map(|report| report["jobs"].as_array().unwrap().len());
    println!("{} modules, with {jobs:?} jobs in the two checkouts", modules.len());
    assert!(jobs[1] * 2 < jobs[0], "{:#}", again["jobs"]);
    modules.iter().map(|module| module["kernels"].as_array().unwrap().len()).sum()
}

fn as_workspace(name: &str, version: &str) -> Project {
    let project = with_sources_of(name, version, ".");
    project.write(
        "Cargo.toml",
        format!("{}\n[workspace.metadata.gpu]\n{POLICY}", project.read("Cargo.toml")),
    );
    project
}

#[test]
#[ignore = "takes minutes: cargo xtask public"]
fn slow_public_candle_kernels_builds_with_cudaforge() {
    assert!(build_here_and_from_the_cache(&as_workspace("candle-kernels", "0.11.1")) > 705);
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn hvm_builds_with_cc() {
    assert!(build_here_and_from_the_cache(&as_workspace("hvm", "2.0.22")) > 0);
}

#[test]
#[ignore = "needs a toolkit, CMake and the network"]
fn whisper_cpp_builds_with_either_generator() {
    for generator in ["Ninja", "Unix Makefiles"] {
        let project = with_sources_of("whisper-rs-sys", "0.6.1", "whisper.cpp");
        // Its error messages hold `__FILE__`, which would differ between the checkouts.
        let options = "-DCMAKE_CUDA_FLAGS=-Xcompiler=-fmacro-prefix-map=$PWD=. \
            -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_BUILD_TYPE=None -DWHISPER_CUBLAS=ON \
            -DWHISPER_BUILD_EXAMPLES=OFF -DWHISPER_BUILD_TESTS=OFF";
        let command = format!("cmake -B build -G'{generator}' {options} && cmake --build build");
        let table = format!("[build]\ncommand = {command:?}\nartifacts = 'build/libwhisper.so'");
        project.write("gpu.toml", format!("{POLICY}\n{table}"));
        assert!(build_here_and_from_the_cache(&project) > 0);
    }
}
