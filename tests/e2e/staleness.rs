//! Ways for a kernel to go stale behind the cache's back, none of which may last.

#[path = "../../crates/gpu-cache/tests/random_edits/steps.rs"]
mod steps;

use std::{fs, path::PathBuf};

use gpu_core::vars;

use self::steps::{COMPILERS_FOLDERS, PREPARATION, UserStep, UserSteps};
use crate::support::{Project, Run, script, tools, write};

/// A host compiler with these flags. Once it has read the source, it runs the file `pending`.
fn compiler(project: &Project, flags: &str) -> PathBuf {
    let (real, pending) = (tools::locked_compiler(), project.beside("pending"));
    let body = format!(
        "{real:?} {flags} \"$@\" || exit\n\
         [[ $* == *store.cu* && -e {pending:?} ]] && {{ sh {pending:?}; rm {pending:?}; }}\ntrue"
    );
    script(&project.beside("bin/g++"), &body)
}

#[test]
#[ignore = "needs a toolkit"]
fn a_header_that_comes_or_goes_during_the_compile_is_seen_by_the_next_build() {
    let project = Project::new();
    let compiler = compiler(&project, "");
    let cargo = || project.cargo("build").env("NVCC_CCBIN", &compiler);

    write(&project.beside("pending"), "echo '#define VALUE 2002' > src/value.h");
    cargo().ok();
    project.assert_stores(1001);
    cargo().ok();
    project.assert_stores(2002);

    project.write("src/value.h", "#define VALUE 3003");
    write(&project.beside("pending"), "rm src/value.h");
    cargo().ok();
    project.assert_stores(3003);
    project.clean();
    cargo().ok();
    project.assert_stores(1001);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_compiler_script_is_an_input_and_so_are_the_folders_that_it_searches() {
    let project = Project::new();
    let stores = |compiler: &PathBuf, value| {
        project.cargo("build").env("NVCC_CCBIN", compiler).ok();
        project.assert_stores(value);
    };
    stores(&compiler(&project, "-DVALUE=11"), 11);
    stores(&compiler(&project, "-DVALUE=12"), 12);

    let own = project.beside("own");
    fs::create_dir(&own).unwrap();
    let compiler = compiler(&project, &format!("-idirafter {own:?}"));
    project.write(
        "include/value.h",
        "#if __has_include(<x.h>)\n#define VALUE 14\n#else\n#define VALUE 13\n#endif",
    );
    stores(&compiler, 13);
    write(&own.join("x.h"), "");
    stores(&compiler, 14);
}

fn artifact(run: Run) -> Vec<u8> {
    fs::read(run.report()["modules"][0]["artifact"].as_str().unwrap()).unwrap()
}

#[test]
#[ignore = "needs a toolkit"]
fn forwarded_flags_and_a_file_of_options_act_as_on_nvccs_command_line() {
    let project = Project::new();
    let plain = |flags: &str| {
        let nvcc = project.run(tools::program("nvcc")).arg("-ccbin").arg(tools::locked_compiler());
        let targets =
            "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80";
        nvcc.line("-fatbin -Iinclude src/store.cu -o ../plain.fatbin")
            .line(targets)
            .line(flags)
            .ok();
        fs::read(project.beside("plain.fatbin")).unwrap()
    };
    let unoptimised = plain("-Xptxas '-v -O0'");
    assert!(unoptimised != plain("-Xptxas -v"));
    assert!(
        artifact(project.gpu("build").env(vars::APPEND_FLAGS, "-Xptxas '-v -O0'")) == unoptimised
    );
    project.config(r#"flags = ["-Xptxas", "-v -O0", "-Xcompiler", "-O2 -Wall"]"#);
    assert!(artifact(project.gpu("build")) == unoptimised);

    project.config("flags = \"-Xptxas=--options-file,F\"");
    for options in ["-O0", "-O3"] {
        project.write("F", options).cargo("build").ok().says("the cache is off");
        assert!(artifact(project.gpu("build")) == plain("-Xptxas=--options-file,F"), "{options}");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn plain_cargo_notices_an_edit_to_the_root_of_a_virtual_workspace() {
    let project = Project::new();
    let manifest = project.read("Cargo.toml");
    let (package, workspace) = manifest.split_once("[workspace.metadata.gpu]").unwrap();
    let root = format!(
        "[workspace]\nmembers = [\"member\"]\nresolver = \"3\"\n[workspace.metadata.gpu]{workspace}"
    );
    project.write("member/Cargo.toml", package).write("Cargo.toml", root);
    project.run("mv").line("src include build.rs member").ok();
    let cargo = || project.cargo("build").env(vars::REQUIRE, "1");
    cargo().ok();
    project.edit("Cargo.toml", "[\"80\"]", "[\"86\"]");
    cargo().exits(101).says("gpu.lock is out of date");
}

#[test]
#[ignore = "needs a toolkit"]
fn after_random_edits_and_builds_the_artifact_is_that_of_a_clean_build() {
    compare_with_clean_builds(|project, flags, compiler| {
        project.config(&format!("flags = {flags:?}"));
        artifact(project.gpu("build --arch 80-real").env("NVCC_CCBIN", compiler))
    });
}

#[test]
#[ignore = "needs a toolkit"]
fn after_random_edits_and_builds_another_builders_artifact_is_that_of_a_clean_build() {
    compare_with_clean_builds(|project, flags, compiler| {
        // This builder knows its source and its flags, and no header.
        let flags = flags.join(" ");
        let command = format!(
            "test .k.fatbin -nt src/store.cu && grep -qxF -e ' {flags}' .flags && exit\n\
             nvcc -fatbin {flags} src/store.cu -o .k.fatbin\necho ' {flags}' > .flags"
        );
        project.without_cargo(&format!("[build]\ncommand = {command:?}\nartifacts = '.k.fatbin'"));
        project.gpu("build --arch 80-real").env("NVCC_CCBIN", compiler).ok();
        fs::read(project.root.join(".k.fatbin")).unwrap()
    });
}

/// `build` gets the flags and the host compiler, and gives the fatbin.
fn compare_with_clean_builds(build: impl Fn(&Project, &[String], &PathBuf) -> Vec<u8>) {
    let project = Project::new();
    let shell = |command: &str| project.run("sh").args(["-c", command]).succeeds();
    assert!(shell(PREPARATION));
    project.edit("src/store.cu", "value.h", "a.h");
    let own = COMPILERS_FOLDERS.map(|folder| {
        format!("-idirafter {:?}", project.root.join(folder).canonicalize().unwrap())
    });
    let compiler = compiler(&project, &own.join(" "));

    let mut flags = UserSteps::first_flags();
    let steps = UserSteps::take(30);
    for (index, step) in steps.iter().enumerate() {
        match step {
            UserStep::Edit(command) => _ = shell(command),
            UserStep::Flags(new) => flags.clone_from(new),
            UserStep::Build { during } => {
                write(&project.beside("pending"), during.clone().unwrap_or_default());
                let built = build(&project, &flags, &compiler);
                write(&project.beside("pending"), "");
                let nvcc =
                    project.run(tools::program("nvcc")).arg("-ccbin").arg(&compiler).args(&flags);
                nvcc.line(
                    "-fatbin -gencode=arch=compute_80,code=sm_80 src/store.cu -o ../clean.fatbin",
                )
                .ok();
                let is_same = built == fs::read(project.beside("clean.fatbin")).unwrap();
                assert!(is_same, "step {index}: {:#?}", &steps[index.saturating_sub(8)..=index]);
            }
        }
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn what_a_launcher_added_is_gone_with_the_launcher() {
    let project = Project::new();
    project.write("include/value.h", "#ifndef VALUE\n#define VALUE 1\n#endif");
    let launcher = project.beside("launcher");
    for value in [7, 8] {
        script(&launcher, &format!("exec \"$@\" -DVALUE={value}"));
        project.gpu("build").env(vars::LAUNCHER, &launcher).ok();
        project.assert_stores(value);
    }
    project.gpu("build").ok();
    project.assert_stores(1);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_folder_inside_a_forwarded_flag_counts_once_it_appears() {
    let project = Project::new();
    project.config("flags = [\"-Xcompiler\", \"-iquote,over\"]").gpu("build").ok();
    project.write("over/value.h", "#define VALUE 333").gpu("build").ok();
    project.assert_stores(333);
}

#[test]
#[ignore = "needs a toolkit"]
fn an_editor_that_keeps_saving_other_files_costs_no_second_compile() {
    let project = Project::new();
    let root = &project.root;
    let body = format!(
        "[[ $* == *store.cu* ]] && for folder in {root:?}/{{..,.,src,include}}; do rm $(mktemp -p $folder); done\n\
         exec {:?} \"$@\"",
        tools::locked_compiler()
    );
    let compiler = script(&project.beside("g++"), &body);
    for config in ["", "output = \"static\"\nflags = [\"-lineinfo\"]"] {
        project.config(config).write("src/main.rs", "fn main() {}");
        project.gpu("build").env("NVCC_CCBIN", &compiler).ok().never_says("Stale");
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn run_verifies_the_build_that_its_env_gives() {
    let project = Project::new();
    project.write("include/value.h", "").write(
        "build.rs",
        r#"fn main() {
            println!("cargo::rerun-if-env-changed=TILE");
            gpu_build::Build::new().define("VALUE", std::env::var("TILE").unwrap()).build();
        }"#,
    );
    project.policy("env = { TILE = '222' }").gpu("run").ok();
    project.assert_stores(222);
    project
        .policy("env = { TILE = '222', DOCS_RS = '1' }")
        .gpu("run")
        .fails(1, "since DOCS_RS is set");
}

#[test]
#[ignore = "needs a toolkit"]
fn plain_cargo_sees_a_new_header_or_source_beside_the_target_folder() {
    let project = Project::new();
    let target = project.root.join("target");
    // A copy keeps the dependencies that are built already.
    project.cargo("build").ok();
    project.write("target/CACHEDIR.TAG", "");
    project.run("cp").arg("-a").arg(project.target.join("debug")).arg(&target).ok();
    let cargo = || project.cargo("build").env("CARGO_TARGET_DIR", &target);
    let gpu = || project.gpu("build").env("CARGO_TARGET_DIR", &target);
    let stores = |value: u32| {
        cargo().ok();
        let dump = tools::cuobjdump("-ptx", &target.join("debug/fixture"));
        assert!(dump.contains(&format!(", {value};")), "{value} is not in\n{dump}");
    };
    project.run("mv").line("src/store.cu .").ok();
    project.config("sources = 'store.cu'\nflags = '-I.'");
    project.edit("store.cu", "extern", "#include <iso646.h>\nextern");
    stores(1001);
    cargo().ok().never_says("Compiling");
    project.write("value.h", "#define VALUE 1002");
    stores(1002);
    project.write("iso646.h", "#undef VALUE\n#define VALUE 1003");
    stores(1003);

    project.config("sources = '*.cu'");
    gpu().ok();
    gpu().ok().never_says("Compiling");
    cargo().ok();
    project.write("new.cu", "#error the new source");
    cargo().exits(101).says("the new source");
}

#[test]
#[ignore = "needs a toolkit"]
fn plain_cargo_sees_a_file_that_was_asked_for_and_missing() {
    let project = Project::new();
    let header =
        "#if __has_include(\"../tuning.h\")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif";
    project.write("include/value.h", header).cargo("build").ok();
    project.cargo("build").ok().never_says("Compiling");
    project.write("tuning.h", "").cargo("build").ok();
    project.assert_stores(2);
}
