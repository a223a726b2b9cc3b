//! `detect`, with each kind of driver on the loader's path.

use std::{fs, os::unix::fs::symlink, path::Path};

use gpu_core::vars;
use serde_json::json;

use crate::support::{COMMAND, Project, Run, doubles, fakes::Fake, tools};

/// Outside any workspace.
fn detect(line: &str) -> Run {
    Run::new(COMMAND).arg("detect").line(line).in_folder(Path::new("/"))
}

#[test]
fn no_usable_driver_is_a_report_and_not_a_failure() {
    // The loader stops at a file that it cannot read, so this holds on a machine with a driver too.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so.1"), "").unwrap();
    detect("")
        .env("LD_LIBRARY_PATH", folder.path())
        .ok()
        .says("no NVIDIA driver is installed")
        .says("--gpus all");
    detect("--expect 90").env("LD_LIBRARY_PATH", folder.path()).fails(3, "no NVIDIA driver");

    for (init, state, words) in [
        ("803", "mismatch", "reboot"),
        ("804", "compat-unsupported", "`compat` folder"),
        ("abort", "failed", "crashed with signal 6"),
        ("hang", "failed", "did not answer in 2 s"),
        ("chatter", "ready", "sm_86"),
    ] {
        let run = || {
            detect("")
                .on_gpus("86")
                .env("DOUBLE_INIT", init)
                .env(vars::PROBE_TIMEOUT, if init == "hang" { "2" } else { "30" })
        };
        assert_eq!(run().report()["driver"]["state"], state);
        run().ok().says(words);
    }
}

#[test]
#[ignore = "needs NVIDIA's stub and cuda-compat"]
fn the_real_stub_and_the_real_driver_with_no_device_are_told_apart() {
    let (nvidia, folder) = (tools::folder("GPU_TEST_NVIDIA"), tempfile::tempdir().unwrap());
    let compat = nvidia.join("cuda-compat");
    let driver = &detect("").env("LD_LIBRARY_PATH", &compat).report()["driver"];
    assert_eq!(driver["state"], "no-device");
    assert!(
        driver["cuda"].is_string()
            && driver["library"].as_str().unwrap().contains("cuda-compat/libcuda.so.")
    );

    let stubs = nvidia.join("lib/stubs");
    let both = std::env::join_paths([&stubs, &compat]).unwrap();
    detect("")
        .env("LD_LIBRARY_PATH", both)
        .ok()
        .says("libcuda.so and libcuda.so.1 are different files");
    symlink(stubs.join("libcuda.so"), folder.path().join("libcuda.so.1")).unwrap();
    detect("").env("LD_LIBRARY_PATH", folder.path()).ok().says("libcuda is the toolkit's stub");
}

#[test]
fn gpus_come_in_cudas_order_with_mig_and_hidden_ones() {
    let machine = |line| {
        detect(line)
            .on_gpus("86,name=NVIDIA A10,no-nvml-details;90,name=NVIDIA H100,mig;75,name=Tesla T4")
    };
    let report = machine("").env("CUDA_VISIBLE_DEVICES", "1,0").report();
    let gpus = &report["driver"]["gpus"];
    assert_eq!([&gpus[0]["arch"], &gpus[1]["name"]], ["sm_90", "NVIDIA A10"]);
    assert_eq!(report["details"]["visible"][0]["mig"], true);
    assert_eq!(report["verdict"]["targets"], json!(["sm_86", "sm_90"]));
    machine("").env("CUDA_VISIBLE_DEVICES", "1,0").ok().says("MIG-").says("hidden: Tesla T4");

    let verdicts =
        machine("--arch 80").env("DOUBLE_DRIVER", "13050").report()["verdict"]["gpus"].take();
    assert_eq!(verdicts, json!([{ "runs": "sass" }, { "runs": "jit" }, { "runs": "nothing" }]));
    machine("--expect 9.0").fails(3, "NVIDIA A10");
    machine("--expect SM_90a").env("CUDA_VISIBLE_DEVICES", "1").ok();
}

#[test]
fn a_library_that_aborts_hangs_or_prints_costs_one_line() {
    let folder = tempfile::tempdir().unwrap();
    Fake::nccl("2.27.7", "12.9").on_load("puts(\"{ noise\"); fflush(stdout);").build(folder.path());
    Fake::new("libcublas.so.12", "").on_load("abort();").build(folder.path());
    Fake::new("libnvrtc.so.12", "")
        .on_load("for (volatile int spin = 1; spin;) {}")
        .build(folder.path());
    let path = std::env::join_paths([folder.path(), doubles::folder()]).unwrap();
    let run =
        || detect("").on_gpus("86").env("LD_LIBRARY_PATH", &path).env(vars::PROBE_TIMEOUT, "3");
    run()
        .ok()
        .says("NCCL 2.27.7 for CUDA 12.9")
        .says("crashed with signal 6")
        .says("did not answer")
        .says("sm_86");
    assert_eq!(run().report()["driver"]["state"], "ready");
}

#[test]
#[ignore = "needs a toolkit"]
fn in_a_workspace_it_says_which_toolkit_is_used_and_checks_the_lock() {
    let project = Project::new();
    let other = &tools::toolkits()[1];
    let screen =
        project.gpu("detect --check").env("CUDA_HOME", other).ok().says("; used").says("g++");
    screen
        .says("from CUDA_HOME; not used: its nvcc is 13.1.")
        .says("sm_80 (from gpu.lock), with CUDA 12.9");
    project
        .edit("gpu.lock", "nvcc = \"12.9.", "nvcc = \"12.9.0")
        .gpu("detect")
        .ok()
        .says("cargo gpu sync");
    project.gpu("detect --check").fails(3, "is not on this machine");
    detect("--check")
        .env(vars::HOME, project.beside("store"))
        .fails(2, "there is no workspace, bundle or snapshot");
}
