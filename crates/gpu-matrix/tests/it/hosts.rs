//! The jobs that run on one of the workspace's `hosts`.

use gpu_core::join;
use serde_json::json;

use crate::{
    fixtures,
    runner::{FakeRunner, steps},
};

fn calls(runner: &FakeRunner) -> String {
    join(runner.calls().iter().map(|call| call.join(" ")), "\n")
}

#[test]
fn the_suites_share_one_rental_and_the_last_step_releases_it() {
    let (runner, yaml) = (FakeRunner::new(), fixtures::rented().yaml());
    let job = &yaml["jobs"]["gpu-h100"];
    runner.run(job, 0);
    insta::assert_snapshot!(calls(&runner), @r"
    smoke --bundle TEMP/bundle --expect 90 --remote h100 --keep --env CARGO_GPU_REQUIRE=1 --env MODEL_TOKEN --junit TEMP/reports/smoke.xml
    test --bundle TEMP/bundle --expect 90 --remote h100 --keep --env CARGO_GPU_REQUIRE=1 --env MODEL_TOKEN --coverage 80 --knock-out --junit TEMP/reports/test.xml -- --include-ignored
    sanitize --bundle TEMP/bundle --expect 90 --remote h100 --keep --env CARGO_GPU_REQUIRE=1 --env MODEL_TOKEN --junit TEMP/reports/sanitize.xml --tool memcheck --log-dir TEMP/reports/logs -- --include-ignored
    hosts --release
    ");
    assert_eq!(runner.read("given-the-key"), "smoke\ntest\nsanitize\nhosts\n");
    assert_eq!(steps(job).last().unwrap()["if"], "always()");
    let key_holders = steps(job).filter(|step| step.to_string().contains("RUNPOD_API_KEY"));
    assert_eq!(key_holders.count(), 4);
}

#[test]
fn a_host_that_is_not_rented_gets_no_key_and_needs_no_release() {
    let (runner, yaml) = (FakeRunner::new(), fixtures::many_hosts().yaml());
    let job = &yaml["jobs"]["gpu-lab"];
    runner.run(job, 0);
    insta::assert_snapshot!(calls(&runner), @r"
    smoke --bundle TEMP/bundle --expect 90 --remote lab --env CARGO_GPU_REQUIRE=1 --junit TEMP/reports/smoke.xml
    smoke --bundle TEMP/bundle --expect 90 --mpi --remote lab --env CARGO_GPU_REQUIRE=1 --junit TEMP/reports/mpi.xml
    ");
    assert!(!job.to_string().contains("RUNPOD_API_KEY"));
    assert_eq!(job["defaults"]["run"]["working-directory"], "gpu");
}

#[test]
fn each_host_is_a_job_of_its_own_on_the_runner_that_reaches_it() {
    let workspace = fixtures::many_hosts();
    let ids = ["check", "build", "gpu-smoke", "gpu-Smoke-2", "gpu-4090", "gpu-lab", "gpu-mpi"];
    assert_eq!(workspace.yaml()["jobs"]["result"]["needs"], json!(ids));
    insta::assert_snapshot!(workspace.matrix().unwrap().runners().join("\n"), @r"
    sm_80: [a]
    sm_86: [bastion], then the remote Smoke
    sm_89: [ubuntu-latest], then the remote 4090
    sm_90: group inside, then the remote lab
    ");
}

#[test]
fn an_excluded_suite_is_left_out_of_its_own_row_alone() {
    let matrix = "runners = { 80.host = 'h100', 90.host = 'h100' }
        jobs = [{ suites = ['smoke', 'test'], exclude = [{ suite = 'test', arch = 80 }] }]";
    let yaml = fixtures::with_hosts(matrix).yaml();
    let suites = |id: &str| {
        let runner = FakeRunner::new();
        runner.run(&yaml["jobs"][id], 0);
        runner.read("given-the-key")
    };
    assert_eq!(suites("gpu-h100"), "smoke\nhosts\n");
    assert_eq!(suites("gpu-h100-2"), "smoke\ntest\nhosts\n");
}

#[test]
fn the_secrets_to_set_are_listed() {
    let matrix = fixtures::rented().matrix().unwrap();
    assert_eq!(Vec::from_iter(matrix.secrets()), ["MODEL_TOKEN", "RUNPOD_API_KEY"]);
}
