//! `smoke`, with real nvcc and cudarc against the driver double.

use std::{fs, path::PathBuf};

use gpu_core::vars;
use serde_json::Value;

use crate::support::{Project, doubles, has_ended, wait_until};

/// Each run as `case GPU mode outcome`.
fn runs(report: &Value) -> Vec<String> {
    let cells = |run: &Value| {
        ["case", "gpu", "mode", "outcome"].map(|key| run[key].to_string().replace('"', ""))
    };
    report["runs"].as_array().unwrap().iter().map(|run| cells(run).join(" ")).collect()
}

#[test]
#[ignore = "needs a toolkit"]
fn this_repositorys_kernels_pass_on_two_gpus() {
    let project = Project::copy_of("kernels", "kernels");
    project.config("groups.hopper = { sources = \"src/hopper/*.cu\", min-arch = 90 }");
    let sources = ["axpy.cu", "fused_logp.cu", "halo.cu", "hopper/add_max_relu.cu"];
    let sources: [PathBuf; 4] = sources.map(|it| project.root.join("src").join(it));
    let kernels = doubles::kernels(&sources, "axpy fused_logp halo_pack add_max_relu");
    let report = project.gpu("smoke").on_gpus("86;90").env("DOUBLE_KERNELS", kernels).report();
    insta::assert_snapshot!(runs(&report).join("\n"));

    project.cargo("test --test smoke").ok().says("0 passed; 0 failed; 5 ignored");
    project.cargo("test --test smoke").env(vars::REQUIRE, "1").exits(101).says("5 failed");
}

#[test]
#[ignore = "needs a toolkit"]
fn each_planted_fault_fails_for_its_own_reason() {
    let project = Project::planted();
    let smoke = |cases: &str| project.gpu("smoke").on_planted("86").env("PLANTED", cases);
    smoke("sound").ok().says("loaded 8 kernels in 2 modules").says("ok, 64 values");
    smoke("sound").ok().says("launched 1 of 8 kernels (12%)").says("in fixture/planted: barrier,");
    smoke("ignores_result").arg("--no-watch").ok().says("launches were not watched");
    smoke("sound").env("DOUBLE_JIT_CACHE", "warm").ok().never_says("was left out");
    for (cases, words) in [
        ("sound,wrong_value", "index 37 is 77, expected 76"),
        ("fallback", "it passes with no GPU, so it tests a CPU fallback"),
        ("dispatch", "it passes when no kernel can load"),
        ("loads_only", "it passes without launching a kernel"),
        ("ignores_result", "it still passes when its launches are dropped"),
        ("late_fault", "CUDA error 700: a kernel used an address outside its memory"),
        ("absent", "CUDA error 500"),
        ("unchecked", "it compared no value"),
        ("crash", "crashed with signal 6"),
    ] {
        smoke(cases).fails(1, words);
    }
    smoke("sound").env("DOUBLE_LAUNCH", "nothing").fails(1, "sound (GPU 0 sm_86, SASS)");
    smoke("").arg("--load-only").ok().says("none of these kernels was launched");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_hung_case_is_killed_with_its_children_at_the_timeout_or_on_ctrl_c() {
    let project = Project::planted();
    let (child, temporary) = (project.beside("child"), project.beside("tmp"));
    fs::create_dir(&temporary).unwrap();
    let smoke = || {
        project
            .gpu("smoke")
            .on_planted("86")
            .env("PLANTED", "hang")
            .env("CHILD_ID", &child)
            .env("TMPDIR", &temporary)
    };
    smoke().line("--timeout 3").fails(1, "it did not finish in");
    wait_until("the child has ended", || has_ended(&child));

    fs::remove_file(&child).unwrap();
    let running = smoke().start();
    wait_until("the case runs", || child.metadata().is_ok_and(|it| it.len() > 0));
    running.signal(libc::SIGINT);
    running.exits(130);
    wait_until("the child has ended", || has_ended(&child));
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

/// Arms for the planted crate's `match`. The first run of each case waits until that of the other
/// has begun, so they can only finish side by side. That run then goes wrong in its own way.
const MEETING_CASES: &str = r#"
    "crowded" | "flaky" => Case::new(name, move |check| {
        let folder = std::path::PathBuf::from(std::env::var("MEETING")?);
        if std::fs::create_dir(folder.join(&kernel)).is_err() {
            return sound(check);
        }
        while std::fs::read_dir(&folder)?.count() < 2 {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        if kernel == "crowded" {
            CudaContext::new(0)?.default_stream().alloc_zeros::<u8>(1 << 40)?;
        }
        compare(check, &[])
    }),
"#;

#[test]
#[ignore = "needs a toolkit"]
fn cases_run_side_by_side_when_asked_and_no_failure_runs_again() {
    let project = Project::planted();
    project.edit("tests/smoke.rs", "match name {", &format!("match name {{{MEETING_CASES}"));
    let meeting = project.beside("meeting");
    fs::create_dir(&meeting).unwrap();
    let smoke = project.gpu("smoke --test-jobs 2 --timeout 20 --json").on_planted("86");
    let outcome = smoke.env("PLANTED", "crowded,flaky").env("MEETING", meeting).exits(1);
    let outcome = outcome.says("the GPU is out of memory").says("the length is 0");
    assert_eq!(
        runs(&outcome.json()["report"]),
        [
            "crowded 0 sass failed",
            "crowded 0 jit passed",
            "crowded null control passed",
            "flaky 0 sass failed",
            "flaky 0 jit passed",
            "flaky null control passed",
        ]
    );
}

#[test]
#[ignore = "needs a toolkit"]
fn the_images_and_the_driver_decide_what_runs() {
    let project = Project::planted();
    fs::remove_dir_all(project.root.join("src/hopper")).unwrap();
    project.config("exclude = \"src/launchers/*\"");
    let smoke = |arch: &str, gpu| {
        project.gpu("smoke --arch").arg(arch).on_planted(gpu).env("PLANTED", "sound")
    };

    smoke("86-real", "120")
        .fails(1, "has no code that runs on GPU 0")
        .says("sm_120")
        .says("SASS sm_86, no PTX");
    assert_eq!(
        runs(&smoke("86", "120").report()),
        ["sound 0 jit passed", "sound null control passed"]
    );
    assert_eq!(
        runs(&smoke("86", "86").env("PLANTED", "sass_only").report())[..2],
        ["sass_only 0 sass passed", "sass_only null control passed"]
    );

    let old = smoke("86", "86")
        .env("DOUBLE_DRIVER", "12020")
        .arg("--json")
        .ok()
        .says("the PTX was not tried");
    assert_eq!(
        runs(&old.json()["report"])[..2],
        ["sound 0 sass passed", "sound 0 jit driver-too-old"]
    );
    smoke("86", "86")
        .line("--toolkit 13.1")
        .env("DOUBLE_DRIVER", "12090")
        .fails(3, "needs driver 580");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_hopper_group_is_required_on_sm_90() {
    let project = Project::planted();
    project
        .gpu("smoke --arch 86")
        .on_planted("90")
        .fails(1, "the group `hopper` is meant for GPU 0");
    project
        .gpu("smoke")
        .on_planted("90")
        .env("PLANTED", "sound")
        .ok()
        .says("no case is for them: fixture/newer");
    let second_gpu = project.gpu("smoke").on_planted("86;90").env("CUDA_VISIBLE_DEVICES", "1");
    assert!(runs(&second_gpu.report()).contains(&"newer 0 sass passed".into()));
}

#[test]
fn the_wrong_machine_stops_it_before_anything_is_built() {
    let project = Project::new();
    let junit = project.beside("junit.xml");
    project
        .gpu("smoke --junit")
        .arg(&junit)
        .on_gpus("")
        .fails(3, "the driver sees no GPU")
        .never_says("Compiling");
    assert!(fs::read_to_string(junit).unwrap().contains("failures=\"1\""));
    project
        .gpu("smoke --expect 90")
        .on_gpus("86")
        .fails(3, "sm_90 was expected")
        .says("sm_86")
        .never_says("Compiling");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_crate_with_no_kernels_or_no_smoke_test_fails() {
    let project = Project::new();
    project.gpu("smoke").on_gpus("86").fails(1, "there is no smoke case");
    project.write("tests/smoke.rs", "#[test]\nfn plain() {}");
    project.gpu("smoke").on_gpus("86").fails(1, "fixture::smoke has no smoke case");
    project
        .config("output = \"ptx\"")
        .gpu("smoke --load-only")
        .on_gpus("86")
        .ok()
        .says("loaded 1 kernel");
    project.gpu("smoke").on_gpus("86").env("DOCS_RS", "1").fails(1, "built without kernels");
}

#[test]
#[ignore = "needs a toolkit"]
fn ci_gets_junit_annotations_and_a_summary() {
    let project = Project::planted();
    let (junit, summary) = (project.beside("reports/junit.xml"), project.beside("summary.md"));
    let smoke = project
        .gpu("smoke --junit")
        .arg(&junit)
        .on_planted("86")
        .env("PLANTED", "sound,wrong_value,newer");
    let outcome = smoke.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", &summary).exits(1);
    outcome.says("\n::error title=fixture%3A%3Asmoke wrong_value (GPU 0 sm_86%2C SASS)::");
    let junit = fs::read_to_string(junit).unwrap();
    assert!(
        junit.contains("tests=\"7\" skipped=\"1\" failures=\"2\"") && junit.contains("<skipped"),
        "{junit}"
    );
    assert_eq!(fs::read_to_string(summary).unwrap().matches("**failed**").count(), 2);
}

#[test]
#[ignore = "needs a toolkit"]
fn a_test_of_some_other_copy_or_beside_a_broken_crate_is_not_green() {
    let project = Project::planted();
    project.policy("toolkit = [12.9, 13.1]\narchs = 80\n[workspace]\nmembers = [\"other\"]");
    project
        .write("other/Cargo.toml", Project::package("fixture-other") + "\n[package.metadata.gpu]");
    project.write("other/build.rs", project.read("build.rs")).write("other/src/lib.rs", "");
    project.write("other/src/broken.cu", "this does not compile");
    project.gpu("smoke --workspace").on_planted("86").fails(4, "could not compile src/broken.cu");

    project.write("src/lib.rs", "pub const PLANTED: &[u8] = include_bytes!(\"planted.cu\");");
    project
        .config("exclude = \"src/*/*\"")
        .gpu("smoke")
        .on_planted("86")
        .fails(1, "holds none of the modules");
}
