//! Wrong input gets its exit code, its cause and a hint.

use gpu_core::vars;

use crate::support::{KERNEL, Project};

#[test]
#[ignore = "needs a toolkit"]
fn wrong_targets_are_explained() {
    let project = Project::new();
    for (arguments, code, words) in [
        ("--arch 70 --toolkit 13.1", 2, "CUDA 12.9 is the last release that supports it"),
        ("--arch fast", 2, "`fast` is not a GPU arch"),
        ("--arch native", 3, "`native` needs a GPU"),
        ("--toolkit 12.4", 2, "CUDA 12.4 is not in gpu.lock"),
    ] {
        project.gpu("build").line(arguments).fails(code, words);
    }
    project.gpu("build").env(vars::APPEND_FLAGS, "-arch=sm_90").fails(2, "in NVCC_APPEND_FLAGS");
}

#[test]
#[ignore = "needs a toolkit"]
fn wrong_config_is_explained() {
    let project = Project::new();
    for (config, words) in [
        ("defnes = { A = 1 }", "did you mean `defines`?"),
        ("sources = [\"cuda/*.cu\"]", "the pattern `cuda/*.cu` matches no source file"),
        ("flags = [\"-gencode\", \"arch=compute_90,code=sm_90\"]", "sets the arch"),
        ("flags = [\"-Inowhere\"]", "the include folder `nowhere` does not exist"),
    ] {
        project.config(config).gpu("build").fails(2, words);
    }
    project
        .config("output = \"static\"")
        .write("src/table.cu", "asm(\".incbin \\\"table\\\"\");")
        .write("table", "1");
    project.gpu("build").fails(2, "uses `.incbin`");
    project
        .config("exclude = [\"src/table.cu\", \"src/old\"]")
        .gpu("build")
        .ok()
        .says("`src/old` in `exclude` matches no");
    project.write("build.rs", "fn main() { gpu_build::build(); gpu_build::build(); }");
    project.gpu("build").fails(2, "builds the kernels twice");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_compile_error_names_its_line_in_text_and_in_json() {
    let project = Project::new();
    project.edit("src/store.cu", "VALUE;", "missing;");
    let document = project.gpu("build --json").fails(4, "src/store.cu(2): error").json();
    assert_eq!(document["error"]["message"], "could not compile src/store.cu");
    project.write("src/store.cu", KERNEL).write("src/main.rs", "fn main() { missing }");
    project.gpu("build").fails(4, "src/main.rs:1");
}

#[test]
fn wrong_usage_is_exit_2_and_json_if_asked() {
    let project = Project::new();
    project.gpu("biuld").exits(2).says("build");
    let document = project.gpu("gpu build --json --frobnicate").exits(2).json();
    assert_eq!(document["error"]["kind"], "input");
    project.gpu("build").in_folder(&project.beside("")).fails(2, "this folder is in no project");
    project.policy("arch = [80]").gpu("build").fails(2, "did you mean `archs`?");
}
