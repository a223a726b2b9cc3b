//! Stages and threads save time, and the code stays that of one plain nvcc call.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::{Project, Run, script, tools};

pub(crate) const LAUNCHED: &str = r#"
#include <assert.h>
__constant__ int table[4] = {1, 2, 3, __CUDACC_VER_MAJOR__};
namespace { __global__ void hidden(int* out) { assert(out); *out = table[*out]; } }
template <class T> __global__ void store(T* __restrict__ out) {
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}
extern "C" void launch(int* out) { hidden<<<1, 32>>>(out); store<<<1, 32>>>(out); }
"#;

pub(crate) const MAIN: &str = "unsafe extern \"C\" { fn launch(out: *mut i32); }
fn main() { std::hint::black_box(launch as *const ()); }";

const FOR_80_AND_90: &str = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 \
    -gencode=arch=compute_90,code=compute_90";

pub(crate) fn artifact(report: &Value) -> PathBuf {
    report["modules"][0]["artifact"].as_str().unwrap().into()
}

/// `src/store.cu` by one call. On CUDA 13 a cubin notes that ptxas was asked for its report.
pub(crate) fn plain(project: &Project, toolkit: &Path, flags: &str) -> PathBuf {
    let (nvcc, file) = (project.run(toolkit.join("bin/nvcc")), project.beside("plain"));
    let nvcc = nvcc.arg("-ccbin").arg(tools::locked_compiler()).line(flags);
    nvcc.line("--resource-usage -Xcompiler=-fPIC -Iinclude src/store.cu -o").arg(&file).ok();
    file
}

/// In all that reaches a program: each section's bytes, and its relocations.
#[track_caller]
pub(crate) fn assert_same_object(ours: &Path, plain: &Path) {
    let [ours, plain] = [ours, plain].map(|object| {
        let dump = Run::new("objdump").args(["--full-contents", "--reloc"]).arg(object).ok().stdout;
        dump.split_once("file format").unwrap().1.to_owned()
    });
    assert_eq!(ours.lines().zip(plain.lines()).find(|(ours, plain)| ours != plain), None);
    assert!(ours.len() == plain.len() && ours.contains("section .nv_fatbin"));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_static_library_is_compiled_in_stages_to_the_object_of_one_plain_call() {
    let project = Project::new();
    project.config("output = 'static'").write("src/main.rs", MAIN);
    for (release, toolkit) in ["12.9", "13.1"].into_iter().zip(tools::toolkits()) {
        let build = |archs| project.gpu(&format!("build --toolkit {release} --arch {archs}"));
        let assert_is_plain = || {
            let plain = plain(&project, &toolkit, &format!("-c {FOR_80_AND_90}"));
            assert_same_object(&artifact(&build("80,90").report()), &plain);
        };
        project.write("src/store.cu", LAUNCHED);
        build("80").ok();
        assert_eq!(build("80,90").jobs(), ["src/store.cu to compute_90", "src/store.cu to sm_90"]);
        project.edit("src/store.cu", "<<<1, 32>>>", "<<<2, 64>>>");
        assert_eq!(
            build("80,90").jobs(),
            ["src/store.cu to compute_90", "src/store.cu to host code and compute_80"]
        );
        assert_is_plain();

        // The host code of sm_80's pass would not register this.
        let for_one_arch = "#if __CUDA_ARCH__ != 800\n__device__ int counter;\n#endif";
        project.write("src/store.cu", [LAUNCHED, for_one_arch].concat());
        assert!(
            build("80,90").jobs().contains(&"src/store.cu to sm_80 sm_90 compute_90".to_owned())
        );
        assert_is_plain();
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn line_info_is_compiled_in_stages_to_the_fatbin_of_one_plain_call() {
    let project = Project::new();
    project.config("flags = '-lineinfo'");
    for (release, toolkit) in ["12.9", "13.1"].into_iter().zip(tools::toolkits()) {
        let build = |archs| project.gpu(&format!("build --toolkit {release} --arch {archs}"));
        build("80").ok();
        assert_eq!(build("80,90").jobs(), ["src/store.cu to compute_90", "src/store.cu to sm_90"]);
        project.edit("src/store.cu", "extern", "\nextern");
        let ours = fs::read(artifact(&build("80,90").report())).unwrap();
        let plain = plain(&project, &toolkit, &format!("-fatbin -lineinfo {FOR_80_AND_90}"));
        assert!(ours == fs::read(plain).unwrap());
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn ptxas_gets_idle_cores_and_makes_the_same_bytes_on_any_number() {
    let project = Project::new();
    // A long comment makes the PTX large enough to be worth threads, and costs no time.
    let padding = format!("asm volatile(\"// {}\");", "x".repeat(2000)).repeat(300);
    project.write("src/store.cu", format!("{LAUNCHED}__global__ void padded() {{ {padding} }}"));
    for (release, toolkit) in ["12.9", "13.1"].into_iter().zip(tools::toolkits()) {
        let built_with = |cores: u32| {
            project.clean();
            let build =
                project.gpu(&format!("build --toolkit {release} --arch 80-real --jobs {cores}"));
            let report = build.env(gpu_core::vars::CACHE, "off").report();
            assert_eq!(report["jobs"][1]["threads"], cores);
            fs::read(artifact(&report)).unwrap()
        };
        let (alone, split) = (built_with(1), built_with(4));
        assert!(alone == split);

        let ours = project.beside("ours");
        fs::write(&ours, split).unwrap();
        let plain = plain(&project, &toolkit, "-fatbin -gencode=arch=compute_80,code=sm_80");
        let sass = |file: &Path| {
            Run::new(toolkit.join("bin/cuobjdump")).line("-sass -res-usage").arg(file).ok().stdout
        };
        assert!(sass(&ours).contains("EXIT") && sass(&ours) == sass(&plain));
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn quick_code_is_never_taken_for_that_of_a_crate_with_the_same_flag() {
    let project = Project::new();
    project.config("output = 'ptx'").gpu("build --quick").ok();
    let jobs = project.config("output = 'ptx'\nflags = '-Ofc=mid'").gpu("build").jobs();
    assert!(jobs.contains(&"src/store.cu to compute_80".to_owned()));
}

#[test]
#[ignore = "needs a toolkit"]
fn verbose_shows_the_command_lines_of_a_build_script() {
    let project = Project::new();
    project.gpu("build").ok().never_says("-ccbin");
    project.edit("include/value.h", "1001", "1002");
    let stderr = project.gpu("build -v").ok().stderr;
    let running = Vec::from_iter(stderr.lines().filter(|line| line.contains("Running ")));
    for [program, argument] in
        [["/nvcc ", "src/store.cu"], ["/nvcc ", "-cubin"], ["/cuobjdump ", ".fatbin"]]
    {
        let is_shown = |line: &&str| line.contains(program) && line.contains(argument);
        assert!(running.iter().any(is_shown), "{program}{argument}:\n{stderr}");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_static_library_is_made_again_with_another_version_of_binutils() {
    let project = Project::new();
    project.config("output = 'static'").write("src/main.rs", MAIN).write("src/store.cu", LAUNCHED);
    let (bin, log) = (project.beside("bin"), project.beside("log"));
    let install = |name: &str, version: u32| {
        let real = gpu_host::env::programs(name).next().unwrap();
        let body = format!(
            "[[ $1 == --version ]] && echo {version} && exit\necho {name} >> {log:?}\nexec {real:?} \"$@\""
        );
        script(&bin.join(name), &body);
    };
    let programs_run = || {
        fs::write(&log, "").unwrap();
        project.gpu("build").first_on_path(&bin).ok();
        fs::read_to_string(&log).unwrap()
    };
    let names = ["objcopy", "nm", "ar"];
    names.into_iter().for_each(|name| install(name, 1));
    programs_run();
    assert_eq!(programs_run(), "");
    for name in names {
        install(name, 2);
        // objcopy also strips the object that nvcc makes, so only it has that made again.
        let stripping = if name == "objcopy" { "objcopy\n" } else { "" };
        assert_eq!(programs_run(), format!("{stripping}objcopy\nnm\nar\nar\n"), "{name}");
    }
}
