//! Verification fails on real artifacts that are not what was planned.

use gpu_core::vars;

use crate::support::{Project, tools};

/// Has the real fatbinary run without the arguments that hold `pattern`.
fn dropping(pattern: &str) -> String {
    format!("for it; do shift; [[ $it == *{pattern}* ]] || set -- \"$@\" \"$it\"; done")
}

#[test]
#[ignore = "needs a toolkit"]
fn a_missing_target_or_missing_ptx_fails() {
    let project = Project::new();
    for (dropped, message) in
        [("kind=elf,sm=90", "`store` lacks sm_90"), ("kind=ptx", "`store` lacks compute_90")]
    {
        let toolkit =
            tools::wrapped_toolkit(&project.beside("toolkit"), "fatbinary", &dropping(dropped));
        project.gpu("build --arch 80,90").env(vars::TOOLKIT, &toolkit).fails(1, message);
        project
            .cargo("build")
            .env(vars::ARCH, "80,90")
            .env(vars::TOOLKIT, &toolkit)
            .exits(101)
            .says(message);
    }
}

#[test]
#[ignore = "needs a toolkit"]
fn an_unplanned_target_in_a_static_library_fails() {
    let project = Project::new();
    let adds = "[[ $* == *-gencode* ]] && set -- \"$@\" -gencode=arch=compute_75,code=sm_75";
    let toolkit = tools::wrapped_toolkit(&project.beside("toolkit"), "nvcc", adds);
    let build = |config| project.config(config).gpu("build").env(vars::TOOLKIT, &toolkit);
    build("output = 'static'").fails(1, "wrote 2 .ptx files where exactly one was expected");
    build("output = 'static'\nflags = '-g'").fails(1, "holds code that was not planned");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_kernel_that_one_target_lacks_warns_and_fails_if_required() {
    let project = Project::new();
    project.write("src/store.cu", "#if __CUDA_ARCH__ >= 900\n__global__ void store() {}\n#endif");
    project.gpu("build --arch 80,90").ok().says("src/store.cu has no kernel for sm_80");
    project.config("require = [\"store\"]");
    project.gpu("build --arch 80,90").fails(1, "the required kernel `store` is missing for sm_80");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_build_that_compiled_no_kernel_fails() {
    let project = Project::new();
    project.gpu("build").ok();
    project.write("build.rs", "fn main() {}").gpu("build").fails(1, "nothing compiled its kernels");

    project
        .write("build.rs", "fn main() { gpu_build::build(); }")
        .write("src/main.rs", "fn main() {}");
    project.config("groups.new = { sources = \"src/*.cu\", min-arch = 90 }");
    project.gpu("build").fails(1, "the build has no kernel in it").says("it needs sm_90 or newer");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_artifact_that_was_altered_is_made_again() {
    let project = Project::new();
    let report = project.gpu("build").report();
    std::fs::write(report["modules"][0]["artifact"].as_str().unwrap(), "altered").unwrap();
    project.gpu("build").ok().says("STORE.fatbin changed");
    project.assert_stores(1001);
}

#[test]
#[ignore = "needs a toolkit"]
fn run_lets_go_of_the_target_folder_which_stays_marked_as_a_cache() {
    let project = Project::new();
    let main = r#"fn main() {
        let target = std::env::var("CARGO_TARGET_DIR").unwrap();
        std::fs::File::open(target + "/.cargo-gpu-lock").unwrap().try_lock().unwrap();
    }"#;
    project.write("src/main.rs", main).gpu("run").ok();
    // Cargo stops at the unknown package, so the mark is not its own.
    project.gpu("build -p absent --target-dir new").exits(2);
    assert!(project.read("new/CACHEDIR.TAG").starts_with("Signature: "));
}

#[test]
#[ignore = "needs a toolkit"]
fn a_build_that_can_launch_nothing_is_warned_of() {
    let project = Project::new();
    project.gpu("build").ok().never_says("warning");
    project.write("src/main.rs", "fn main() {}");
    project.gpu("build").ok().says("warning: no program that was built holds a module");
    project.config("output = \"static\"").write("src/store.cu", "int host() { return 1; }");
    project.gpu("build").ok().says("warning: the build has only host code, and no kernel");
}

#[test]
fn no_command_builds_with_the_kernels_off() {
    let project = Project::new();
    for line in ["build", "run", "bench", "smoke", "sanitize", "exec -- true"] {
        let run = project.gpu(line).on_gpus("86").env(vars::KERNELS, "off");
        run.fails(2, "does not build with CARGO_GPU_KERNELS=off").never_says("Compiling");
    }
}
