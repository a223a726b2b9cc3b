//! What the workflow's scripts do when bash runs them.

use std::os::unix::fs::MetadataExt;

use gpu_core::join;

use crate::{
    fixtures::{self, AWKWARD_LINES, AWKWARD_VALUES, MatrixFixture},
    runner::{FakeRunner, step_named, steps},
};

fn run(workspace: &MatrixFixture, job: &str, row: usize) -> FakeRunner {
    let runner = FakeRunner::new();
    runner.run(&workspace.yaml()["jobs"][job], row);
    runner
}

fn calls(workspace: &MatrixFixture, job: &str, row: usize) -> String {
    join(run(workspace, job, row).calls().iter().map(|call| call.join(" ")), "\n")
}

fn has_pair(runner: &FakeRunner, flag: &str, value: &str) -> bool {
    runner.calls().iter().any(|call| call.windows(2).any(|pair| pair == [flag, value]))
}

#[test]
fn a_job_expects_the_gpu_of_its_own_row() {
    insta::assert_snapshot!(calls(&MatrixFixture::plain(), "gpu-smoke", 1), @r"
    detect --bundle TEMP/bundle --expect 90
    smoke --bundle TEMP/bundle --expect 90 --junit TEMP/reports/junit.xml
    ");
}

#[test]
fn a_suite_is_its_steps_first_process_and_so_gets_the_signal_of_a_cancel() {
    let matrix = "commands.own = 'true'\njobs = [{ suites = ['smoke', 'own'] }]";
    let (runner, yaml) = (FakeRunner::new(), MatrixFixture::with(matrix).yaml());
    std::fs::create_dir(runner.folder().join("bundle")).unwrap();
    runner.add_program("../bundle/cargo-gpu", "echo $$");
    for suite in ["smoke", "own"] {
        let job = &yaml["jobs"][format!("gpu-{suite}")];
        let mut step = step_named(job, &format!("Run {suite}")).clone();
        // With a trap, bash never replaces itself with its last command unasked.
        step["run"] = format!("trap : EXIT; echo $$\n{}", step["run"].as_str().unwrap()).into();
        let output = String::from_utf8(runner.run_step(job, &step, &str::to_owned).stdout).unwrap();
        let (shell, program) = output.trim().split_once('\n').unwrap();
        assert_eq!(shell, program, "{suite}");
    }
}

#[test]
fn nothing_undoes_a_drift_that_should_fail_the_job() {
    insta::assert_snapshot!(calls(&fixtures::drifting("fail"), "gpu-smoke", 0), @r"
    detect --bundle TEMP/bundle --expect 80
    (TEMP/snapshot) lock --bundle TEMP/bundle --from-host
    (TEMP/snapshot) sync --bundle TEMP/bundle
    set-up
    (TEMP/snapshot) detect --bundle TEMP/bundle --expect 80 --check
    (TEMP/snapshot) smoke --bundle TEMP/bundle --expect 80 --junit TEMP/reports/junit.xml
    ");
}

#[test]
fn a_restored_drift_is_still_checked() {
    insta::assert_snapshot!(calls(&fixtures::drifting("restore"), "gpu-smoke", 0), @r"
    detect --bundle TEMP/bundle --expect 80
    (TEMP/snapshot) lock --bundle TEMP/bundle --from-host
    (TEMP/snapshot) sync --bundle TEMP/bundle
    set-up
    (TEMP/snapshot) sync --bundle TEMP/bundle
    (TEMP/snapshot) detect --bundle TEMP/bundle --expect 80 --check
    (TEMP/snapshot) smoke --bundle TEMP/bundle --expect 80 --junit TEMP/reports/junit.xml
    ");
}

#[test]
fn an_ssh_job_asks_nothing_of_the_runner_itself() {
    insta::assert_snapshot!(calls(&MatrixFixture::full(), "gpu-smoke", 0), @"smoke --bundle TEMP/bundle --expect 70 --remote ci@v100.example.com --env CARGO_GPU_REQUIRE=1 --env NCCL_DEBUG=warn --junit TEMP/reports/junit.xml");
}

#[test]
fn only_the_bundle_that_needs_them_gets_features_and_the_sanitizer() {
    let mut job = MatrixFixture::full().yaml()["jobs"]["build"].take();
    job["steps"].as_array_mut().unwrap().retain(|step| step["name"] == "Build and verify");
    let runner = FakeRunner::new();
    for row in 0..3 {
        runner.run(&job, row);
    }
    insta::assert_snapshot!(join(runner.calls().iter().map(|call| call.join(" ")), "\n"), @r"
    gpu build --locked --workspace --release --toolkit 12.9 --arch 70,80,90a --bundle TEMP/bundle.tar.gz
    gpu build --locked --workspace --release --toolkit 13.1 --arch 80,90a --bundle TEMP/bundle.tar.gz
    gpu build --locked --workspace --release --toolkit 13.1 --arch 80,90a --features flash,kernels/fp8 --with-sanitizer --bundle TEMP/bundle.tar.gz
    ");
}

#[test]
fn a_project_with_no_gpu_builds_with_its_features_and_makes_no_bundle() {
    let calls = calls(&fixtures::without_gpu(), "build", 0);
    insta::assert_snapshot!(calls.split_once("cargo-gpu-cuda\n").unwrap().1, @r"
    gpu build --locked --workspace --toolkit 12.9 --arch 80,90 --features cuda
    test --locked --workspace
    gpu kernels --baseline HEAD^ --locked --workspace --toolkit 12.9 --arch 80,90 --features cuda
    ");
}

#[test]
fn only_root_gives_the_files_of_a_container_job_back() {
    let yaml = MatrixFixture::full().yaml();
    for id in ["check", "build", "gpu-python"] {
        let (runner, job) = (FakeRunner::new(), &yaml["jobs"][id]);
        let last = steps(job).last().unwrap();
        assert_eq!(last["if"], "always()", "{id}");
        for user in ["1001", "0"] {
            runner.add_program("id", &format!("echo {user}"));
            assert!(runner.run_step(job, last, &str::to_owned).status.success());
        }
        let folder = runner.folder().metadata().unwrap();
        let owner = format!("{}:{}", folder.uid(), folder.gid());
        assert_eq!(runner.calls(), [["-hR", &owner, "TEMP", "TEMP"]], "{id}");
    }
}

#[test]
fn awkward_text_reaches_commands_unchanged() {
    for text in AWKWARD_LINES {
        let workspace = MatrixFixture::awkward(text);
        let pair = format!("TEXT={text}");

        let build = run(&workspace, "build", 0);
        assert!(has_pair(&build, "--path", text) && has_pair(&build, "--features", text), "{text}");
        assert_eq!(build.read("said"), format!("{text}\n"));

        let sanitize = run(&workspace, "gpu-sanitize", 0);
        assert!(has_pair(&sanitize, "--env", &pair), "{text}");
        let suite = sanitize.calls().into_iter().find(|call| call.contains(&"sanitize".into()));
        assert!(suite.unwrap().ends_with(&[text, "--", text].map(String::from)), "{text}");

        let remote = run(&workspace, "gpu-smoke", 0);
        assert!(has_pair(&remote, "--env", &pair), "{text}");
        assert!(has_pair(&remote, "--remote", "o'$k@[::1]"));
    }
}

#[test]
fn awkward_scripts_run_as_written() {
    for text in AWKWARD_LINES {
        // Once from the set-up step, and once from the command.
        let said = run(&MatrixFixture::awkward(text), "gpu-say", 0).read("said");
        assert_eq!(said, format!("{text}\n{text}\n"));
    }
}

#[test]
fn awkward_variables_keep_their_values() {
    for value in AWKWARD_LINES.into_iter().chain(AWKWARD_VALUES) {
        let workspace = MatrixFixture::awkward_env(value);
        assert_eq!(run(&workspace, "gpu-say", 0).read("said"), format!("{value}12"));
        assert!(has_pair(&run(&workspace, "gpu-smoke", 0), "--env", &format!("NULL={value}")));
    }
}

#[test]
fn a_command_fails_with_the_first_part_of_a_pipe() {
    let job = &fixtures::broken_pipe().yaml()["jobs"]["gpu-broken"];
    let (step, output) = FakeRunner::new().first_failure(job, 0).unwrap();
    assert_eq!((step.as_str(), output.status.code()), (Some("Run broken"), Some(7)));
}

#[test]
fn a_container_keeps_its_store_in_the_tool_cache_if_it_may_write_there() {
    let (runner, yaml) = (FakeRunner::new(), MatrixFixture::full().yaml());
    runner.add_program("id", "echo 0");
    let keep = || runner.run_named(&yaml["jobs"]["gpu-python"], "Keep the store between jobs");
    assert!(keep().status.success() && !runner.folder().join("variables").exists());

    let tools = runner.folder().join("tools");
    std::fs::create_dir(&tools).unwrap();
    assert!(keep().status.success());
    assert_eq!(
        runner.read("variables"),
        format!("CARGO_GPU_HOME={}/cargo-gpu-0\n", tools.display())
    );
}

#[test]
fn a_secret_that_is_not_set_fails_the_first_job() {
    let job = fixtures::rented().yaml()["jobs"]["check"].take();
    let check = |missing: &str| {
        let is_set =
            |expression: &str| (expression != format!("secrets.{missing} != ''")).to_string();
        FakeRunner::new().run_step(&job, step_named(&job, "Check the secrets"), &is_set)
    };
    assert!(check("UNUSED").status.success());
    let output = check("MODEL_TOKEN");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("secret MODEL_TOKEN is not set"));
}

#[test]
fn the_result_names_what_no_job_runs() {
    let job = MatrixFixture::with("runners.80 = 'a'").yaml()["jobs"]["result"].take();
    let step = step_named(&job, "Require every job");
    let output = FakeRunner::new().run_step(&job, step, &|_| "success".to_owned());
    assert!(String::from_utf8_lossy(&output.stdout).contains("::notice::no job runs on sm_90\n"));
}
