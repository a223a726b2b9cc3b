//! The nvcc wrapper, held against the real nvcc.

use std::{collections::BTreeSet, fs, path::Path};

use gpu_core::vars;
use gpu_host::{environment, files};

use crate::support::{Project, Run, tools};

const SOURCE: &str = r#"#include <cassert>
#include "value.h"
namespace { __global__ void hidden(int* out) { *out = __CUDA_ARCH_LIST__ == 0; } }
template <class T> __global__ void fill(T* out) { int unused; assert(out); *out = VALUE + sizeof(TEXT); }
__device__ int table[4];
extern "C" void launch(int* out) { fill<<<1, 1>>>(out); hidden<<<1, 1>>>(out); }
"#;

/// As each builder writes its call, with the archs that plain nvcc needs for the same result.
const CALLS: [(&str, &str); 9] = [
    // cc, in a release and with debug information.
    (
        "-Xcompiler -O3 -Xcompiler -ffunction-sections -Xcompiler -fPIC -m64 -Xcompiler -Wall -c",
        BOTH_ARCHS,
    ),
    ("-G -Xcompiler -gdwarf-4 -Xcompiler -fPIC --device-c", BOTH_ARCHS),
    // CMake.
    (
        "-forward-unknown-to-host-compiler --options-file includes.rsp -O3 -DNDEBUG -fPIC \
         '--generate-code=arch=compute_90,code=[compute_90,sm_90]' \
         '--generate-code=arch=compute_80,code=[sm_80]' -MD -MT target -MF out.d -x cu -c",
        "",
    ),
    // cudaforge.
    ("-gencode=arch=compute_80,code=sm_80 --ptx --default-stream per-thread -std=c++17", ""),
    // PyTorch.
    (
        r#"--generate-dependencies-with-compile --dependency-output out.d -c --expt-relaxed-constexpr
           --compiler-options ''"'"'-fPIC'"'"'' -gencode=arch=compute_80,code=compute_80
           -gencode=arch=compute_80,code=sm_80 -std=c++17"#,
        "",
    ),
    // Makefiles.
    ("-arch=sm_90a -lineinfo -c -MMD -MP -MF out.d", ""),
    ("-arch=sm_80 -cubin", ""),
    ("-fatbin -Xptxas -O1 --use_fast_math", BOTH_ARCHS),
    ("-arch=compute_80 -c", ""),
];
const BOTH_ARCHS: &str =
    "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]";

fn project() -> Project {
    let project = Project::new();
    project
        .without_cargo("")
        .write("src/a.cu", SOURCE.replace("__CUDA_ARCH_LIST__", "(__CUDA_ARCH_LIST__)"));
    project.write("includes.rsp", "-I\"include\"\n");
    project
}

fn wrapped(project: &Project, line: &str) -> Run {
    project.gpu("exec -v --arch 80,90 -- nvcc").line(line)
}

fn plain(project: &Project, line: &str) -> Run {
    let home = project.gpu("exec -- printenv CUDA_HOME").ok().stdout;
    let nvcc = environment::unwrapped(home.trim().as_ref()).join("bin/nvcc");
    project.run(nvcc).arg("-ccbin").arg(tools::locked_compiler()).line(line)
}

/// The SASS, the PTX and the symbols.
fn contents(file: &Path) -> String {
    let bytes = fs::read(file).unwrap();
    if bytes.is_ascii() {
        return String::from_utf8(bytes).unwrap();
    }
    let dump = Run::new(tools::program("cuobjdump")).line("-all -sass -ptx -symbols").arg(file);
    let dump = dump.first_on_path(&tools::toolkits()[0].join("bin")).ok().stdout;
    let symbols = Run::new("nm").line("-g --format=just-symbols").arg(file).start().end().stdout;
    // These name nvcc's temporary files and its options.
    let is_code =
        |line: &&str| !["identifier", "ptxasOptions"].iter().any(|start| line.starts_with(start));
    let code = Vec::from_iter(dump.lines().filter(is_code)).join("\n");
    // Their order follows the spelling of `-gencode`, and means nothing to the driver.
    let images = BTreeSet::from_iter(code.split("Fatbin ").map(str::trim));
    gpu_core::join(images, "\n") + &symbols
}

fn sorted_lines(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.trim_end_matches(['\\', ' ']).to_owned());
    Vec::from_iter(BTreeSet::from_iter(lines.filter(|line| !line.is_empty())))
}

#[test]
#[ignore = "needs a toolkit"]
fn each_builders_call_gives_nvccs_code_depfile_and_warnings() {
    let project = project();
    let output = project.root.join("out.o");
    let take = |run: Run| {
        let said = run.ok().never_says("not cached").stderr;
        let warnings = said.lines().filter(|line| line.contains("warning"));
        let rule = fs::read_to_string(project.root.join("out.d")).unwrap_or_default();
        let made =
            (contents(&output), sorted_lines(&rule), sorted_lines(&gpu_core::join(warnings, "\n")));
        ["out.o", "out.d"].iter().for_each(|name| files::remove(&project.root.join(name)).unwrap());
        made
    };
    for (call, archs) in CALLS {
        let line = format!(r#"{call} -Iinclude '-DTEXT="a b"' src/a.cu -o out.o"#);
        let expected = take(plain(&project, &format!("{archs} {line}")));
        assert!(expected.0.contains("fill") && !expected.2.is_empty(), "{call}");
        for round in ["cold", "cached"] {
            let found = take(wrapped(&project, &line));
            let difference = found.0.lines().zip(expected.0.lines()).find(|(a, b)| a != b);
            assert!(found.0 == expected.0, "{round}: {call}\n{difference:#?}");
            assert_eq!((found.1, &found.2), (expected.1.clone(), &expected.2), "{round}: {call}");
        }
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn an_error_has_nvccs_own_words_and_exit_code() {
    let project = project();
    project.write("bad.cu", "__global__ void k() { oops; }");
    for line in [
        "-c bad.cu",
        "-c absent.cu",
        "-c src/store.cu -Iinclude -o absent/a.o",
        "--no-such-flag bad.cu",
    ] {
        let line = format!("-arch=sm_80 {line}");
        let expected = plain(&project, &line).start().end();
        let found = project.gpu("exec -- nvcc").line(&line).exits(expected.code);
        assert!(expected.code != 0, "{line}");
        assert_eq!(found.stderr.lines().last(), expected.stderr.lines().last());
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn a_call_that_is_not_understood_gets_the_targets_and_says_why() {
    let project = project();
    for (flag, why) in
        [("--keep", "it has `--keep`"), ("-arch=native -Xcompiler -march=native", "-march=native")]
    {
        let run = wrapped(&project, &format!("{flag} -Iinclude -c src/store.cu"));
        run.ok().says("src/store.cu is not cached, since").says(why);
        assert_eq!(tools::images(&project.root.join("store.o")), "sm_80 sm_90 compute_90");
    }
    assert!(project.root.join("store.fatbin.c").exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn the_locked_compiler_replaces_gcc_and_reads_the_systems_headers_last() {
    let project = project();
    let only_in_system = ["zlib.h", "crypt.h", "sys/single_threaded.h"].into_iter().rev();
    let header = only_in_system
        .into_iter()
        .find(|name| {
            plain(&project, &format!("-E -x cu -include {name} src/store.cu -Iinclude"))
                .start()
                .end()
                .code
                != 0
        })
        .unwrap();
    let checks =
        format!("#include <{header}>\nstatic_assert(__GNUC__ == 11 && __GLIBC_MINOR__ == 28);");
    project.write("a.cu", checks);
    wrapped(&project, "-ccbin=c++ -c a.cu -MD").ok().never_says("not cached");
    assert!(project.read("a.d").contains(" /usr/include/"));
    wrapped(&project, "-ccbin=c++ -c a.cu --keep").ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn outside_cargo_gpu_it_has_the_projects_latest_settings_or_is_plain_nvcc() {
    let project = project();
    let nvcc = project.gpu("exec --arch 86 -- printenv CUDACXX").ok().stdout;
    project.run(nvcc.trim()).line("-Iinclude -c src/store.cu").ok();
    assert_eq!(tools::images(&project.root.join("store.o")), "sm_86 compute_86");

    let elsewhere = project.beside("elsewhere");
    crate::support::write(&elsewhere.join("a.cu"), "__global__ void k() {}");
    let run = project
        .run(nvcc.trim())
        .in_folder(&elsewhere)
        .env(vars::HOST_COMPILERS[0], tools::locked_compiler());
    run.line("-c a.cu").ok();
    assert_eq!(tools::images(&elsewhere.join("a.o")), "sm_52 compute_52");
}
