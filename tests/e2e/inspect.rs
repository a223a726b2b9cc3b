//! `inspect`, on a program that this tool built.

use crate::support::Project;

#[test]
#[ignore = "needs a toolkit"]
fn it_says_where_a_program_runs_and_fails_where_it_does_not() {
    let project = Project::new();
    project.gpu("build --arch 80,90").ok();
    let inspect =
        |line| project.gpu("inspect fixture").line(line).in_folder(&project.target.join("debug"));
    let said = inspect("").ok().stdout;
    insta::assert_snapshot!(said.split_once("\nit needs glibc 2.").unwrap().0);

    inspect("--for 'Ampere 12.0' --driver 575").ok();
    inspect("--for 75").fails(1, "sm_75");
    inspect("--for 120 --driver 535").fails(1, "sm_120");
    inspect("--for 86,90 --native").ok();
    inspect("--for 120 --native").fails(1, "needs JIT on sm_120");
    inspect("--native").exits(2).says("--for");
    inspect("--for 75 --allow-partial fixture").fails(1, "lacks code");
    inspect("--allow-partial [").fails(2, "is not a glob");
    inspect("--for native").on_gpus("89").ok();
    project.gpu("inspect --for locked").arg(project.executable()).ok().says("sm_80");
    project.gpu("inspect /bin/sh").fails(1, "no device code");
    project.gpu("inspect Cargo.toml").fails(2, "Cargo.toml");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_program_with_one_module_missing_fails_until_the_user_accepts_it() {
    let project = Project::new();
    project.config("groups.hopper = { sources = \"src/newer.cu\", min-arch = 90 }");
    project.write("src/newer.cu", "extern \"C\" __global__ void newer() {}");
    project.edit("src/main.rs", "black_box(STORE)", "black_box([STORE, NEWER])");
    project.gpu("build --arch 80,90").ok();
    let inspect = |line| project.gpu("inspect").arg(project.executable()).line(line);
    inspect("--for 80").fails(1, "1 of 2 containers: will not run").says("partial 'fixture'");
    inspect("--for 80 --allow-partial fixture").ok().says("1 of 2 containers left out as extra");
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let project = Project::new();
    let line = format!("set -o pipefail; {:?} matrix 2>&1 | true", crate::support::COMMAND);
    project.run("bash").arg("-c").arg(line).ok();
}
