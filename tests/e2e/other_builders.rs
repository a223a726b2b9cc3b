//! `cargo gpu build` on crates that compile CUDA by other means than gpu-build.

use crate::support::{Project, Run, tools};

const LAUNCHER: &str = "#include \"value.h\"\n__global__ void store(int* out) { *out = VALUE; }\n\
    extern \"C\" void launch(int* out) { store<<<1, 1>>>(out); }\n";
const MAIN: &str = "unsafe extern \"C\" { fn launch(out: *mut i32); }\n\
    fn main() { std::hint::black_box(launch as *const ()); }";

/// It has cargo watch nothing but itself, as many do.
const CC: &str = r#"println!("cargo::rerun-if-changed=build.rs");
    cc::Build::new().cuda(true).include("include").file("src/store.cu").compile("kernels");"#;

/// Builds for the CPU alone where it finds no CUDA.
const LISTS: &str = "cmake_minimum_required(VERSION 3.24)\nproject(k C)\ninclude(CheckLanguage)\n\
    check_language(CUDA)\nif(CMAKE_CUDA_COMPILER)\nenable_language(CUDA)\nadd_library(k src/store.cu)\n\
    else()\nadd_library(k src/cpu.c)\nendif()\ntarget_include_directories(k PRIVATE include)\ninstall(TARGETS k DESTINATION .)";
const CMAKE: &str = r#"println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-search={}", cmake::build(".").display());
    println!("cargo::rustc-link-lib=static=k");"#;

/// Embeds PTX as a string, and an empty one if there is no nvcc.
const BY_HAND: &str = r#"let out = std::env::var("OUT_DIR").unwrap();
    let nvcc = std::process::Command::new("nvcc").args(["-ptx", "-Iinclude", "src/store.cu", "-o"]).arg(out.clone() + "/k.ptx").status();
    let text = if nvcc.is_ok() { "include_str!(\"k.ptx\")" } else { "\"\"" };
    std::fs::write(out + "/gpu.rs", format!("const STORE: &str = {text};")).unwrap();"#;

fn with_cc() -> Project {
    let project = Project::new();
    project.with_builder("cc = '1'", CC).write("src/store.cu", LAUNCHER).write("src/main.rs", MAIN);
    project
}

fn exec(project: &Project, flags: &str, line: &str) -> Run {
    project.gpu("exec").line(flags).arg("--").arg(env!("CARGO")).line(line).with_builders()
}

#[test]
#[ignore = "needs a toolkit"]
fn a_cc_crate_gets_the_targets_and_stays_current_although_cargo_watches_nothing() {
    let project = with_cc();
    project
        .gpu("build")
        .ok()
        .says("Verified 1 kernel in 1 module")
        .says("fixture holds store")
        .never_says("Stale");
    assert_eq!(tools::images(&project.executable()), "sm_80 compute_80");
    project.gpu("build").ok().never_says("Compiling").never_says("Stale");

    project
        .write("include/value.h", "#define VALUE 2002")
        .gpu("build")
        .ok()
        .says("include/value.h changed");
    project.assert_stores(2002);
    project.write("src/value.h", "#define VALUE 3003").gpu("build").ok().says("src/value.h is new");
    project.assert_stores(3003);
    exec(&project, "--arch 90", "build").ok();
    assert_eq!(tools::images(&project.executable()), "sm_90 compute_90");

    let second = project.second_checkout();
    assert_eq!(project.gpu("build").in_folder(&second).jobs(), [""; 0]);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_source_that_had_no_kernel_stays_current_too() {
    let project = with_cc();
    project.edit("build.rs", ".compile(", ".file(\"src/extra.cu\").compile(");
    let extra = "__global__ void extra() {}\nvoid launch_extra() { extra<<<1, 1>>>(); }";
    project.write("src/extra.cu", format!("#include \"on.h\"\n#if ON\n{extra}\n#endif"));
    project.write("src/on.h", "#define ON 0").gpu("build").ok().says("Verified 1 kernel");
    project.write("src/on.h", "#define ON 1").gpu("build").ok().says("Verified 2 kernels");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_error_that_the_script_goes_past_fails_every_build_until_it_is_mended() {
    let project = with_cc();
    project.edit("build.rs", ".compile(\"kernels\")", ".try_compile(\"kernels\").ok()");
    project.write("src/main.rs", "fn main() {}").edit("src/store.cu", "VALUE;", "oops;");
    for run in [project.gpu("build"), exec(&project, "", "build")] {
        run.fails(4, "could not compile src/store.cu")
            .says("\"oops\" is undefined")
            .says("went on without it");
    }
    project.edit("src/store.cu", "oops;", "VALUE;").gpu("build").ok().says("Verified 1 kernel");
}

#[test]
#[ignore = "needs a toolkit and CMake"]
fn a_cmake_crate_is_configured_again_when_it_lacks_cuda_or_has_other_archs() {
    let project = Project::new();
    project.with_builder("cmake = '0.1'", CMAKE).write("CMakeLists.txt", LISTS);
    project.write("src/cpu.c", "int cpu;").write("src/main.rs", "fn main() {}");
    project.cargo("build").with_builders().ok();
    let sass =
        |line: &str| project.gpu(line).with_builders().report()["modules"][0]["sass"].to_string();
    exec(&project, "--arch 90", "build").ok().says("its build script made no kernel");
    assert_eq!(sass("build --arch 90"), r#"["sm_90"]"#);
    assert_eq!(sass("build --arch 80"), r#"["sm_80"]"#);

    project.edit("CMakeLists.txt", "if(CMAKE_CUDA_COMPILER)", "if(FALSE)").clean();
    for _ in 0..2 {
        let run = project.gpu("build").with_builders();
        run.fails(1, "the build has no kernel").says("`fixture` has src/store.cu");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn ptx_in_a_string_is_verified_and_has_figures_and_a_fallback_is_noticed() {
    let project = Project::new();
    project.with_builder("", BY_HAND).edit("src/main.rs", ".len()", "");
    project.gpu("build").ok().says("fixture holds store");
    let rows = project.gpu("kernels").report();
    assert!(rows["kernels"][0]["registers"].as_u64().unwrap() > 0, "{rows}");

    // The old PTX stays in OUT_DIR, and is still current.
    project.write("README", "").cargo("build").ok();
    project.run(project.executable()).ok().never_says(".entry");
    project.gpu("build").ok().says("Stale");
    project.run(project.executable()).ok().says(".entry store");

    project.edit("src/store.cu", "*out = VALUE;", "asm(\"no.such.thing;\");");
    project.gpu("build").fails(4, "ptxas");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_source_for_its_own_arch_only_warns_while_other_code_covers_the_target() {
    let project = with_cc();
    let hopper = r#"cc::Build::new().cuda(true).flag("-gencode=arch=compute_90a,code=sm_90a").file("src/tma.cu").compile("tma");"#;
    project.write("src/tma.cu", "__global__ void tma() {}").edit(
        "build.rs",
        "\n}",
        &format!("{hopper}}}"),
    );
    project.gpu("build").ok().says("src/tma.cu has no kernel for sm_80").says("Verified 2 kernels");
    project.with_builder("cc = '1'", hopper).write("src/main.rs", "fn main() {}");
    project.gpu("build").fails(1, "`fixture` has no kernel that runs on sm_80").says("SASS sm_90a");
}

#[test]
#[ignore = "needs a toolkit"]
fn code_from_another_nvcc_is_refused_unless_it_is_declared_third_party() {
    let project = with_cc();
    let other = format!(
        r#"let out = std::env::var("OUT_DIR").unwrap();
        std::process::Command::new({:?}).args(["-lib", "-ccbin", {:?}, "src/other.cu", "-o"]).arg(out + "/libother.a").status().unwrap();
        println!("cargo::rustc-link-lib=static=other");}}"#,
        tools::toolkits()[1].join("bin/nvcc"),
        tools::locked_compiler()
    );
    project.write("src/other.cu", "__global__ void other() {}").edit("build.rs", "\n}", &other);
    project
        .gpu("build")
        .fails(1, "holds kernels that this toolkit did not compile")
        .says("libother.a");
    project.edit("Cargo.toml", "archs =", "third-party = 'libother*'\narchs =");
    project.gpu("build").ok().says("Verified 1 kernel");
}

#[test]
#[ignore = "needs a toolkit"]
fn init_ports_what_the_builder_really_passed_and_compares_the_code() {
    let project = with_cc();
    let more = r#".define("TILE", "128").flag("--default-stream=per-thread").flag("--use_fast_math").cuda(true)"#;
    project.edit("build.rs", ".cuda(true)", more).write("src/unused.cu", "not CUDA");
    project.write("include/value.h", "#ifndef TILE\n#define TILE 32\n#endif\n#define VALUE TILE");
    let (manifest, script) = (project.read("Cargo.toml"), project.read("build.rs"));
    let outcome = project.gpu("init").ok().says("the same code as the old builder, for 1 kernel");
    outcome.says("replace line 3 of build.rs with this line:\n  gpu_build::build();");
    let written = project.read("Cargo.toml");
    assert!(
        written.contains("--default-stream=per-thread") && !written.contains("unused"),
        "{written}"
    );
    project.write("build.rs", "fn main() { gpu_build::build(); }").gpu("build").ok();
    project.assert_stores(128);

    // A header that the script writes is nothing that a manifest can name.
    let generate = r#"let out = std::env::var("OUT_DIR").unwrap();
        std::fs::write(out.clone() + "/value.h", "@define VALUE 5".replace('@', "\x23")).unwrap();
        cc::Build::new().include(out)"#;
    project
        .write("Cargo.toml", manifest)
        .write("build.rs", script.replace("cc::Build::new()", generate));
    project.gpu("init").ok().says("other code for `store`").says("add it with `Build::include`");
}

/// A dependency that is built again whenever a variable changes that leads to the toolkit.
fn add_sensitive_dependency(project: &Project) {
    let script = r#"fn main() {
        for name in ["CUDA_HOME", "CUDA_PATH", "CUDA_COMPUTE_CAP", "NVCC", "CPATH", "MINE"] {
            println!("cargo::rerun-if-env-changed={name}");
        }
    }"#;
    project.write("sys/Cargo.toml", "[package]\nname = 'fixture-sys'\nedition = '2024'");
    project.write("sys/build.rs", script).write("sys/src/lib.rs", "");
    project.edit(
        "Cargo.toml",
        "[profile.dev]",
        "[dependencies]\nfixture-sys.path = 'sys'\n[profile.dev]",
    );
}

#[test]
#[ignore = "needs a toolkit"]
fn taking_turns_between_commands_compiles_no_rust() {
    for has_kernel_crate in [true, false] {
        let project = if has_kernel_crate { Project::new() } else { with_cc() };
        add_sensitive_dependency(&project);
        if !has_kernel_crate {
            project.edit("Cargo.toml", "archs =", "env.MINE = '1'\narchs =");
        }
        project.gpu("build").on_gpus("86").ok().says("Compiling fixture-sys");
        let mut turns = vec![
            exec(&project, "", "build"),
            project.gpu("run"),
            project.gpu("kernels"),
            project.gpu("build"),
        ];
        turns.extend(has_kernel_crate.then(|| project.cargo("build")));
        for turn in turns {
            turn.on_gpus("86").ok().never_says("Compiling fixture");
        }
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_kernel_crate_builds_beside_a_crate_with_another_builder() {
    let project = Project::new();
    project.other_tables("[dependencies]\nfixture-cc.path = 'cc'");
    project.write(
        "cc/Cargo.toml",
        "[package]\nname = 'fixture-cc'\nedition = '2024'\n[build-dependencies]\ncc = '1'",
    );
    project.write("cc/build.rs", format!("fn main() {{ {CC} }}")).write("cc/src/lib.rs", "");
    project.write("cc/src/store.cu", LAUNCHER).write("cc/include/value.h", "#define VALUE 1");
    project
        .gpu("build")
        .ok()
        .says("fixture/store")
        .says("fixture-cc/store")
        .never_says("Stale")
        .never_says("warning");
    project.gpu("build").ok().never_says("Compiling");
}
