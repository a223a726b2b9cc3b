//! candle-kernels from the crate registry, with only its manifest and build script changed.

use std::fs;

use gpu_host::files;
use serde_json::Value;

use crate::support::{Project, copy_folder, repository, tools};

fn ported() -> Project {
    let project = Project::new();
    let ours =
        |name| fs::read_to_string(repository().join("tests/fixtures/candle").join(name)).unwrap();
    let cargo_lock = project.read("Cargo.lock");
    files::remove(&project.root.join("src")).unwrap();
    copy_folder(&tools::fetch_crate("candle-kernels", "0.11.1"), &project.root);
    let tables = format!(
        "[build-dependencies]\ngpu-build.path = {:?}\n{}\n[[test]]\nname = \"link\"\n\
         [workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = 80\n[profile.dev]\ndebug = false\nincremental = false",
        repository().join("crates/gpu-build"),
        ours("metadata.toml"),
    );
    project.edit("Cargo.toml", "[build-dependencies.cudaforge]\nversion = \"0.1.2\"", &tables);
    project.write("build.rs", ours("build.rs")).write("tests/link.rs", ours("link.rs"));
    project.write("Cargo.lock", cargo_lock);
    project
}

/// Builds the test program, runs it, and gives the modules with each output.
fn build_and_test(project: &Project) -> [Vec<Value>; 2] {
    let report = project.gpu("build --test link").report();
    project.cargo("test --test link").ok().says("1 passed");
    let kept = report["executables"][0]["modules"].as_array().unwrap();
    assert!(kept.contains(&"candle-kernels/mmq_quantize".into()), "{kept:?}");
    let modules = report["modules"].as_array().unwrap();
    ["ptx", "static"]
        .map(|output| modules.iter().filter(|it| it["output"] == output).cloned().collect())
}

#[test]
#[ignore = "needs a toolkit and the network"]
fn a_few_files_build_and_an_error_in_their_header_is_not_missed() {
    let project = ported();
    let source = |name| project.root.join("src").join(name);
    for name in ["binary", "cast", "conv", "indexing", "quantized", "reduce", "sort", "unary"] {
        fs::write(source(format!("{name}.cu")), "").unwrap();
    }
    let launchers = "[\"src/moe/*.cu\", \"src/mmq_gguf/*.cu\", ";
    project.edit("Cargo.toml", launchers, "[\"src/mmq_gguf/mmq_quantize.cu\", ");
    project.write("src/mmvq_gguf.cu", "__global__ void stand_in() {}");

    let [ptx, _] = build_and_test(&project);
    assert!(ptx[0]["kernels"].as_array().unwrap().contains(&"affine_bf16".into()));
    project.write("src/compatibility.cuh", "#error stop").gpu("build").fails(4, "#error stop");
}

#[test]
#[ignore = "takes minutes: cargo xtask candle"]
fn slow_the_whole_crate_builds_and_links() {
    let project = ported();
    let [ptx, objects] = build_and_test(&project);
    assert_eq!((ptx.len(), objects.len()), (11, 15));

    project.edit("Cargo.toml", "output = \"ptx\"", "output = \"fatbin\"").write("src/lib.rs", "");
    let report = project.gpu("build").report();
    let fatbins =
        report["modules"].as_array().unwrap().iter().filter(|it| it["output"] == "fatbin");
    assert_eq!(fatbins.map(|it| it["kernels"].as_array().unwrap().len()).sum::<usize>(), 705);
}
