//! The last job's verdict.

use std::process::Output;

use serde_json::Value;

use crate::{
    fixtures::{self, MatrixFixture},
    runner::FakeRunner,
};

#[derive(Clone, Copy, PartialEq)]
enum CodeOrigin {
    Own,
    Fork,
}

/// `results` are those of `check`, `build`, the first GPU job and all the others.
fn gate(runner: &FakeRunner, job: &Value, results: [&str; 4], origin: CodeOrigin) -> Output {
    let value_of = |name: &str| match name {
        "needs.check.result" => results[0].to_owned(),
        "needs.build.result" => results[1].to_owned(),
        "needs.gpu-smoke.result" => results[2].to_owned(),
        _ if name.starts_with("needs.gpu-") => results[3].to_owned(),
        _ => (origin == CodeOrigin::Fork).to_string(),
    };
    runner.run_step(job, &job["steps"][0], &value_of)
}

#[test]
fn only_success_passes_unless_the_config_excuses_a_fork() {
    const RESULTS: [&str; 4] = ["success", "failure", "cancelled", "skipped"];
    let runner = FakeRunner::new();
    let (strict, open) = (MatrixFixture::full().yaml(), fixtures::open_to_forks().yaml());
    for mix in 0..RESULTS.len().pow(4) {
        let results = [0, 1, 2, 3].map(|at| RESULTS[mix / RESULTS.len().pow(at) % RESULTS.len()]);
        let (cpu, gpu) = results.split_at(2);
        for (yaml, origin, accepted) in [
            (&strict, CodeOrigin::Fork, &["success"][..]),
            (&open, CodeOrigin::Own, &["success"]),
            (&open, CodeOrigin::Fork, &["success", "skipped"]),
        ] {
            let is_green =
                cpu == ["success"; 2] && gpu.iter().all(|result| accepted.contains(result));
            let status = gate(&runner, &yaml["jobs"]["result"], results, origin).status;
            assert_eq!(status.code(), Some(i32::from(!is_green)), "{results:?}, {accepted:?}");
        }
    }
}

#[test]
fn with_no_gpu_job_it_judges_the_builds_and_says_that_no_kernel_ran() {
    let (runner, yaml) = (FakeRunner::new(), fixtures::without_gpu().yaml());
    let with_build = |result| {
        gate(&runner, &yaml["jobs"]["result"], ["success", result, "", ""], CodeOrigin::Fork)
    };
    let passed = with_build("success");
    assert!(passed.status.success());
    assert!(String::from_utf8_lossy(&passed.stdout).contains("no kernel was run"));
    assert_eq!(with_build("skipped").status.code(), Some(1));
}

#[test]
fn a_missing_or_unknown_result_fails() {
    let (runner, yaml) = (FakeRunner::new(), MatrixFixture::plain().yaml());
    for result in ["", "neutral"] {
        let results = ["success", "success", result, result];
        assert_eq!(
            gate(&runner, &yaml["jobs"]["result"], results, CodeOrigin::Fork).status.code(),
            Some(1)
        );
    }
}

#[test]
fn it_names_what_failed_and_what_a_fork_did_not_run() {
    let results = ["failure", "success", "skipped", "skipped"];
    let output = gate(
        &FakeRunner::new(),
        &MatrixFixture::plain().yaml()["jobs"]["result"],
        results,
        CodeOrigin::Fork,
    );
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap(), @r"
    ::error::check did not succeed: failure
    build=success
    ::error::gpu-smoke did not run: a fork's code is kept off the GPU runners. A maintainer can push this commit to a branch here, and open a pull request from that.
    ");
}

#[test]
fn it_always_runs_and_judges_every_other_job() {
    for workspace in fixtures::all() {
        let yaml = workspace.yaml();
        let (jobs, gate) = (yaml["jobs"].as_object().unwrap(), &yaml["jobs"]["result"]);
        assert_eq!(gate["if"], "always()");
        for id in jobs.keys().filter(|id| *id != "result") {
            assert!(gate["needs"].as_array().unwrap().contains(&id.as_str().into()), "{id}");
            assert!(gate["env"].to_string().contains(&format!("needs.{id}.result")), "{id}");
        }
    }
}

#[test]
fn gpu_jobs_are_skipped_exactly_when_it_sees_a_fork() {
    let yaml = MatrixFixture::full().yaml();
    let is_fork = yaml["jobs"]["result"]["env"]["IS_FORK"].as_str().unwrap();
    let not_fork = is_fork.replace("${{ ", "${{ !(").replace(" }}", ") }}");
    for (id, job) in yaml["jobs"].as_object().unwrap() {
        assert_eq!(job["if"] == not_fork, id.starts_with("gpu-"), "{id}");
    }
}
