//! What a kernel crate's config makes, and how it reaches Rust.

use gpu_core::vars;
use serde_json::json;

use crate::support::{KERNEL, Project, tools, write};

const PRINTS_CFGS: &str = r#"
    include!(concat!(env!("OUT_DIR"), "/gpu.rs"));
    fn main() {
        let cfgs = [cfg!(gpu_kernels), cfg!(gpu_group = "hopper"), cfg!(gpu_group = "flash")];
        println!("{cfgs:?} {}", std::hint::black_box(STORE).is_empty());
    }"#;

const GROUPS: &str = r#"
    groups.hopper = { sources = "src/hopper/*.cu", only = ["90a"], require = ["wait"] }
    groups.flash = { sources = "src/flash.cu", features = ["flash"], defines = { VALUE = 7 } }"#;

fn with_groups(config: &str) -> Project {
    let project = Project::new();
    project.config(&format!("{config}\n{GROUPS}")).other_tables("[features]\nflash = []");
    project.write("src/main.rs", PRINTS_CFGS).write("src/flash.cu", KERNEL);
    let wgmma = "extern \"C\" __global__ void wait() { asm(\"wgmma.fence.sync.aligned;\"); }";
    project.write("src/hopper/wait.cu", wgmma);
    project
}

#[test]
#[ignore = "needs a toolkit"]
fn the_report_says_what_cuobjdump_finds_in_the_program() {
    let project = Project::new();
    for (toolkit, drivers) in [("12.9", ["12.0", "12.9"]), ("13.1", ["13.0", "13.1"])] {
        let report = project.gpu("build --arch 80,90 --toolkit").arg(toolkit).report();
        let module = &report["modules"][0];
        assert_eq!(
            (&module["sass"], &module["ptx"]),
            (&json!(["sm_80", "sm_90"]), &json!(["sm_90"]))
        );
        assert_eq!(module["kernels"], json!(["store"]));
        assert_eq!(tools::images(&project.executable()), "sm_80 sm_90 compute_90");
        assert_eq!(report["oldest-driver"], json!({ "sass": drivers[0], "jit": drivers[1] }));
        assert_eq!(report["executables"][0]["modules"], json!(["fixture/store"]));
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_program_that_uses_no_module_is_reported_as_holding_none() {
    let project = with_groups("");
    project.write("src/main.rs", "fn main() {}");
    let table =
        project.gpu("build").ok().stdout.replace(project.target.to_str().unwrap(), "target");
    insta::assert_snapshot!(table);
}

#[test]
#[ignore = "needs a toolkit"]
fn ptx_output_is_the_oldest_targets_text() {
    let project = Project::new();
    project.config("output = \"ptx\"").edit("src/main.rs", ".len()", "");
    project.gpu("build --arch 90,80").ok().says("fixture holds store");
    project.run(project.executable()).ok().says(".target sm_80").says(".entry store");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_static_library_links_and_its_host_code_stays_current() {
    let project = Project::new();
    let launcher = "#include <string>\n#include \"value.h\"\n\
        __global__ void store(int* out) { *out = 5; }\n\
        extern \"C\" int launch() { store<<<1, 1>>>(nullptr); return std::stoi(std::to_string(VALUE)); }";
    project.config("output = \"static\"\nrequire = [\"store\"]").write("src/store.cu", launcher);
    project.write("src/idle/store.cu", "__global__ void idle() {}");
    let main =
        "unsafe extern \"C\" { safe fn launch() -> i32; }\nfn main() { print!(\"{}\", launch()); }";
    project.write("src/main.rs", main);

    let report = project.gpu("build").report();
    assert_eq!(report["executables"][0]["modules"], json!(["fixture/src/store.cu"]));
    assert_eq!(project.run(project.executable()).ok().stdout, "1001");

    project.edit("include/value.h", "1001", "1002").gpu("build").ok();
    assert_eq!(project.run(project.executable()).ok().stdout, "1002");
    project.edit("include/value.h", "#ifndef", "// A comment.\n#ifndef");
    assert_eq!(project.gpu("build").report()["jobs"], json!([]));
}

#[test]
#[ignore = "needs a toolkit"]
fn groups_follow_the_targets_and_features() {
    let project = with_groups("");
    project
        .gpu("build")
        .ok()
        .says("`hopper`: it needs sm_90a")
        .says("`flash`: it needs the feature flash");
    project.run(project.executable()).ok().says("[true, false, false]");

    let report = project.gpu("build --arch 80,90 --features flash").report();
    project.run(project.executable()).ok().says("[true, true, true]");
    let hopper =
        report["modules"].as_array().unwrap().iter().find(|it| it["group"] == "hopper").unwrap();
    assert_eq!((&hopper["sass"], &hopper["ptx"]), (&json!(["sm_90a"]), &json!(["sm_90a"])));

    project
        .edit("Cargo.toml", "90a", "100f")
        .write("src/hopper/wait.cu", "__global__ void wait() {}");
    project.gpu("build --arch 103").ok().says("wait    100f");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_builder_adds_what_toml_cannot_say() {
    let project = Project::new();
    let script = r##"fn main() {
        let out = std::path::PathBuf::from(std::env::var("OUT_DIR").unwrap());
        std::fs::write(out.join("made.h"), "#define VALUE OLDEST * FACTOR").unwrap();
        let mut build = gpu_build::Build::new();
        let oldest = build.archs()[0];
        build.include(out).define("OLDEST", oldest).flag("-DFACTOR=10").bindings("own.rs").build();
    }"##;
    project.write("build.rs", script).write("include/value.h", "#include \"made.h\"");
    project.edit("src/main.rs", "gpu.rs", "own.rs").gpu("build --arch 89,86").ok();
    project.assert_stores(860);
    project.gpu("build --arch 89,86").ok().never_says("Compiling");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_optional_crate_builds_without_a_toolkit_under_plain_cargo_only() {
    let project = with_groups("optional = true");
    // No machine has this build of nvcc, and the store is empty.
    let lock = project.read("gpu.lock");
    project.edit("gpu.lock", "nvcc = \"12.9.", "nvcc = \"12.9.0");
    let store = project.store_without_toolkits();
    let cargo = || project.cargo("build").env(vars::HOME, &store);

    cargo().ok().says("built without its CUDA kernels");
    project.run(project.executable()).ok().says("[false, false, false] true");
    cargo().ok().never_says("Compiling");
    cargo().env(vars::REQUIRE, "1").exits(101).says("cargo gpu sync");
    project.gpu("build --offline").env(vars::HOME, &store).fails(3, "not installed");

    project.write("gpu.lock", lock).gpu("build").ok();
    project.run(project.executable()).ok().says("[true, false, false] false");
}

#[test]
#[ignore = "needs a toolkit"]
fn docs_rs_needs_no_cuda_and_does_not_leak_into_a_real_build() {
    let project = Project::new();
    project.cargo("build").env("DOCS_RS", "1").env(vars::TOOLKIT, "/no/such/toolkit").ok();
    assert_eq!(project.run(project.executable()).ok().stdout, "0\n");
    project.gpu("build").env("DOCS_RS", "1").fails(1, "DOCS_RS is set");
    project.cargo("build").ok();
    project.assert_stores(1001);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_dependency_obeys_the_top_workspaces_lock() {
    let project = Project::new();
    let dependency = project.beside("dependency");
    let manifest =
        format!("{}\n[package.metadata.gpu]\n[workspace]", Project::package("fixture-kernels"));
    write(&dependency.join("Cargo.toml"), manifest);
    write(&dependency.join("gpu.lock"), project.read("gpu.lock"));
    write(&dependency.join("build.rs"), project.read("build.rs"));
    write(&dependency.join("src/lib.rs"), "include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));");
    write(&dependency.join("src/store.cu"), KERNEL);
    write(
        &dependency.join("src/value.h"),
        "#define VALUE __CUDACC_VER_MAJOR__ * 1000 + __CUDA_ARCH__",
    );

    project.policy("toolkit = [\"13.1\", \"12.9\"]\narchs = [\"86\"]");
    project.other_tables("[dependencies]\nfixture-kernels = { path = \"../dependency\" }");
    project.edit("Cargo.toml", "[package.metadata.gpu]\ninclude = [\"include\"]", "");
    project.write("build.rs", "fn main() {}");
    project.write("src/main.rs", "fn main() { std::hint::black_box(fixture_kernels::STORE); }");
    project.gpu("build").ok();
    project.assert_stores(13_860);
    project.clean();
    project.cargo("build").ok();
    project.assert_stores(13_860);
}

#[test]
#[ignore = "needs a toolkit"]
fn two_sources_that_define_one_launcher_are_refused_until_the_builder_chooses() {
    let project = Project::new();
    let launcher = |value| {
        format!("__global__ void k{value}() {{}}\nextern \"C\" int launch() {{ return {value}; }}")
    };
    project.write("src/store.cu", launcher(80)).write("src/store_dummy.cu", launcher(75));
    let main =
        "unsafe extern \"C\" { safe fn launch() -> i32; }\nfn main() { print!(\"{}\", launch()); }";
    project
        .config("output = \"static\"\nflags = [\"--verbose\", \"--threads\", \"4\"]")
        .write("src/main.rs", main);
    project
        .gpu("build")
        .fails(2, "two sources of the static library define `launch`")
        .says("src/store_dummy.cu");

    let script = r#"fn main() {
        let mut build = gpu_build::Build::new();
        assert_eq!(build.toolkit(), Some((12, 9)));
        let other = if build.archs()[0] < 80 { "src/store.cu" } else { "**/*_dummy.cu" };
        build.exclude(other).build();
    }"#;
    project.write("build.rs", script);
    for (archs, expected) in [("80", "80"), ("75,80", "75")] {
        project.gpu("build --arch").arg(archs).ok().never_says("warning");
        assert_eq!(project.run(project.executable()).ok().stdout, expected);
    }
}
