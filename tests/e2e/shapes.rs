//! The shapes that real kernel crates have, and sources that hold less than they seem to.

use std::fs;

use gpu_core::vars;
use gpu_host::files;
use serde_json::json;

use crate::support::{KERNEL, Project, script, tools, write};

const CALLER: &str = "extern __device__ int helper(int);\n\
    extern \"C\" __global__ void store(int* out) { *out = helper(*out); }\n";
const HELPER: &str = "#include \"value.h\"\n__device__ int helper(int x) { return x + VALUE; }";

#[test]
#[ignore = "needs a toolkit"]
fn a_generated_source_is_compiled_and_follows_its_generator() {
    let project = Project::new();
    let build = r#"fn main() {
        let file = std::path::Path::new(&std::env::var("OUT_DIR").unwrap()).join("store.cu");
        std::fs::write(&file, "__global__ void store(int* out) { *out = 4000 + EXTRA; }").unwrap();
        gpu_build::Build::new().source(file).flag("-D").flag("EXTRA=4").flag("-Xptxas").flag("-O2").build();
    }"#;
    fs::remove_file(project.root.join("src/store.cu")).unwrap();
    project.write("build.rs", build).gpu("build").ok().never_says("Stale").never_says("warning");
    project.assert_stores(4004);
    project.cargo("build").ok().never_says("Compiling");
    project.edit("build.rs", "4000", "5000").cargo("build").ok();
    project.assert_stores(5004);
}

#[test]
#[ignore = "needs a toolkit"]
fn device_code_calls_across_sources_only_with_rdc() {
    let project = Project::new();
    project.write("src/store.cu", CALLER).write("src/helper.cu", HELPER);
    for config in ["", "output = \"ptx\""] {
        project.config(config).gpu("build").fails(4, "Unresolved extern function");
    }
    project
        .config("output = \"static\"")
        .gpu("build --arch 80-virtual")
        .fails(4, "Unresolved extern function");

    let adds = |value: u32| {
        tools::cuobjdump("-sass", &project.executable()).contains(&format!("{value:#x}"))
    };
    project.config("rdc = true\nrequire = \"store\"");
    for toolkit in ["12.9", "13.1"] {
        let report = project.gpu("build --arch 80,90 --toolkit").arg(toolkit).report();
        assert_eq!(report["executables"][0]["modules"], json!(["fixture/fixture"]));
        assert_eq!(tools::images(&project.executable()), "sm_80 sm_90");
        assert!(adds(1001));
    }

    let launcher = "extern \"C\" int launch() { store<<<1, 1>>>(nullptr); return 7; }";
    let main =
        "unsafe extern \"C\" { safe fn launch() -> i32; }\nfn main() { print!(\"{}\", launch()); }";
    project.config("rdc = true\noutput = \"static\"").write("src/main.rs", main);
    project.write("src/store.cu", [CALLER, launcher].concat()).edit(
        "include/value.h",
        "1001",
        "1002",
    );
    project.gpu("build").ok().says("holds fixture").never_says("warning");
    assert_eq!(project.run(project.executable()).ok().stdout, "7");
    assert!(adds(1002));
    project.write("src/helper.cu", "").gpu("build").fails(4, "Undefined reference");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_source_that_is_gone_or_holds_no_kernel_is_not_passed_over() {
    let project = Project::new();
    files::link(&project.root.join("src/gone.cu"), "nowhere.cu".as_ref()).unwrap();
    project.gpu("build").fails(2, "the source src/gone.cu is not a file");
    fs::rename(project.root.join("src/gone.cu"), project.root.join("src/vendored")).unwrap();
    project.gpu("build").ok().says("src/vendored cannot be read");

    project.write("src/store.cu", format!("#if 0\n{KERNEL}#endif"));
    project.gpu("build").fails(1, "hold no kernel");
    project.cargo("build").exits(101).says("hold no kernel");
    project.config("output = \"static\"").gpu("build").fails(1, "hold no kernel");
}

#[test]
#[ignore = "needs a toolkit"]
fn host_code_in_a_static_library_draws_no_warning_and_a_hidden_kernel_does() {
    let project = Project::new();
    project.config("groups.host = { sources = \"src/host/*\", output = \"static\" }");
    project.write("src/host/api.cpp", "extern \"C\" int version() { return 1; }");
    project.gpu("build").ok().never_says("warning");
    project.write("src/host/api.cpp", "#if 0\n__global__ void hidden() {}\n#endif");
    project.gpu("build").ok().says("src/host/api.cpp has no kernel for sm_80");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_editors_check_needs_no_nvcc_and_has_every_item() {
    let project = Project::new();
    project.config("groups.new = { sources = \"src/new.cu\", min-arch = 90, output = \"ptx\" }");
    project.write("src/new.cu", "#error never compiled").edit(
        "src/main.rs",
        "(STORE)",
        "([STORE, NEW.as_bytes()].concat())",
    );
    let cargo = || project.cargo("run").env(vars::TOOLKIT, "/no/such/toolkit");
    assert_eq!(
        cargo().env(vars::KERNELS, "off").ok().says("CARGO_GPU_KERNELS is off").stdout,
        "0\n"
    );
    cargo().env(vars::KERNELS, "off").env(vars::REQUIRE, "1").exits(101).says("unset one of them");
    cargo().env(vars::KERNELS, "of").exits(101).says("set it to `off`");
    cargo().exits(101).says("/no/such/toolkit");
}

#[test]
#[ignore = "needs a toolkit"]
fn job_memory_holds_across_the_crates_of_one_build() {
    let project = Project::new();
    let config = "job-memory = \"900T\"";
    project.config(config).other_tables("[dependencies]\nfixture-other.path = \"other\"");
    let manifest =
        format!("{}\n[package.metadata.gpu]\n{config}", Project::package("fixture-other"));
    project.write("other/Cargo.toml", manifest).write("other/build.rs", project.read("build.rs"));
    project.write("other/src/lib.rs", "").write("other/src/store.cu", "__global__ void other() {}");
    // Each compiler holds a folder for long enough that two scripts would meet in it.
    let (busy, met) = (project.beside("busy"), project.beside("met"));
    let body = format!(
        "if [[ $* == *store.cu* ]]; then mkdir {busy:?} || touch {met:?}; sleep 3; rmdir {busy:?}; fi\nexec {:?} \"$@\"",
        tools::locked_compiler()
    );
    let compiler = script(&project.beside("g++"), &body);
    project.gpu("build -j 4").env("NVCC_CCBIN", compiler).ok().says("Verified 2 kernels");
    assert!(!met.exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn a_cache_that_stops_taking_files_only_costs_time() {
    let project = Project::new();
    // As on a full disk, the cache can be entered and then no file can be written in it.
    write(&project.beside("cache/kernels-v1/blobs"), "");
    project.gpu("build").ok().says("building without the cache");
    project.assert_stores(1001);
}
