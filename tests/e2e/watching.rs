//! The watcher, through `test` and `exec --launches`, and in front of NVIDIA's own driver.

use std::{fs, process::Command};

use gpu_watch::{Dropping, Naming, Watcher};
use serde_json::json;

use crate::support::{Project, Run, doubles, has_ended, repository, tools, wait_until};

/// The planted cases that only the watcher finds, with what it says of each.
pub(crate) const DISHONEST_CASES: [(&str, &str); 2] = [
    ("loads_only", "it passes without launching a kernel"),
    ("ignores_result", "it still passes when its launches are dropped"),
];

#[test]
#[ignore = "needs a toolkit"]
fn test_shows_launches_and_knocks_out_a_test_that_ignores_them() {
    let project = Project::planted();
    project.write("tests/plain.rs", "#[test] fn no_gpu() {}\n#[test] #[ignore] fn later() {}");
    let test = |line, cases| project.gpu("test").line(line).on_planted("86").env("PLANTED", cases);

    test("--coverage 12", "sound,ignores_result")
        .ok()
        .says("2 passed with a launch, 1 passed without, 0 failed, 1 ignored")
        .says("launched 1 of 8 kernels (12%)");
    test("--coverage 13", "sound").fails(1, "12% of the kernels, and 13% are required");
    test("", "loads_only").fails(1, "none launched a kernel");
    test("--no-watch", "loads_only").ok().says("launches were not watched");
    test("--no-watch --knock-out", "sound").exits(2);
    test("absent", "sound").fails(1, "no test was selected");
    test("", "sound,wrong_value").fails(1, "index 37 is 77").says("launched 1 of 8");

    let knocked = test("--knock-out --test smoke --junit junit.xml --json", "ignores_result,sound");
    let tests = &knocked.exits(1).json()["report"]["tests"];
    assert_eq!(tests[0]["knock-out"]["result"], "unnoticed");
    assert_eq!(tests[1]["knock-out"]["result"], "noticed");
    assert_eq!(tests[1]["kernels"], json!(["sound"]));
    assert!(project.read("junit.xml").contains("tests=\"2\" skipped=\"0\" failures=\"1\""));

    // The loader takes a loaded library of the wanted name, and never looks for the watcher.
    // This is the name that CUDA's runtime wants, while cudarc would still find the watcher.
    let driver = doubles::folder().join("libcuda.so.1");
    let bypassed = |line| test(line, "sound").env("LD_PRELOAD", &driver);
    bypassed("").fails(3, "launches cannot be watched").says("--no-watch");
    bypassed("--no-watch").ok();
}

/// A project with no kernel crate, on a GPU that has the kernel `add`.
fn without_kernels(project: &Project, line: &str) -> Run {
    let manifest = "[package]\nname = 'fixture'\nedition = '2024'\nbuild = false\n\
        [workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = 80";
    project.write("Cargo.toml", manifest).write("src/main.rs", "fn main() {}");
    project
        .write("add.cu", "extern \"C\" __global__ void add(int* sum, int term) { *sum += term; }");
    let kernels = doubles::kernels(&[project.root.join("add.cu")], "add");
    project.gpu(line).on_gpus("90").env("DOUBLE_KERNELS", kernels)
}

/// The `order` tests can only finish side by side. Two at a time, `order_a` ends after `order_b`.
const NEIGHBOURS: &str = r#"
    use std::{fs, path::Path, thread, time::Duration};
    fn wait_for(file: &str) { while !Path::new(file).exists() { thread::sleep(Duration::from_millis(5)) } }
    fn hang(file: &str) { fs::write(file, std::process::id().to_string()).unwrap(); wait_for("never") }
    #[test] fn order_a() { wait_for("c") }
    #[test] fn order_b() {}
    #[test] fn order_c() { fs::write("c", "").unwrap() }
    #[test] fn hangs_a() { hang("a.id") }
    #[test] fn hangs_b() { hang("b.id") }
"#;

#[test]
#[ignore = "needs a toolkit"]
fn tests_run_side_by_side_when_asked_and_all_end_on_ctrl_c() {
    let project = Project::new();
    project.write("tests/all.rs", NEIGHBOURS);
    let test = |line| without_kernels(&project, "test --no-watch --timeout 20").line(line);

    let report = test("order --test-jobs 2").report();
    let names = Vec::from_iter(report["tests"].as_array().unwrap().iter().map(|run| &run["test"]));
    assert_eq!(names, ["order_a", "order_b", "order_c"]);

    let running = test("hangs --test-jobs 2").start();
    let ids = ["a.id", "b.id"].map(|name| project.root.join(name));
    wait_until("both run", || ids.iter().all(|id| fs::read(id).is_ok_and(|id| !id.is_empty())));
    running.signal(libc::SIGINT);
    running.exits(130);
    wait_until("both have ended", || ids.iter().all(|id| has_ended(id)));
}

fn python_line(function: &str) -> [String; 3] {
    let script = repository().join("tests/e2e/watching.py");
    [tools::folder("GPU_TEST_PYTHON"), script, function.into()].map(|it| it.display().to_string())
}

#[test]
#[ignore = "needs a toolkit and Python"]
fn test_needs_no_kernel_crate() {
    let project = Project::new();
    let [python, arguments @ ..] = python_line("honest");
    let command = format!("std::process::Command::new({python:?}).args({arguments:?})");
    project.write(
        "tests/all.rs",
        format!("#[test] fn adds() {{ assert!({command}.status().unwrap().success()); }}"),
    );
    without_kernels(&project, "test --knock-out").ok().says("ok, needs its kernels  add");
    without_kernels(&project, "test --coverage 1").fails(2, "this build has none");
}

#[test]
#[ignore = "needs a toolkit and Python"]
fn exec_proves_a_launch_however_python_makes_it() {
    let project = Project::new();
    let exec = |flags: &str, function| {
        without_kernels(&project, &format!("exec {flags} --")).args(python_line(function))
    };
    let proof = "--launches a?d --knock-out";
    for function in [
        "honest",
        "through_a_lookup",
        "as_a_library",
        "in_a_thread",
        "in_a_fork",
        "in_a_child",
        "in_a_graph",
    ] {
        exec(proof, function).ok().says("Launched add").says("it fails without them");
    }
    exec(proof, "lacks_the_extended_launch")
        .env("LD_LIBRARY_PATH", doubles::old_driver_folder())
        .ok();

    exec(proof, "falls_back").fails(1, "launched no kernel that matches `a?d`");
    exec("--launches add", "ignores_result").ok();
    exec(proof, "ignores_result").fails(1, "it still passes when its launches are dropped");
    // The kernels of each glob are dropped by themselves, and the program does not need the second.
    exec("--launches add --launches *empty --knock-out", "launches_another_too")
        .fails(1, "dropped: cargo_gpu_empty");
    exec(proof, "makes_a_folder").fails(1, "it cannot be repeated");
    exec(proof, "writes_its_result").ok();
    assert_eq!(project.read("result"), "7");
    exec(proof, "fails").exits(42);
    exec(proof, "honest").on_gpus("").fails(3, "the driver sees no GPU");
}

#[test]
#[ignore = "needs a toolkit and cuda-compat"]
fn static_cudart_behaves_the_same_in_front_of_nvidias_driver() {
    let project = Project::new();
    project.write(
        "main.cu",
        "#include <cstdio>\n__global__ void empty() {}\nint main() { empty<<<1, 1>>>(); \
         int version; cudaDriverGetVersion(&version); \
         printf(\"%s %d\", cudaGetErrorName(cudaGetLastError()), version); }",
    );
    project.run(tools::program("nvcc")).line("-cudart static -arch=sm_80 main.cu -o main").ok();
    let compat = tools::folder("GPU_TEST_NVIDIA").join("cuda-compat");
    let command = || {
        let mut command = Command::new(project.root.join("main"));
        command.env("LD_LIBRARY_PATH", &compat).env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    let unwatched = command().output().unwrap();
    assert!(unwatched.stdout.starts_with(b"cudaErrorNoDevice 13"), "{unwatched:?}");

    let folder = tempfile::tempdir().unwrap();
    let watcher = Watcher::new(folder.path(), &compat.join("libcuda.so.1")).unwrap();
    let mut watched = command();
    let log = watcher.watch(&mut watched, Dropping::Nothing, Naming::AskTheDriver).unwrap();
    assert_eq!(watched.output().unwrap(), unwatched);
    let launches = log.read().unwrap();
    assert!(!launches.any());
    for function in [
        "cuLaunchKernel",
        "cuLaunchKernel_ptsz",
        "cuLaunchKernelEx",
        "cuLibraryLoadData",
        "cuGraphLaunch",
        "cuInit",
        "cuDevicePrimaryCtxRetain",
        "cuMemAlloc_v2",
    ] {
        assert!(launches.lookups.contains(function), "{function}: {:?}", launches.lookups);
    }
}
