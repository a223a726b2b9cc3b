//! candle from the crate registry, with only the manifest and build script of its kernels changed.

use std::{collections::BTreeSet, fs};

use gpu_core::vars;
use gpu_host::files;
use serde_json::Value;

use crate::{
    figures, launchers,
    support::{Project, copy_folder, repository, tools, write},
};

fn ported() -> Project {
    let project = Project::new();
    let ours =
        |name| fs::read_to_string(repository().join("tests/fixtures/candle").join(name)).unwrap();
    let cargo_lock = project.read("Cargo.lock");
    files::remove(&project.root.join("src")).unwrap();
    copy_folder(&tools::fetch_crate("candle-kernels", "0.11.1"), &project.root);
    let tables = format!(
        "[build-dependencies]\ngpu-build.path = {:?}\n{}\n[[test]]\nname = \"link\"\n\
         [workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\nhost-compiler = 'gcc 11'\narchs = 80\n[profile.dev]\ndebug = false\nincremental = false",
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
fn slow_candle_core_builds_links_and_starts_with_only_rust_and_a_linker() {
    let kernels = ported();
    let core = kernels.beside("candle-core");
    copy_folder(&tools::fetch_crate("candle-core", "0.11.1"), &core);
    kernels.edit("Cargo.toml", "[workspace.metadata.gpu]", "[package.metadata.unused]");
    let manifest = fs::read_to_string(core.join("Cargo.toml")).unwrap();
    let additions = format!(
        "[patch.crates-io]\ncandle-kernels.path = {:?}\n[workspace.metadata.gpu]\narchs = 80\n\
         host-compiler = 'gcc 11'\nlibraries = {{ cublas = '12', curand = '10', nvrtc = '12' }}",
        kernels.root
    );
    write(&core.join("Cargo.toml"), manifest + &additions);
    let bin = tools::only_rust_and_a_linker(&kernels.beside("bin"));
    let gpu = |line| {
        let run = kernels.gpu(line).in_folder(&core).env("PATH", &bin);
        run.env(vars::HOME, kernels.beside("empty-store")).env("CARGO_PROFILE_DEV_DEBUG", "false")
    };

    let report = gpu("build --features cuda --tests").report();
    let modules = report["modules"].as_array().unwrap();
    let count = |output| modules.iter().filter(|module| module["output"] == output).count();
    assert_eq!((count("ptx"), count("static")), (11, 15));
    // The library's own tests, and the sixteen files of tests/.
    assert_eq!(report["executables"].as_array().unwrap().len(), 17);

    // candle names no GPU test by a rule, so each one that fails must fail for want of a driver.
    let output = gpu("exec -- cargo test --features cuda --tests --no-fail-fast").exits(101).stdout;
    let results = |ending| {
        let lines =
            output.lines().filter_map(|line| line.strip_prefix("test ")?.strip_suffix(ending));
        Vec::from_iter(lines)
    };
    let (passed, failed) = (results(" ... ok"), results(" ... FAILED"));
    assert_eq!(output.matches("test result: ").count(), 17, "each program ran to its end");
    for name in &failed {
        let said = output.split(&format!("---- {name} stdout ----")).nth(1).unwrap();
        let said = said.split("\n---- ").next().unwrap();
        assert!(
            said.contains("CUDA_ERROR_STUB_LIBRARY") && !name.ends_with("_cpu"),
            "{name}: {said}"
        );
    }
    assert!(passed.iter().filter(|name| name.ends_with("_cpu")).count() > 50, "{passed:?}");
    println!("{} tests passed, and {} need a GPU", passed.len(), failed.len());
}

/// The build compares the declarations by hand with the functions, from which it also generates its own.
#[test]
#[ignore = "takes minutes: cargo xtask candle"]
fn slow_the_declarations_of_candle_kernels_agree_with_its_static_library() {
    let project = ported();
    project.edit(
        "Cargo.toml",
        "output = \"ptx\"",
        "output = 'ptx'\nlaunchers = 'src/launchers.rs'",
    );
    for name in ["binary", "cast", "conv", "indexing", "quantized", "reduce", "sort", "unary"] {
        project.write(&format!("src/{name}.cu"), "");
    }
    let said = project.gpu("build").ok().never_says("is not checked").stderr;
    println!("{said}");
    let (by_hand, generated) = (project.read("src/ffi.rs"), project.read("src/launchers.rs"));
    for declaration in by_hand.split("pub fn ").skip(1) {
        let name = declaration.split('(').next().unwrap();
        let is_behind_a_feature = name == "candle_launch_moe_align";
        assert_eq!(generated.contains(&format!("pub fn {name}(")), !is_behind_a_feature, "{name}");
    }
    project.write("src/lib.rs", "pub mod launchers;").cargo("clippy --lib -- -D warnings").ok();
}

#[test]
#[ignore = "takes minutes: cargo xtask candle"]
fn slow_the_declarations_of_flash_attention_agree_with_its_static_library() {
    let (project, fetched) = (Project::new(), tools::fetch_crate("candle-flash-attn", "0.11.1"));
    copy_folder(&fetched.join("kernels"), &project.root.join("kernels"));
    let config = include_str!("../fixtures/candle/flash-attn.toml");
    let config = config.replace("flash_fwd_hdim32_fp16_sm80", "flash_api");
    project
        .config(&format!("{config}launchers = 'src/launchers.rs'\ngroups.store.sources = 'src'"));
    project.policy("toolkit = 12.9\narchs = 80\nlibraries = { cutlass = \"3.8\" }");
    project
        .write("src/ffi.rs", fs::read(fetched.join("src/ffi.rs")).unwrap())
        .write("src/main.rs", "fn main() {}");
    println!("{}", project.gpu("build").ok().never_says("is not checked").stderr);
    assert!(project.read("src/launchers.rs").contains("pub fn run_mha("));
}

#[test]
#[ignore = "takes minutes: cargo xtask candle"]
fn slow_a_kernel_of_flash_attention_builds_with_cutlass_from_the_lock() {
    let project = Project::new();
    let sources = tools::fetch_crate("candle-flash-attn", "0.11.1").join("kernels");
    copy_folder(&sources, &project.root.join("kernels"));
    project
        .write("src/main.rs", "fn main() {}")
        .config(include_str!("../fixtures/candle/flash-attn.toml"));
    project.gpu("build").fails(4, "libraries.cutlass = \"*\"");

    project.policy("toolkit = 12.9\narchs = 80\nlibraries = { cutlass = \"3.8\" }");
    let report = project.gpu("build").report();
    let kernels = report["modules"][0]["kernels"].as_array().unwrap();
    assert!(kernels.iter().any(|name| name.as_str().unwrap().contains("flash_fwd_kernel")));
}

#[test]
#[ignore = "takes minutes: cargo xtask candle"]
fn slow_the_device_files_have_the_figures_of_ptxas_and_launchers_that_pass_clippy() {
    let project = ported();
    let manifest = project.read("Cargo.toml");
    let groups =
        manifest.find("[package.metadata.gpu.groups").unwrap()..manifest.find("[[test]]").unwrap();
    project.edit(
        "Cargo.toml",
        &manifest[groups],
        "exclude = 'src/mmvq_gguf.cu'\nlaunchers = 'src/launchers.rs'\n",
    );
    let dependencies =
        format!("[dependencies]\n{}\nhalf = '2'\nfloat8 = '*'\n", launchers::cudarc());
    project
        .edit("Cargo.toml", "[dependencies]\n", &dependencies)
        .write("src/lib.rs", "pub mod launchers;");

    // Only the first build may write the launchers.
    for (flags, toolkit) in
        ["--toolkit 12.9", "--toolkit 13.1 --locked"].into_iter().zip(tools::toolkits())
    {
        let built = project.gpu(&format!("build {flags}")).report();
        let report = project
            .gpu(&format!("kernels {flags} --json"))
            .ok()
            .never_says(".cu to ")
            .json()["report"]
            .take();
        assert_eq!(report["kernels"].as_array().unwrap().len(), 705);
        for module in built["modules"].as_array().unwrap() {
            let (name, ptx) =
                (module["name"].as_str().unwrap(), module["artifact"].as_str().unwrap());
            assert_eq!(
                figures::our_figures(&report, name, "sm_80"),
                figures::ptxas_figures(&toolkit, "sm_80", ptx.as_ref())
            );
        }
        figures::assert_occupancy_is_nvidias(&project, &report);
    }
    project.cargo("clippy --lib -- -D warnings").ok();
    let text = project.read("src/launchers.rs");
    // Launchers are methods, and `own_value` is not.
    assert_eq!(text.matches("\n    pub unsafe fn ").count(), 705);
    let notes = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("    /// - ")));
    let untyped = text.split("// kernel ").filter(|launcher| launcher.contains("/// - ")).count();
    let kinds = notes.iter().map(|note| note.split_once("` ").unwrap().1);
    println!(
        "{untyped} launchers have a parameter with no Rust type: {:#?}",
        BTreeSet::from_iter(kinds)
    );
}
