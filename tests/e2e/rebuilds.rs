//! Every change reaches the program, and nothing else costs a compiler run.

use std::{
    fs::{self, File},
    path::Path,
};

use gpu_core::vars;
use serde_json::Value;

use crate::support::{Project, Run, copy_folder, script, tools, write};

/// The compilers that a build ran, as `job: reason`, sorted.
fn jobs(run: Run) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let describe = |job: &Value| format!("{}: {}", text(&job["name"]), text(&job["reason"]));
    let mut jobs: Vec<_> = run.report()["jobs"].as_array().unwrap().iter().map(describe).collect();
    jobs.sort();
    jobs
}

const NONE: [&str; 0] = [];

#[test]
#[ignore = "needs a toolkit"]
fn each_file_and_setting_reaches_the_program_under_plain_cargo() {
    let project = Project::new();
    let stores = |value| {
        project.cargo("build").ok();
        project.assert_stores(value);
    };
    stores(1001);
    project.edit("include/value.h", "1001", "1002");
    stores(1002);
    project.write("src/value.h", "#ifndef VALUE\n#define VALUE 1003\n#endif");
    stores(1003);
    project.edit("src/store.cu", "= VALUE", "= VALUE + 1");
    stores(1004);
    project.config("defines = { VALUE = 2000 }");
    stores(2001);
    project.config("flags = [\"-DVALUE=3000\"]");
    stores(3001);
    project.write("include/value.h", "#error stop\n").write("src/value.h", "#include <value.h>");
    project.cargo("build").exits(101).says("#error stop");
}

#[test]
#[ignore = "needs a toolkit"]
fn each_variable_reaches_the_program_under_plain_cargo() {
    let project = Project::new();
    let stores = |name, value: &str, expected| {
        project.cargo("build").env(name, value).ok();
        project.assert_stores(expected);
    };
    stores(vars::APPEND_FLAGS, "-DOTHER,VALUE=11", 11);
    stores(vars::PREPEND_FLAGS, "-D VALUE=12", 12);
    let compiler = script(&project.beside("bin/g++"), "exec g++ -DVALUE=13 \"$@\"");
    stores("NVCC_CCBIN", compiler.to_str().unwrap(), 13);

    project.write("include/value.h", "#include <outside.h>");
    for value in [14, 15] {
        let folder = project.beside(&value.to_string());
        write(&folder.join("outside.h"), format!("#define VALUE {value}"));
        stores("CPATH", folder.to_str().unwrap(), value);
    }

    project.write("include/value.h", "#define VALUE __CUDACC_VER_MAJOR__ * 1000 + __CUDA_ARCH__");
    stores(vars::ARCH, "86", 12_860);
    stores("CUDA_COMPUTE_CAP", "89", 12_890);
    stores(vars::TOOLKIT, "13.1", 13_800);
}

#[test]
#[ignore = "needs a toolkit"]
fn an_edit_that_keeps_the_mtime_and_size_is_not_missed() {
    let project = Project::new();
    project.gpu("build").ok();
    let header = project.root.join("include/value.h");
    let before = header.metadata().unwrap().modified().unwrap();
    project.edit("include/value.h", "1001", "1002");
    File::open(&header).unwrap().set_modified(before).unwrap();

    project.cargo("build").ok();
    project.assert_stores(1001);
    project.gpu("build").ok().says("Stale fixture: include/value.h changed");
    project.assert_stores(1002);
}

#[test]
#[ignore = "needs a toolkit"]
fn cargo_and_cargo_gpu_take_turns_without_rebuilding() {
    let project = Project::new();
    project
        .gpu("build")
        .env("CARGO_MANIFEST_DIR", "/as/the/alias/leaks/it")
        .ok()
        .says("Compiling fixture");
    for _ in 0..2 {
        project.cargo("build").ok().never_says("Compiling");
        project.gpu("build").ok().never_says("Compiling").never_says("Stale");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn what_was_compiled_once_is_not_compiled_again() {
    let project = Project::new();
    assert_eq!(
        jobs(project.gpu("build")),
        ["src/store.cu to compute_80: it is new", "src/store.cu to sm_80: it is new"]
    );
    project.edit("include/value.h", "1001", "1002");
    assert_eq!(
        jobs(project.gpu("build")),
        [
            "src/store.cu to compute_80: include/value.h changed",
            "src/store.cu to sm_80: its PTX changed"
        ]
    );

    project.edit("include/value.h", "1002", "1001");
    assert_eq!(jobs(project.gpu("build")), NONE, "back to an earlier branch");
    project.edit("include/value.h", "#ifndef", "// A comment.\n\n#ifndef");
    assert_eq!(jobs(project.gpu("build")), NONE, "a comment");
    project.clean();
    assert_eq!(jobs(project.gpu("build")), NONE, "cargo clean");
    copy_folder(&project.root, &project.beside("second"));
    project.clean();
    assert_eq!(
        jobs(project.gpu("build").in_folder(&project.beside("second"))),
        NONE,
        "a second checkout"
    );
    project.assert_stores(1001);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_header_edit_or_a_new_arch_runs_only_the_stages_that_it_changes() {
    let project = Project::new();
    project.write(
        "src/other.cu",
        "#include \"value.h\"\n__global__ void other(int* out) { *out = 7; }",
    );
    project.gpu("build").ok();
    project.edit(
        "include/value.h",
        "1001\n",
        "1002\n__device__ inline int unused() { return 1; }\n",
    );
    let names = |line| {
        Vec::from_iter(
            jobs(project.gpu(line)).iter().map(|it| it.split(':').next().unwrap().to_owned()),
        )
    };
    assert_eq!(
        names("build"),
        ["src/other.cu to compute_80", "src/store.cu to compute_80", "src/store.cu to sm_80"]
    );
    assert!(names("build --arch 80,90").iter().map(|it| &it[it.len() - 2..]).eq(["90"; 4]));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_source_is_preprocessed_once_whether_it_is_new_or_edited() {
    let project = Project::new();
    let calls = project.beside("calls");
    let counts = format!("[[ $* == *store.cu* ]] && echo >> {calls:?}\nexec g++ \"$@\"");
    let compiler = script(&project.beside("bin/g++"), &counts);
    for (value, total) in [(2, 1), (3, 2)] {
        project.write("include/value.h", format!("#define VALUE {value}"));
        project.gpu("build").env("NVCC_CCBIN", &compiler).ok();
        project.assert_stores(value);
        assert_eq!(fs::read_to_string(&calls).unwrap().lines().count(), total);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_warning_shows_on_a_cache_hit_and_follows_its_line() {
    let project = Project::new();
    project.edit("src/store.cu", "{ *out", "{ int idle; *out");
    project.gpu("build").ok().says("src/store.cu(2): warning");
    project.clean();
    project.gpu("build").ok().says("src/store.cu(2): warning").never_says("to compute_80");
    project.edit("src/store.cu", "extern", "\nextern");
    project.gpu("build").ok().says("src/store.cu(3): warning");
    project
        .edit("include/value.h", "#endif", "#endif\n#warning do not ship")
        .gpu("build")
        .ok()
        .says("do not ship");
}

/// Each step changes the code, its layout or its targets, and the cache stays throughout.
#[test]
#[ignore = "needs a toolkit"]
fn after_random_edits_the_fatbin_is_that_of_one_plain_nvcc_call() {
    let project = Project::new();
    project.config("flags = [\"-fmad=false\", \"-Xptxas=-O2\"]");
    let mut lines = vec![
        "#include <assert.h>".to_owned(),
        "namespace { __global__ void hidden() {} } void launch() { hidden<<<1, 1>>>(); }"
            .to_owned(),
        "template <int... A> __global__ void listed() {}".to_owned(),
        "template __global__ void listed<__CUDA_ARCH_LIST__>();".to_owned(),
    ];
    let mut state = 0x2545_f491_u32;
    for step in 0..10 {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let line = match step % 5 {
            0 => format!(
                "__global__ void k{step}(float* x) {{ __shared__ float s[8]; s[1] = *x * {}; x[1] = s[*(int*)x]; }}",
                state >> 24
            ),
            1 => "// A comment.\n".to_owned(),
            2 => format!("__global__ void k{step}(int* x) {{ assert(*x); }}"),
            3 => format!("#define UNUSED_{step}"),
            _ => format!("__global__ void k{step}(int* x) {{ *x = __builtin_LINE(); }}"),
        };
        lines.insert(1 + (state >> 16) as usize % lines.len(), line);
        project.write("include/value.h", format!("#define VALUE 1\n{}\n", lines.join("\n")));
        let (archs, images) = match (state >> 12) % 3 {
            0 => ("80,90", "80,code=sm_80 90,code=sm_90 90,code=compute_90"),
            _ => ("80", "80,code=sm_80 80,code=compute_80"),
        };
        let report = project.gpu("build --arch").arg(archs).report();
        let plain = project.beside("plain.fatbin");
        let nvcc = project
            .run(tools::program("nvcc"))
            .line("-fatbin -fmad=false -Xptxas=-O2 -Iinclude src/store.cu -o");
        nvcc.arg(&plain)
            .args(images.split(' ').map(|it| format!("-gencode=arch=compute_{it}")))
            .ok();
        let ours = Path::new(report["modules"][0]["artifact"].as_str().unwrap());
        assert!(
            fs::read(ours).unwrap() == fs::read(plain).unwrap(),
            "step {step}:\n{}",
            lines.join("\n")
        );
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_launcher_gets_one_ordinary_call_and_headers_are_still_tracked() {
    let project = Project::new();
    let calls = project.beside("calls");
    let launcher =
        script(&project.beside("launcher"), &format!("echo \"$@\" >> {calls:?}; exec \"$@\""));
    let build = || project.gpu("build --arch 80,90").env(vars::LAUNCHER, &launcher).ok();
    build();
    let call = fs::read_to_string(&calls).unwrap();
    assert!(
        call.lines().count() == 1 && call.contains(" -Iinclude ") && !call.contains("--keep"),
        "{call}"
    );
    project.edit("include/value.h", "1001", "1002");
    build();
    project.assert_stores(1002);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_launcher_hides_no_alloca_from_a_budget_for_the_stack() {
    let project = Project::new();
    let launcher = script(&project.beside("launcher"), "exec \"$@\"");
    let source = "extern \"C\" __global__ void grows(int* out) {\n\
        volatile int* a = (int*)alloca(*out); a[out[1]] = 1; *out = a[out[2]]; }";
    project.write("src/store.cu", source);
    let build = |config: &str| project.config(config).gpu("build").env(vars::LAUNCHER, &launcher);
    for how in ["", "rdc = true"] {
        build(how).ok();
        build(&format!("{how}\nbudgets.'*'.stack = '1K'"))
            .fails(1, "`grows` recurses or calls `alloca`");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_launcher_that_fails_is_told_apart_from_a_source_that_does() {
    let project = Project::new();
    let launcher = script(&project.beside("launcher"), "echo lost a file >&2; exit 254");
    let build = || project.gpu("build").env(vars::LAUNCHER, &launcher);
    build().ok().says("which failed: lost a file");
    project.assert_stores(1001);
    project.edit("include/value.h", "1001", "undeclared");
    build().fails(4, "undeclared").never_says("lost a file");
    project.gpu("build").env(vars::LAUNCHER, "absent").fails(3, "absent cannot be started");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_cache_is_pruned_on_request_and_to_its_bound() {
    let project = Project::new();
    let cached = |line| {
        let report = project.gpu(line).env(vars::HOME, project.beside("store")).report();
        report["parts"][0]["bytes"].as_u64().unwrap()
    };
    project.gpu("build").env(vars::CACHE_SIZE, "0").ok();
    assert_eq!(cached("cache"), 0);
    project.clean();
    project.gpu("build").ok().says("to sm_80");
    assert!(cached("cache --max-age 1h") > 0);
    assert_eq!(cached("cache --max-size 0"), 0);
    project.gpu("cache --max-size 12").exits(2).says("is not a size");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_file_that_appears_or_a_link_that_moves_changes_what_is_included() {
    let project = Project::new();
    let stores = |value| {
        project.gpu("build").ok();
        project.assert_stores(value);
    };
    let define = |path: &Path, value: u32| write(path, format!("#define VALUE {value}\n"));
    project.config("sources = \"src/store.cu\"").edit("src/store.cu", "value.h", "value.cu");
    for (folder, value) in [("include", 21), ("src", 22)] {
        define(&project.root.join(folder).join("value.cu"), value);
        stores(value);
    }

    project.write("src/value.cu", "#if __has_include(\"../tuning.h\")\n#include \"../tuning.h\"\n#else\n#define VALUE 23\n#endif");
    stores(23);
    define(&project.root.join("tuning.h"), 24);
    stores(24);

    write(&project.beside("outside/a.h"), "#include \"value.h\"");
    project.write("src/value.cu", format!("#include {:?}", project.beside("outside/a.h")));
    stores(1001);
    define(&project.beside("outside/value.h"), 25);
    stores(25);

    project
        .config("sources = \"src/store.cu\"\nflags = \"-isystem LINK\"")
        .write("src/value.cu", "#include <vendor.h>");
    project.edit("Cargo.toml", "LINK", project.beside("current").to_str().unwrap());
    for value in [26, 27] {
        define(&project.beside(&format!("version-{value}/vendor.h")), value);
        Run::new("ln")
            .arg("-sfn")
            .arg(format!("version-{value}"))
            .arg(project.beside("current"))
            .ok();
        stores(value);
    }
}
