//! The locked gcc, and a machine's compiler or C library that the toolkit cannot use.

use std::path::PathBuf;

use crate::support::{Project, script, tools};

/// A g++ that reads the headers of glibc 2.41, as that of Debian 13 does.
fn compiler_with_new_glibc(project: &Project) -> PathBuf {
    let (headers, arch) = (tools::folder("GPU_TEST_NEW_GLIBC"), std::env::consts::ARCH);
    let folders = [&format!("{arch}-linux-gnu"), "generic-glibc", "x86-linux-any", "any-linux-any"];
    let search =
        String::from_iter(folders.map(|name| format!("-idirafter {:?} ", headers.join(name))));
    let compiler = tools::locked_compiler();
    let body =
        format!("exec {compiler:?} --sysroot=/nonexistent {search} -D__GLIBC_MINOR__=41 \"$@\"");
    script(&project.beside("bin/g++"), &body).parent().unwrap().to_owned()
}

#[test]
#[ignore = "needs a toolkit, and the headers of glibc 2.41"]
fn a_glibc_that_is_too_new_blames_the_machine_and_each_way_out_works() {
    let project = Project::new();
    let bin = compiler_with_new_glibc(&project);
    project.gpu("build").first_on_path(&bin).ok().never_says("warning");
    project.assert_stores(1001);

    project.use_machines_compiler();
    for line in ["build", "detect --check"] {
        let run = project.gpu(line).first_on_path(&bin);
        let failure = run.fails(3, "CUDA 12.9 cannot use the headers of glibc 2.41");
        failure.says("cospi").says("host-compiler = \"gcc 11\"").says("a newer toolkit");
    }
    project.gpu("build --toolkit 13.1").first_on_path(&bin).ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn a_static_library_needs_only_rust_and_a_c_linker() {
    let project = Project::new();
    let launcher = "#include <string>\n#include <gnu/libc-version.h>\n__global__ void idle() {}\n\
        extern \"C\" int launch() { return std::stoi(std::to_string(__GNUC__ * 100 + __GLIBC_MINOR__)); }";
    let main =
        "unsafe extern \"C\" { safe fn launch() -> i32; }\nfn main() { print!(\"{}\", launch()); }";
    project
        .config("output = \"static\"")
        .write("src/store.cu", launcher)
        .write("src/main.rs", main);
    let bin = tools::only_rust_and_a_linker(&project.beside("bin"));
    assert_eq!(project.gpu("run").env("PATH", &bin).ok().stdout, "1128");
    project.gpu("exec -- nvcc -c src/store.cu -o store.o").env("PATH", &bin).ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn a_system_header_is_out_of_sight_until_a_flag_names_its_folder() {
    let project = Project::new();
    // glibc has had this header since 2.30, and the locked one is 2.28.
    let header = format!("{}-linux-gnu/bits/types/struct_statx.h", std::env::consts::ARCH);
    let header = [&header, "bits/types/struct_statx.h"]
        .into_iter()
        .find(|name| std::path::Path::new("/usr/include").join(name).exists())
        .unwrap();
    let source = format!(
        "#define _SYS_STAT_H\n#define __statx_defined\n#include <{header}>\n__global__ void store() {{}}"
    );
    project
        .write("src/store.cu", source)
        .gpu("build")
        .fails(4, "add \"-idirafter /usr/include\" to `flags`");
    project.config("flags = [\"-idirafter /usr/include\"]").gpu("build").ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn another_compiler_is_obeyed_with_a_warning_and_refused_where_the_lock_must_hold() {
    let project = Project::new();
    let own =
        script(&project.beside("g++"), &format!("exec {:?} \"$@\"", tools::locked_compiler()));
    let gpu = |line| project.gpu(line).env("NVCC_CCBIN", &own);
    gpu("build").ok().says("in place of the locked host compiler");
    gpu("build --locked").fails(2, "`--locked` allows only the locked host compiler");
    gpu("build --bundle bundle.tgz").fails(2, "a bundle allows only");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_error_under_an_unsupported_compiler_recalls_the_limit() {
    let project = Project::new();
    let body = format!(
        "[[ $1 == -dumpversion ]] && echo 99 && exit\nexec {:?} \"$@\"",
        tools::locked_compiler()
    );
    let compiler = script(&project.beside("g++"), &body);
    project
        .config("flags = \"-allow-unsupported-compiler\"")
        .write("include/value.h", "#error stop");
    project
        .gpu("build")
        .env("NVCC_CCBIN", compiler)
        .fails(4, "#error stop")
        .says("accepts gcc 14 at most");
}
