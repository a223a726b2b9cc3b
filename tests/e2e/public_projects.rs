//! Projects from the registry, built with no edit to their build files. Each takes minutes.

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
fn build_here_and_from_the_cache(project: &Project, line: &str) -> usize {
    let report = project.gpu(line).with_builders().report();
    let second = project.gpu(line).with_builders().in_folder(&project.second_checkout());
    // Cargo would take the first checkout's outputs for this one's.
    let again = second.env("CARGO_TARGET_DIR", project.beside("target")).report();
    let modules = report["modules"].as_array().unwrap();
    let recompiled = again["jobs"].as_array().unwrap();
    println!("{} modules, and in a second checkout these jobs: {recompiled:#?}", modules.len());
    assert!(recompiled.len() < report["jobs"].as_array().unwrap().len() / 2 + 1);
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
fn slow_candle_kernels_builds_with_cudaforge() {
    assert!(
        build_here_and_from_the_cache(&as_workspace("candle-kernels", "0.11.1"), "build") > 705
    );
}

#[test]
#[ignore = "takes minutes: cargo xtask public"]
fn slow_hvm_builds_with_cc() {
    assert!(build_here_and_from_the_cache(&as_workspace("hvm", "2.0.22"), "build --release") > 0);
}
