//! Which jobs a config gives, and what is said about those that it does not.

use gpu_core::join;
use serde_json::{Value, json};

use crate::fixtures::MatrixFixture;

fn summary(workspace: &MatrixFixture) -> String {
    let (matrix, json) = (workspace.matrix().unwrap(), workspace.json());
    let line =
        |job: &Value| join(["suite", "arch", "bundle"].map(|key| job[key].as_str().unwrap()), " ");
    let jobs = json["jobs"].as_array().unwrap().iter().map(line);
    join(jobs.chain(matrix.notes().iter().map(|note| format!("note: {note}"))), "\n")
}

#[test]
fn with_no_table_each_locked_gpu_gets_a_label() {
    let workspace =
        MatrixFixture::from_manifest("[workspace.metadata.gpu]\narchs = [80, 90, '90a']");
    insta::assert_snapshot!(workspace.matrix().unwrap().runners().join("\n"), @r"
    sm_80: [self-hosted, linux, gpu-sm80]
    sm_90: [self-hosted, linux, gpu-sm90]
    ");
}

#[test]
fn every_form_of_runner_is_described() {
    insta::assert_snapshot!(MatrixFixture::full().matrix().unwrap().runners().join("\n"), @r"
    sm_70: [bastion], then ssh to ci@v100.example.com
    sm_80: [self-hosted, a100]
    sm_86: [runs-on=${{ github.run_id }}/runner=a10]
    sm_90: group hopper
    ");
}

#[test]
fn a_gpu_that_a_toolkit_cannot_compile_for_is_left_out_though_older_ptx_would_run() {
    let workspace = MatrixFixture::new("toolkit = ['12.4', '13.1']\narchs = [70, 120]", "");
    insta::assert_snapshot!(summary(&workspace), @r"
    smoke sm_70 cuda-12.4
    smoke sm_120 cuda-13.1
    note: sm_70 with CUDA 13.1 is left out: that toolkit cannot compile for sm_70
    note: sm_120 with CUDA 12.4 is left out: that toolkit cannot compile for sm_120
    ");
}

#[test]
fn a_runner_of_an_unlocked_gpu_gets_jobs_only_if_the_bundle_runs_there() {
    let workspace = MatrixFixture::new("archs = 80", "runners = { 75 = 't4', 120 = 'rtx' }");
    insta::assert_snapshot!(summary(&workspace), @r"
    smoke sm_120 cuda-12.9
    note: sm_75 with CUDA 12.9 is left out: its bundle holds SASS sm_80, PTX compute_80
    note: no job runs on sm_80
    note: no job runs on sm_75
    ");
}

#[test]
fn what_is_configured_and_never_runs_is_noted() {
    let workspace = MatrixFixture::with("commands.bench = 'true'\njobs = [{ toolkits = 13.1 }]");
    insta::assert_snapshot!(summary(&workspace), @r"
    smoke sm_80 cuda-13.1
    smoke sm_90 cuda-13.1
    note: CUDA 12.9 is built, and no job runs its bundle
    note: no job runs the command `bench`
    ");
    assert_eq!(workspace.json()["bundles"][1]["name"], "cuda-12.9");
}

#[test]
fn a_value_named_twice_gives_one_job() {
    let entry = "suites = ['mpi', 'mpi'], archs = [90, '90a'], toolkits = [12.9, 12.9]";
    let json =
        MatrixFixture::with(&format!("jobs = [{{ {entry}, containers = ['a', 'a'] }}]")).json();
    assert_eq!(json["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn an_exclusion_takes_out_only_the_jobs_with_all_its_values() {
    let exclude = "[{ suite = 'mpi', arch = 80 }, { toolkit = 13.1 }]";
    let matrix = format!("jobs = [{{ suites = ['smoke', 'mpi'], exclude = {exclude} }}]");
    insta::assert_snapshot!(summary(&MatrixFixture::with(&matrix)), @r"
    smoke sm_80 cuda-12.9
    smoke sm_90 cuda-12.9
    mpi sm_90 cuda-12.9
    note: CUDA 13.1 is built, and no job runs its bundle
    ");
}

#[test]
fn an_exclusion_can_name_a_container() {
    let entry = "containers = ['a', 'b'], exclude = [{ container = 'a' }]";
    let json = MatrixFixture::new("archs = 80", &format!("jobs = [{{ {entry} }}]")).json();
    let images: Vec<_> =
        json["jobs"].as_array().unwrap().iter().map(|job| &job["container"]).collect();
    assert_eq!(images, ["b"]);
}

#[test]
fn what_would_happen_on_the_runner_instead_of_the_ssh_host_is_left_out() {
    let matrix = "runners = { 80 = 'a', 90 = { labels = 'a', ssh = 'b' } }
        commands.bench = 'true'
        jobs = [{ suites = ['smoke', 'bench'] }, { suites = 'mpi', setup = 'true' }]";
    insta::assert_snapshot!(summary(&MatrixFixture::new("archs = [80, 90]", matrix)), @r"
    smoke sm_80 cuda-12.9
    smoke sm_90 cuda-12.9
    command sm_80 cuda-12.9
    command sm_90 cuda-12.9
    mpi sm_80 cuda-12.9
    note: `mpi` on sm_90 is left out: `setup` cannot run over ssh
    ");
}

#[test]
fn every_bundle_has_the_common_features_even_one_that_no_job_runs() {
    let matrix = "cpu.features = 'cuda'\njobs = [{ toolkits = 13.1, features = 'flash' }]";
    let bundles = MatrixFixture::with(matrix).json()["bundles"].take();
    assert_eq!(bundles[0]["features"], json!(["cuda", "flash"]));
    assert_eq!(bundles[1]["features"], json!(["cuda"]));
}

#[test]
fn json_has_what_another_ci_system_needs() {
    let matrix = "commands.bench = 'make bench'
        jobs = [{ suites = ['sanitize', 'bench'], containers = 'example.com/a:1', env.A = 1.0 }]";
    let matrix = MatrixFixture::new("archs = ['90a']", matrix).matrix().unwrap();
    insta::assert_snapshot!(serde_json::to_string_pretty(&matrix).unwrap());
}
