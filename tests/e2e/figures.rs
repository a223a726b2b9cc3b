//! What a kernel's author asks: its figures, its code, budgets, and errors in an editor.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

use crate::support::{Project, Run, tools, write};

/// `heavy` spills under its launch bound, and only sm_90 has `newer`.
const KERNELS: &str = r#"
__constant__ float table[16];
template <int N> __global__ void __launch_bounds__(1024, 2) heavy(float* p, int n) {
    float a[N], sum = table[n];
    _Pragma("unroll") for (int i = 0; i < N; i++) a[i] = p[i * n];
    __syncthreads();
    _Pragma("unroll") for (int i = 0; i < N; i++) sum += a[i] * p[i] * a[N - 1 - i];
    *p = sum;
}
template __global__ void heavy<48>(float*, int);
extern "C" __global__ void __launch_bounds__(128) tile(float* p, int n) {
    __shared__ float rows[10000];
    rows[n] = *p;
    __syncthreads();
    *p = rows[threadIdx.x];
}
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void newer() {}
#endif
"#;

/// The registers, spills, stack, shared and constant memory of each kernel, from `ptxas -v`.
pub(crate) fn ptxas_figures(toolkit: &Path, arch: &str, ptx: &Path) -> BTreeMap<String, [u64; 5]> {
    let cubin = tempfile::NamedTempFile::new().unwrap();
    let ptxas = Run::new(toolkit.join("bin/ptxas")).args(["-v", "-arch", arch, "-o"]);
    let said = ptxas.arg(cubin.path()).arg(ptx).ok().stderr;
    let sum = |text: &str, label: &str| -> u64 {
        let before =
            text.match_indices(label).map(|(at, _)| text[..at].rsplit(' ').next().unwrap());
        before.map(|number| number.parse::<u64>().unwrap()).sum()
    };
    let mut parts = said.split("Compiling entry function '");
    let for_module = sum(parts.next().unwrap(), " bytes cmem");
    let figures = parts.map(|part| {
        let own_frame = sum(part.split("Used").next().unwrap(), " bytes stack frame");
        let figures = [
            sum(part, " registers"),
            sum(part, " bytes spill stores"),
            own_frame.max(sum(part, " bytes cumulative stack")),
            sum(part, " bytes smem"),
            sum(part, " bytes cmem") + for_module,
        ];
        (part.split('\'').next().unwrap().to_owned(), figures)
    });
    figures.collect()
}

/// The same, from `kernels --json`.
pub(crate) fn our_figures(report: &Value, module: &str, arch: &str) -> BTreeMap<String, [u64; 5]> {
    let rows = report["kernels"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["module"] == module && row["arch"] == arch);
    let figures = |row: &Value| {
        ["registers", "spills", "stack", "shared", "constant"]
            .map(|name| row[name].as_u64().unwrap())
    };
    rows.map(|row| (row["symbol"].as_str().unwrap().to_owned(), figures(row))).collect()
}

#[test]
#[ignore = "needs a toolkit"]
fn a_kernel_whose_stack_grows_at_run_time_cannot_meet_a_budget_for_its_stack() {
    let project = Project::new();
    let source = "__device__ __noinline__ int f(int n) { return n < 2 ? 1 : f(n - 1) * f(n - 2) + n; }\n\
        __device__ __noinline__ int g(int n) { volatile int a[8]; a[n & 7] = n; return a[3]; }\n\
        extern \"C\" __global__ void deep(int* out) { *out = f(*out); }\n\
        extern \"C\" __global__ void grows(int* out) { volatile int* a = (int*)alloca(*out); a[out[1]] = 1; *out = a[out[2]]; }\n\
        extern \"C\" __global__ void flat(int* out) { *out = g(*out); }";
    project.write("src/store.cu", source);
    for how in ["", "flags = '-G'", "rdc = true"] {
        project.config(&format!("{how}\nbudgets.'*'.stack = '1K'"));
        let outcome = project.gpu("build").fails(1, "`deep` recurses or calls `alloca` on sm_80");
        outcome.says("`grows` recurses or calls `alloca`").never_says("`flat`");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_baseline_shows_a_change_that_lies_outside_every_kernels_code() {
    let project = Project::new();
    let source = "__constant__ int table[2] = {1, 2};\n\
        __device__ int counts[2] = {3, 4};\n\
        __device__ __noinline__ int f(int n) { return n * 5 + 7; }\n\
        extern \"C\" __global__ void store(int* out) { *out = f(table[*out] + counts[*out]); }";
    project.config("rdc = true").write("src/store.cu", source);
    project.write("before.json", project.gpu("kernels --json").ok().stdout);
    for (old, new, expected) in [
        ("{1, 2}", "{2, 1}", "variables or device functions differ"),
        ("{3, 4}", "{3, 5}", "variables or device functions differ"),
        ("+ 7", "+ 8", "variables or device functions differ"),
        ("+ 7", "+ 7 /* a comment */", "no kernel has changed"),
    ] {
        project.write("src/store.cu", source.replace(old, new));
        project.gpu("kernels --baseline before.json").ok().says(expected);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn the_figures_are_those_of_ptxas_for_every_output() {
    let project = Project::new();
    project.write("src/work.cu", KERNELS).write("src/main.rs", "fn main() {}");
    let ptx = project.beside("work.ptx");
    project.run(tools::program("nvcc")).line("-ptx -arch=sm_80 src/work.cu -o").arg(&ptx).ok();
    let expected = ptxas_figures(&tools::toolkits()[0], "sm_80", &ptx);
    assert!(expected["_Z5heavyILi48EEvPfi"][1] > 0 && expected["tile"][3] == 40000);

    for config in ["", "output = 'ptx'", "output = 'static'", "flags = '--compress-mode=size'"] {
        let said = project.config(config).gpu("build").ok().stderr;
        assert_eq!(said.contains("`heavy_48` spills"), !config.contains("ptx"), "{said}");
        let run = project.gpu("kernels --json").ok().never_says(".cu to compute");
        let report = &run.json()["report"];
        assert_eq!(our_figures(report, "work", "sm_80"), expected, "{config}");
        let [heavy, tile] = [&report["kernels"][0], &report["kernels"][1]];
        assert_eq!([&heavy["name"], &tile["name"]], ["heavy<48>", "tile"]);
        assert_eq!([&tile["launch-bound"], &tile["occupancy"]], [128, 25]);
        assert!(heavy["code"].as_u64() > tile["code"].as_u64());
        project
            .gpu("kernels tile --sass --ptx")
            .ok()
            .says("BAR.SYNC")
            .says("bar.sync")
            .never_says("heavy");
    }

    let report = project.config("rdc = true").gpu("kernels heavy").report();
    assert!(
        report["kernels"][0]["spills"].as_u64() > Some(0)
            && report["kernels"][0]["registers"] == 32
    );
}

#[test]
#[ignore = "needs a toolkit"]
fn one_kernels_code_is_shown_and_a_baseline_leaves_only_the_changes() {
    let project = Project::new();
    project.write("src/work.cu", KERNELS);
    project.gpu("build --arch 80,90").ok().says("src/work.cu lacks `newer` for sm_80");
    project.gpu("kernels '*e*' --sass").fails(2, "matches 3 kernels");
    project.gpu("kernels tiel").fails(2, "did you mean `tile`?");
    let with_lines =
        project.gpu("kernels tile --sass --ptx --lines").ok().never_says("store.cu to");
    assert!(
        with_lines.stdout.matches("// src/work.cu:13  rows[n] = *p;").count() >= 2,
        "{}",
        with_lines.stdout
    );

    let saved = project.gpu("kernels --json").ok().stdout;
    project.write("before.json", format!("\u{feff}{}", saved.replace('\n', "\r\n")));
    project.edit("src/work.cu", "10000", "100");
    let summary = project.beside("summary");
    let compare = project.gpu("kernels --baseline before.json").env("GITHUB_ACTIONS", "true");
    compare
        .env("GITHUB_STEP_SUMMARY", &summary)
        .ok()
        .says("shared 40000 -> 400, occupancy 25% -> 100%")
        .never_says("heavy");
    assert!(
        fs::read_to_string(summary).unwrap().contains("| tile | work | sm\\_80 | shared 40000")
    );
    project.gpu("kernels --baseline gpu.lock").fails(2, "is not a report of kernels");
}

#[test]
#[ignore = "needs a toolkit"]
fn against_a_revision_only_the_kernel_whose_code_changed_is_reported() {
    let project = Project::new();
    let kernel = |name| format!("__global__ void {name}(float* a) {{ a[0] = a[1] + a[2]; }}\n");
    project.write("src/pair.cu", kernel("first") + &kernel("second")).write(".gitignore", "target");
    project.gpu("build").ok();
    for line in ["init", "add --all", "-c user.name=a -c user.email=a@example.com commit -m a"] {
        project.run("git").line(line).ok();
    }
    project.edit("src/pair.cu", "__global__ void first", "// A comment.\n__global__ void first");
    project
        .gpu("kernels --baseline HEAD -v")
        .ok()
        .says("no kernel has changed")
        .never_says(" to sm_80");

    project.edit(
        "src/pair.cu",
        "second(float* a) { a[0] = a[1] +",
        "second(float* a) { a[0] = a[1] *",
    );
    let outcome = project.gpu("kernels --baseline HEAD --sass").ok().says("1 change since");
    let outcome = outcome.says("other code, with the same figures").says("// second for sm_80");
    let changed = outcome.stdout.lines().filter(|line| line.starts_with(['+', '-']));
    assert_eq!(Vec::from_iter(changed.map(|line| &line[..5])), ["-FADD", "+FMUL"]);
    assert_eq!(project.run("git").line("status --short").ok().stdout, " M src/pair.cu\n");
    project.gpu("kernels --baseline mian").fails(2, "neither a file nor a git revision");
}

#[test]
#[ignore = "needs a toolkit"]
fn on_github_warnings_errors_and_a_missed_budget_are_annotations() {
    let project = Project::new();
    let build = || {
        let build = project.gpu("build").env("GITHUB_ACTIONS", "true");
        build.env("GITHUB_WORKSPACE", project.root.parent().unwrap())
    };
    let at = |level: &str, place: &str| {
        format!("\n::{level} file={}/{place},", project.root.file_name().unwrap().display())
    };
    project.edit("src/store.cu", "{ *out", "{ int idle; *out");
    build().ok().says(&at("warning", "src/store.cu,line=2"));
    project.write("src/few.cu", "__global__ void __launch_bounds__(32) few() {}");
    project.config("budgets.few = [{ occupancy = 75, archs = 80 }, { spills = 0 }]");
    build().fails(1, "occupancy is 50%").says(&at("error", "Cargo.toml,line=1"));
    project.write("include/value.h", "\n\n#include <absent.h>");
    build().exits(4).says(&at("error", "include/value.h,line=3"));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_kernel_over_its_budget_fails_every_build_but_a_quick_one() {
    let project = Project::new();
    project.write("src/work.cu", KERNELS).config("budgets.'t*' = { shared = '32K' }");
    let message = "`tile` is over its budget on sm_80: shared is 40000, and `t*` allows 32768";
    project.gpu("build").fails(1, message);
    project.gpu("kernels").ok().says(message).says("heavy<48>");
    project.cargo("build").exits(101).says(message);

    project
        .gpu("build --quick")
        .ok()
        .says("not the code that you ship, and its budgets are not judged");
    project.cargo("build").exits(101).says(message);
    project.gpu("build --quick --release").exits(2);
    project.gpu("build --quick --bundle b.tgz").fails(2, "a bundle cannot be built with");

    project
        .config("budgets.'tyle*' = { shared = '48K' }")
        .gpu("build")
        .fails(2, "matches no kernel");
    project
        .config("budgets.'*' = { shared = '48K', spills = '1K' }")
        .gpu("build")
        .ok()
        .never_says("spills");
}

#[test]
#[ignore = "needs a toolkit"]
fn nvccs_errors_and_warnings_reach_an_editor_with_their_lines() {
    let project = Project::new();
    let places = |code| {
        let stdout = project.gpu("build --message-format json").exits(code).stdout;
        let messages = stdout.lines().map(|line| serde_json::from_str(line).unwrap());
        let mut places = Vec::new();
        for message in messages {
            if let cargo_metadata::Message::CompilerMessage(said) = message {
                let (level, span) = (said.message.level, &said.message.spans[0]);
                let file = Path::new(&span.file_name)
                    .strip_prefix(&project.root)
                    .unwrap_or(span.file_name.as_ref());
                places.push(format!("{level:?} {}:{}", file.display(), span.line_start));
            }
        }
        places
    };
    project.edit("src/store.cu", "{ *out", "{ int idle; *out").edit(
        "src/main.rs",
        "fn main",
        "fn idle() {}\nfn main",
    );
    assert_eq!(places(0), ["Warning src/main.rs:2", "Warning src/store.cu:2"]);
    project.write("include/value.h", "\n\n#include <absent.h>");
    assert_eq!(places(4), ["Error include/value.h:3"]);
    project.write("include/value.h", "#define VALUE undeclared");
    let from_below =
        project.gpu("build --message-format short").in_folder(&project.root.join("src"));
    from_below.exits(4).says("\nstore.cu:2:1: error: identifier \"undeclared\" is undefined");
}

/// Prints the best occupancy in percent for each line of `SM REGISTERS SHARED BOUND`.
const NVIDIAS_CALCULATOR: &str = r#"
#include <cstdio>
#include <cuda_occupancy.h>
int main(int, char** file) {
    FILE* lines = fopen(file[1], "r");
    for (int sm, registers, shared, bound, best; fscanf(lines, "%d %d %d %d", &sm, &registers, &shared, &bound) == 4;) {
        cudaOccDeviceProp gpu;
        gpu.computeMajor = sm / 10, gpu.computeMinor = sm % 10, gpu.warpSize = 32, gpu.numSms = 1;
        gpu.maxThreadsPerBlock = 1024, gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
        gpu.maxThreadsPerMultiprocessor = sm == 75 ? 1024 : sm == 80 || sm == 90 ? 2048 : 1536;
        gpu.sharedMemPerMultiprocessor = (sm == 75 ? 64 : sm == 80 ? 164 : sm == 90 ? 228 : 100) << 10;
        gpu.sharedMemPerBlock = gpu.sharedMemPerBlockOptin = 48 << 10;
        gpu.reservedSharedMemPerBlock = sm == 75 ? 0 : 1024;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = bound, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
        best = 0;
        for (int threads = 32; threads <= bound; threads += 32) {
            cudaOccResult result;
            cudaOccDeviceState state;
            if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, 0)) return 1;
            int percent = result.activeBlocksPerMultiprocessor * threads * 100 / gpu.maxThreadsPerMultiprocessor;
            if (percent > best) best = percent;
        }
        printf("%d\n", best);
    }
}"#;

/// Fails unless NVIDIA's header gives the occupancy of each row.
pub(crate) fn assert_occupancy_is_nvidias(project: &Project, report: &Value) {
    let rows = report["kernels"].as_array().unwrap();
    let line = |row: &Value| {
        let (sm, bound) =
            (&row["arch"].as_str().unwrap()[3..], row["launch-bound"].as_u64().unwrap_or(1024));
        format!("{sm} {} {} {bound}\n", row["registers"], row["shared"])
    };
    let [source, program, input] =
        ["calculator.cpp", "calculator", "rows"].map(|name| project.beside(name));
    write(&source, NVIDIAS_CALCULATOR);
    write(&input, String::from_iter(rows.iter().map(line)));
    let compile = Run::new(tools::program("nvcc"))
        .line("-cudart=none -c -o")
        .arg(program.with_extension("o"));
    compile.arg(&source).ok();
    Run::new("g++").arg(program.with_extension("o")).arg("-o").arg(&program).ok();
    let ours = String::from_iter(rows.iter().map(|row| format!("{}\n", row["occupancy"])));
    assert_eq!(ours, Run::new(program).arg(input).ok().stdout);
}

#[test]
#[ignore = "needs a toolkit"]
fn the_occupancy_is_that_of_nvidias_calculator() {
    let project = Project::new();
    let unbounded = KERNELS.replace("1024, 2", "96").replace("<48>", "<90>");
    project.write("src/store.cu", unbounded);
    let report = project.gpu("kernels --arch 75,80,86,89,90,120").report();
    assert_occupancy_is_nvidias(&project, &report);
}

#[test]
#[ignore = "needs a toolkit"]
fn an_old_lock_builds_and_is_told_how_to_get_the_header_that_clangd_needs() {
    let project = Project::new();
    project.use_lock_of_format_1().gpu("build").ok();
    project.gpu("build --compile-commands").fails(3, "run `cargo gpu lock --update`");
}
