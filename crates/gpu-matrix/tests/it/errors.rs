//! A wrong config is exit 2, with its place and a way out.

use gpu_core::{Error, ErrorKind, join};

use crate::fixtures::{self, MatrixFixture};

fn refusal(workspace: &MatrixFixture) -> Error {
    let error = workspace.matrix().unwrap_err();
    assert_eq!(error.kind.exit_code(), 2, "{error}");
    error
}

#[test]
fn an_unknown_suite_gets_the_nearest() {
    let workspace = MatrixFixture::with("jobs = [{}, { suites = 'sanitise' }]");
    insta::assert_snapshot!(refusal(&workspace), @r"
    unknown suite `sanitise`
      in entry 2 of [[workspace.metadata.gpu.matrix.jobs]] of Cargo.toml
      hint: did you mean `sanitize`?
    ");
}

#[test]
fn a_mistyped_key_gets_its_line_and_the_nearest() {
    let workspace = MatrixFixture::with("[[workspace.metadata.gpu.matrix.jobs]]\ncontainer = 'a'");
    insta::assert_snapshot!(refusal(&workspace), @r"
    unknown key `container`
      Cargo.toml:6: container = 'a'
      hint: did you mean `containers`?
    ");
}

#[test]
fn an_empty_matrix_says_what_was_left_out() {
    insta::assert_snapshot!(refusal(&MatrixFixture::new("toolkit = 13.1\narchs = 70", "")), @r"
    the matrix is empty: no job is left
      sm_70 with CUDA 13.1 is left out: that toolkit cannot compile for sm_70
      in [workspace.metadata.gpu.matrix] of Cargo.toml
      hint: name a suite, an arch and a toolkit that go together, and exclude less
    ");
}

#[test]
fn a_lock_without_archs_gives_no_matrix() {
    insta::assert_snapshot!(refusal(&MatrixFixture::from_manifest("[workspace]")), @r"
    the matrix is empty: gpu.lock has no archs
      hint: set `archs` in [workspace.metadata.gpu], then run `cargo gpu lock`
    ");
}

#[test]
fn the_limit_of_256_counts_the_cpu_jobs_too() {
    let with_images = |count| {
        let images = join((0..count).map(|number| format!("'image-{number}'")), ", ");
        MatrixFixture::new("archs = 80", &format!("jobs = [{{ containers = [{images}] }}]"))
    };
    assert!(with_images(253).matrix().is_ok());
    insta::assert_snapshot!(refusal(&with_images(254)), @r"
    the workflow has 257 jobs, and GitHub allows 256
      254 jobs would run on GPUs
      hint: name fewer archs, toolkits, containers or suites, or use `exclude`
    ");
}

#[test]
fn every_other_mistake() {
    let mistakes = [
        "on = 'pull_request_target'",
        "on = []",
        "branches = []",
        "schedule = 'nightly'",
        "cpu.runner = { labels = 'a', ssh = 'b' }",
        "cpu.timeout-minutes = 0",
        "cpu.test = ' '",
        "runners.ampere = 'a'",
        "runners = { 90 = 'a', 90a = 'b' }",
        "runners.80 = []",
        "runners.80 = true",
        "runners.80 = { label = 'a' }",
        "runners.80 = { ssh = 'host' }",
        "runners.80 = { labels = 'a', ssh = '-v' }",
        "runners.80 = '${{ vars.RUNNER'",
        "commands.smoke = 'true'",
        "commands.test = 'pytest'",
        "commands.'a b' = 'true'",
        "runners.80 = { host = 'h100' }",
        "cpu = { secrets = 'TOKEN', env.token = 'a' }",
        "jobs = [{ secrets = 'MY-TOKEN' }]",
        "jobs = [{ coverage = 80 }]",
        "jobs = [{ suites = 'test', coverage = '80%' }]",
        "jobs = [{ test-args = '--ignored' }]",
        "jobs = [{}, { suites = [] }]",
        "jobs = [{ exclude = [{}] }]",
        "jobs = [{ exclude = [{ arch = 86 }] }]",
        "jobs = [{ toolkits = 12.4 }]",
        "jobs = [{ tools = 'racecheck' }]",
        "jobs = [{ suites = 'sanitize', tools = 'race' }]",
        "jobs = [{ suites = 'sanitize', filter = '--help' }]",
        "jobs = [{ containers = \"a\\nb\" }]",
        "jobs = [{ on-drift = 'ignore' }]",
        "jobs = [{ timeout-minutes = '1h' }]",
        "jobs = [{ env.CARGO_GPU_REQUIRE = 0 }]",
        "jobs = [{ env.'A B' = 'c' }]",
        "jobs = [{ env.A = \"\\u0000\" }]",
    ];
    let shown =
        mistakes.map(|matrix| format!("> {matrix}\n{}", refusal(&MatrixFixture::with(matrix))));
    insta::assert_snapshot!(shown.join("\n\n"));
}

#[test]
fn every_mistake_with_a_host() {
    let mistakes = [
        "runners.90.host = 'h10'",
        "runners.90.host = 'lab'",
        "runners.90 = { host = 'h100', ssh = 'a', labels = 'b' }",
        "cpu.runner.host = 'h100'",
        "runners.90.host = 'h100'\njobs = [{ secrets = 'RUNPOD_API_KEY' }]",
        "runners.90.host = 'h100'\njobs = [{ suites = ['mpi'] }]",
        "runners.90.host = 'h100'\njobs = [{ setup = 'true' }]",
    ];
    let shown =
        mistakes.map(|matrix| format!("> {matrix}\n{}", refusal(&fixtures::with_hosts(matrix))));
    insta::assert_snapshot!(shown.join("\n\n"));
}

#[test]
fn no_gpu_job_does_not_excuse_building_nothing() {
    let error = refusal(&MatrixFixture::new("toolkit = 13.1\narchs = 70", "jobs = []"));
    assert_eq!(error.message, "the matrix is empty: no locked toolkit has a locked arch");
}

#[test]
fn a_path_that_a_workflow_cannot_name_is_refused() {
    for path in ["../gpu.yml", "/gpu.yml", "a\nb.yml", "."] {
        let error = MatrixFixture::plain().workflow_at(path).unwrap_err();
        assert!(error.kind == ErrorKind::Input && error.hint.is_some(), "{path}");
    }
}

#[test]
fn a_timeout_that_github_would_cut_short_is_refused() {
    for (matrix, longest, expected) in [
        ("cpu.timeout-minutes = N", 360, "on its own runners after 360"),
        ("cpu = { runner = 'ubuntu-24.04-arm', timeout-minutes = N }", 360, "its own runners"),
        ("cpu = { runner = 'ubuntu-builder', timeout-minutes = N }", 7200, "on any runner"),
        ("jobs = [{ timeout-minutes = N }]", 7200, "on any runner"),
        (
            "runners.90.host = 'h100'\njobs = [{ suites = ['smoke', 'test'], timeout-minutes = N }]",
            175,
            "gpu-h100 may take 362 minutes",
        ),
        (
            "runners.90 = { host = 'h100', labels = 'a' }\njobs = [{ timeout-minutes = N }]",
            360,
            "GitHub allows a step 360",
        ),
    ] {
        let with = |minutes: u32| fixtures::with_hosts(&matrix.replace('N', &minutes.to_string()));
        assert!(with(longest).matrix().is_ok(), "{matrix}");
        assert!(refusal(&with(longest + 1)).message.contains(expected), "{matrix}");
    }
}
