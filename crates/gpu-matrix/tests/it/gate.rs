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
fn only_success_passes_or_a_fork_whose_gpu_jobs_were_skipped() {
    const RESULTS: [&str; 4] = ["success", "failure", "cancelled", "skipped"];
    let (runner, yaml) = (FakeRunner::new(), MatrixFixture::full().yaml());
    for mix in 0..RESULTS.len().pow(4) {
        let results = [0, 1, 2, 3].map(|at| RESULTS[mix / RESULTS.len().pow(at) % RESULTS.len()]);
        for origin in [CodeOrigin::Own, CodeOrigin::Fork] {
            let is_fork = origin == CodeOrigin::Fork;
            let (cpu, gpu) = results.split_at(2);
            let is_green = cpu.iter().all(|result| *result == "success")
                && gpu.iter().all(|result| *result == "success" || is_fork && *result == "skipped");
            let status = gate(&runner, &yaml["jobs"]["result"], results, origin).status;
            assert_eq!(status.code(), Some(i32::from(!is_green)), "{results:?}, fork: {is_fork}");
        }
    }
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
    ::warning::gpu-smoke did not run: a fork's code is kept off the GPU runners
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
fn gpu_jobs_are_skipped_exactly_when_it_excuses_them() {
    let yaml = MatrixFixture::full().yaml();
    let is_fork = yaml["jobs"]["result"]["env"]["IS_FORK"].as_str().unwrap();
    let not_fork = is_fork.replace("${{ ", "${{ !(").replace(" }}", ") }}");
    for (id, job) in yaml["jobs"].as_object().unwrap() {
        assert_eq!(job["if"] == not_fork, id.starts_with("gpu-"), "{id}");
    }
}
