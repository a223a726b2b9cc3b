//! How a CPU job gets the tool. The prebuilt program is packed by the release workflow's own step.

use std::{fs, path::PathBuf, process::Output};

use crate::{
    fixtures::{self, MatrixFixture},
    release::PackedRelease,
    runner::{FakeRunner, step_named, steps},
};

const STEP: &str = "Install cargo gpu";

fn install(runner: &FakeRunner, workspace: &MatrixFixture) -> Output {
    runner.run_named(&workspace.yaml()["jobs"]["check"], STEP)
}

fn installed_program(runner: &FakeRunner) -> PathBuf {
    PathBuf::from(runner.read("path").lines().next().unwrap()).join("cargo-gpu")
}

fn has_compiled(runner: &FakeRunner) -> bool {
    runner.calls().iter().any(|call| call[0] == "install")
}

#[test]
fn a_prebuilt_program_is_used_and_the_next_job_finds_it_in_the_cache() {
    let (runner, release) = (FakeRunner::new(), PackedRelease::new());
    let workspace = fixtures::released(&release.address());
    assert!(install(&runner, &workspace).status.success());
    let job = workspace.yaml()["jobs"]["check"].take();
    let cached = step_named(&job, "Cache cargo gpu")["with"]["path"].as_str().unwrap();
    let cached = runner.folder().join(cached.strip_prefix("~/").unwrap());
    assert!(installed_program(&runner).is_file() && installed_program(&runner).starts_with(cached));

    drop(release);
    assert!(install(&runner, &workspace).status.success());
    assert!(!has_compiled(&runner));
}

#[test]
fn a_wrong_checksum_fails_the_job_and_installs_nothing() {
    for checksum in ["", &"0".repeat(64)] {
        let (runner, release) = (FakeRunner::new(), PackedRelease::new());
        fs::write(release.checksum_file(), checksum).unwrap();
        let output = install(&runner, &fixtures::released(&release.address()));
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stdout).contains("does not match its checksum"));
        assert!(!installed_program(&runner).exists());
    }
}

#[test]
fn the_tool_is_compiled_if_a_file_of_the_release_is_missing() {
    for file in [PackedRelease::archive, PackedRelease::checksum_file] {
        let (runner, release) = (FakeRunner::new(), PackedRelease::new());
        fs::remove_file(file(&release)).unwrap();
        assert!(install(&runner, &fixtures::released(&release.address())).status.success());
        assert!(has_compiled(&runner) && !installed_program(&runner).exists());
    }
}

#[test]
fn the_tool_is_compiled_if_the_prebuilt_program_does_not_start() {
    let (runner, release) = (FakeRunner::new(), PackedRelease::new());
    runner.add_program("tar", r#"PATH=${PATH#*:} tar "$@" && chmod -x "$4/cargo-gpu""#);
    assert!(install(&runner, &fixtures::released(&release.address())).status.success());
    assert!(has_compiled(&runner));
}

#[test]
fn the_tool_is_not_compiled_with_the_rust_that_the_checkout_names() {
    for workspace in [MatrixFixture::plain(), fixtures::from_folder("cpu.runner = 'a'")] {
        let (runner, job) = (FakeRunner::new(), workspace.yaml()["jobs"]["check"].take());
        runner.add_program("cargo", r#"echo "$1 in $PWD""#);
        let mut step = step_named(&job, STEP).clone();
        let script = step["run"].as_str().unwrap();
        step["run"] = format!("mkdir checkout\ncd checkout\n{script}").into();
        let output = runner.run_step(&job, &step, &str::to_owned);
        let expected = format!("install in {}\n", runner.folder().display());
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}

#[test]
fn the_cached_tool_follows_its_source_and_its_system_and_nothing_else() {
    let cache = |workspace: MatrixFixture| {
        step_named(&workspace.yaml()["jobs"]["check"], "Cache cargo gpu")["with"].clone()
    };
    let plain = cache(MatrixFixture::plain());
    assert_eq!(cache(fixtures::rented()), plain);
    for other in [fixtures::released("a"), MatrixFixture::with("cpu.container = 'b'")] {
        let other = cache(other);
        assert!(other["key"] != plain["key"] && other["path"] != plain["path"]);
    }
}

#[test]
fn a_folder_is_named_only_to_a_runner_that_may_have_it() {
    let (runner, on_github) = (FakeRunner::new(), fixtures::from_folder(""));
    assert!(!on_github.workflow().contains("/home/me"));
    let output = install(&runner, &on_github);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("set cpu.install"));

    assert!(install(&runner, &fixtures::from_folder("cpu.runner = 'a'")).status.success());
    assert!(runner.calls()[0].contains(&"/home/me/gpu".to_owned()));
}

#[test]
fn the_alias_or_the_configured_script_comes_before_any_source() {
    let script = |workspace: MatrixFixture| {
        let job = workspace.yaml()["jobs"]["check"].take();
        steps(&job).find(|step| step["name"] == STEP).map(|step| step["run"].clone())
    };
    assert_eq!(script(fixtures::aliased()), None);
    assert_eq!(script(fixtures::own_installer()).unwrap(), "ci/get-tool\n");
}
