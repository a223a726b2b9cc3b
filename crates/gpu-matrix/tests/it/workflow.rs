//! The workflow as people and YAML parsers read it.

use serde_json::{Value, json};

use crate::{
    fixtures::{self, AWKWARD_FOLDER, AWKWARD_LINES, MatrixFixture},
    runner::{evaluate, step_named, steps},
};

fn scripts(job: &Value) -> String {
    steps(job).filter_map(|step| step["run"].as_str()).collect()
}

#[test]
fn plain() {
    insta::assert_snapshot!(MatrixFixture::plain().workflow());
}

#[test]
fn full() {
    insta::assert_snapshot!(MatrixFixture::full().workflow());
}

#[test]
fn rented() {
    insta::assert_snapshot!(fixtures::rented().workflow().split_once("\n  gpu-h100:").unwrap().1);
}

#[test]
fn every_workflow_keeps_the_careful_defaults() {
    for workspace in fixtures::all() {
        let yaml = workspace.yaml();
        assert_eq!(yaml["permissions"], json!({ "contents": "read" }));
        for (id, job) in yaml["jobs"].as_object().unwrap() {
            assert!(job["timeout-minutes"].is_u64(), "{id}");
            assert!(job["strategy"].is_null() || job["strategy"]["fail-fast"] == false, "{id}");
            assert!(!scripts(job).contains("${{"), "{id}");
            let actions = steps(job).filter(|step| step["uses"].is_string());
            assert!(
                actions.chain([&job["env"]]).all(|part| !part.to_string().contains("secrets."))
            );
            assert_eq!(job["env"]["CARGO_GPU_REQUIRE"] == "1", id.starts_with("gpu-"), "{id}");
            for step in steps(job).filter(|step| step["uses"].to_string().contains("checkout")) {
                assert_eq!(step["with"]["persist-credentials"], false, "{id}");
            }
        }
    }
}

#[test]
fn every_job_of_the_matrix_is_run_once_with_a_bundle_that_is_built() {
    for workspace in fixtures::all() {
        let yaml = workspace.yaml();
        let bundles = |job: &Value| -> Vec<Value> {
            let rows = job["strategy"]["matrix"]["include"].as_array().unwrap();
            rows.iter().map(|row| row["bundle"].clone()).collect()
        };
        let jobs = yaml["jobs"].as_object().unwrap().iter();
        let jobs = jobs.filter(|(id, _)| id.starts_with("gpu-"));
        let is_suite =
            |step: &&Value| step["name"].as_str().is_some_and(|name| name.starts_with("Run "));
        let runs = jobs.flat_map(|(_, job)| steps(job).filter(is_suite).map(move |_| job));
        let used: Vec<_> = runs.flat_map(bundles).collect();
        assert_eq!(used.len(), workspace.json()["jobs"].as_array().unwrap().len());
        assert!(used.iter().all(|name| bundles(&yaml["jobs"]["build"]).contains(name)));
    }
}

#[test]
fn awkward_text_stays_text_in_yaml_and_in_expressions() {
    let read = |string: &Value| evaluate(string, &|name| panic!("`{name}` is evaluated"));
    for text in AWKWARD_LINES {
        let jobs = &MatrixFixture::awkward(text).yaml()["jobs"];
        for pointer in [
            "/check/container",
            "/build/strategy/matrix/include/0/features",
            "/gpu-say/runs-on/group",
            "/gpu-say/container/options",
            "/gpu-say/strategy/matrix/include/0/container",
        ] {
            assert_eq!(read(jobs.pointer(pointer).unwrap()), text, "{pointer}");
        }
        assert_eq!(read(&jobs["check"]["defaults"]["run"]["working-directory"]), AWKWARD_FOLDER);
    }
}

#[test]
fn an_awkward_folder_is_no_glob_in_the_cache() {
    let yaml = MatrixFixture::awkward("a").yaml();
    let cache = step_named(&yaml["jobs"]["build"], "Cache cargo's downloads and target folder");
    insta::assert_snapshot!(cache["with"]["key"].as_str().unwrap(), @"gpu-cargo/${{ runner.arch }}/${{ matrix.bundle }}/${{ hashFiles('.github/workflows/gpu.yml') }}/${{ hashFiles('./!it''s [[]a] ${{ b }}/gpu #1/Cargo.lock') }}/${{ github.sha }}");
}

#[test]
fn a_cache_of_what_the_sources_give_is_saved_for_each_commit_and_restored_from_an_earlier_one() {
    let yaml = MatrixFixture::plain().yaml();
    for name in ["Cache the compiled kernels", "Cache cargo's downloads and target folder"] {
        let cache = &step_named(&yaml["jobs"]["build"], name)["with"];
        let start = cache["key"].as_str().unwrap().strip_suffix("${{ github.sha }}").unwrap();
        assert_eq!(cache["restore-keys"].as_str().unwrap().lines().next(), Some(start));
    }
}

#[test]
fn the_cpu_tests_ask_for_the_kernels_that_their_job_has_built() {
    let test_step = |workspace: MatrixFixture| {
        step_named(&workspace.yaml()["jobs"]["build"], "Test without a GPU").clone()
    };
    let step = test_step(fixtures::newest_first());
    assert_eq!(step["if"], "matrix.bundle == 'cuda-13.1'");
    assert_eq!(step["env"], json!({ "CARGO_GPU_ARCH": "80" }));
    assert_eq!(test_step(fixtures::rented())["env"], json!({ "CARGO_GPU_LINEINFO": "1" }));
    let other_toolkit = test_step(MatrixFixture::new("toolkit = [13.1, 12.9]\narchs = 70", ""));
    assert_eq!(other_toolkit["env"], json!({ "CARGO_GPU_TOOLKIT": "12.9" }));
}

#[test]
fn only_a_runner_that_the_user_did_not_choose_gets_the_default_image() {
    let machine = |matrix: &str| {
        let job = MatrixFixture::with(matrix).yaml()["jobs"]["build"].take();
        json!([job["runs-on"], job["container"], job["steps"][0]["name"] == "Prepare the image"])
    };
    assert_eq!(machine(""), json!(["ubuntu-latest", "buildpack-deps:jammy", true]));
    assert_eq!(machine("cpu.runner = 'a'"), json!(["a", null, false]));
    assert_eq!(machine("cpu.container = 'b'"), json!(["ubuntu-latest", "b", false]));
    let both = "cpu = { runner = 'a', container = 'buildpack-deps:jammy' }";
    assert_eq!(machine(both), json!(["a", "buildpack-deps:jammy", true]));
}

#[test]
fn the_manuals_example_leaves_nothing_out() {
    assert_eq!(fixtures::documented()[0].matrix().unwrap().notes(), [""; 0]);
}

#[test]
fn jobs_get_distinct_ids_whatever_commands_are_called() {
    let yaml = fixtures::clashing_names().yaml();
    let ids = ["check", "build", "gpu-smoke", "gpu-smoke-2", "gpu-build", "gpu-smoke-3"];
    assert_eq!(yaml["jobs"]["result"]["needs"], json!(ids));
}

#[test]
fn line_endings_of_the_manifest_change_nothing() {
    let manifest = MatrixFixture::full().manifest.replace('\n', "\r\n");
    assert_eq!(
        MatrixFixture { manifest, ..MatrixFixture::full() }.workflow(),
        MatrixFixture::full().workflow()
    );
}

#[test]
fn every_member_is_built_unless_the_workspace_has_default_members() {
    let builds_all = |workspace: MatrixFixture| {
        scripts(&workspace.yaml()["jobs"]["build"]).contains("build --locked --workspace")
    };
    assert!(builds_all(MatrixFixture::plain()));
    assert!(!builds_all(MatrixFixture { has_default_members: true, ..MatrixFixture::plain() }));
}

#[test]
fn a_public_repository_caches_no_code_that_a_secret_may_have_fetched() {
    let always_cached = |matrix: &str| {
        let job = MatrixFixture::with(matrix).yaml()["jobs"]["build"].take();
        let caches = steps(&job).filter(|step| step["uses"].to_string().contains("actions/cache"));
        let always = caches.filter(|step| step["if"] != "github.event.repository.private");
        Vec::from_iter(always.map(|step| step["name"].clone()))
    };
    assert_eq!(always_cached("").len(), 4);
    assert_eq!(
        always_cached("cpu.secrets = 'DEPLOY_KEY'"),
        ["Cache the toolkit, the host compiler and the pinned libraries"]
    );
}

#[test]
fn a_forks_code_is_not_built_on_a_machine_that_has_a_gpu_job() {
    for (matrix, is_skipped) in [
        ("", false),
        ("cpu.runner = 'self-hosted'", true),
        ("cpu.runner = ['self-hosted', 'builder']", false),
        ("cpu.runner.group = 'lab'\nrunners.80 = { group = 'lab', labels = 'a100' }", true),
        ("cpu.runner.group = 'builders'\nrunners.80.group = 'lab'", false),
    ] {
        let jobs = MatrixFixture::with(matrix).yaml()["jobs"].take();
        for id in ["check", "build"] {
            assert_eq!(jobs[id]["if"] == jobs["gpu-smoke"]["if"], is_skipped, "{id}: {matrix}");
        }
    }
}
