//! The workflow as people and YAML parsers read it.

use serde_json::{Value, json};

use crate::{
    fixtures::{self, AWKWARD_FOLDER, AWKWARD_LINES, MatrixFixture},
    runner::{evaluate, steps},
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
fn every_workflow_keeps_the_careful_defaults() {
    for workspace in fixtures::all() {
        let yaml = workspace.yaml();
        assert_eq!(yaml["permissions"], json!({ "contents": "read" }));
        for (id, job) in yaml["jobs"].as_object().unwrap() {
            assert!(job["timeout-minutes"].is_u64(), "{id}");
            assert!(job["strategy"].is_null() || job["strategy"]["fail-fast"] == false, "{id}");
            assert!(!scripts(job).contains("${{"), "{id}");
            assert_eq!(job["env"]["CARGO_GPU_REQUIRE"] == "1", id.starts_with("gpu-"), "{id}");
            for step in steps(job).filter(|step| step["uses"].to_string().contains("checkout")) {
                assert_eq!(step["with"]["persist-credentials"], false, "{id}");
            }
        }
    }
}

#[test]
fn every_job_of_the_matrix_is_one_row_with_a_bundle_that_is_built() {
    for workspace in fixtures::all() {
        let yaml = workspace.yaml();
        let bundles = |job: &Value| -> Vec<Value> {
            let rows = job["strategy"]["matrix"]["include"].as_array().unwrap();
            rows.iter().map(|row| row["bundle"].clone()).collect()
        };
        let jobs = yaml["jobs"].as_object().unwrap().iter();
        let jobs = jobs.filter(|(id, _)| id.starts_with("gpu-"));
        let used: Vec<_> = jobs.flat_map(|(_, job)| bundles(job)).collect();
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
    let cache = steps(&yaml["jobs"]["check"]).find(|step| step["with"]["key"].is_string()).unwrap();
    insta::assert_snapshot!(cache["with"]["key"].as_str().unwrap(), @"gpu-check-${{ hashFiles('./!it''s [[]a] ${{ b }}/gpu #1/Cargo.lock', './!it''s [[]a] ${{ b }}/gpu #1/gpu.lock', '.github/workflows/gpu.yml') }}");
}

#[test]
fn the_tool_comes_from_the_alias_or_the_configured_script_before_cargo_install() {
    let check = |workspace: MatrixFixture| scripts(&workspace.yaml()["jobs"]["check"]);
    assert!(check(MatrixFixture::plain()).starts_with("cargo install --locked"));
    assert!(check(fixtures::aliased()).starts_with("cargo gpu lock"));
    assert!(check(fixtures::own_installer()).starts_with("ci/get-tool\ncargo gpu lock"));
}

#[test]
fn the_cpu_tests_leave_out_an_arch_that_the_default_toolkit_lacks() {
    assert_eq!(fixtures::newest_first().yaml()["jobs"]["check"]["env"]["CARGO_GPU_ARCH"], "80");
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
        let yaml = workspace.yaml();
        ["check", "build"]
            .map(|id| scripts(&yaml["jobs"][id]).contains("build --locked --workspace"))
    };
    assert_eq!(builds_all(MatrixFixture::plain()), [true, true]);
    let chosen = MatrixFixture { has_default_members: true, ..MatrixFixture::plain() };
    assert_eq!(builds_all(chosen), [false, false]);
}
