//! This repository's release workflow, whose files the generated workflows and cargo-binstall fetch.

use std::{
    env::consts::ARCH,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use gpu_core::config::read_key;
use gpu_matrix::ToolSource;
use serde_json::{Value, json};

use crate::runner::{FakeRunner, RECORDER};

pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub(crate) const WORKFLOW: &str = include_str!("../../../../.github/workflows/release.yml");
const COMMAND_MANIFEST: &str = "crates/cargo-gpu-cuda/Cargo.toml";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn job(id: &str) -> Value {
    serde_saphyr::from_str::<Value>(WORKFLOW).unwrap()["jobs"][id].take()
}

fn manifest_value(manifest: &Path, key: &str) -> String {
    read_key(&fs::read_to_string(manifest).unwrap(), "Cargo.toml", key).unwrap().unwrap()
}

/// A runner with the parts of a checkout that the steps read.
fn with_checkout() -> FakeRunner {
    let (runner, mut copy) = (FakeRunner::new(), Command::new("cp"));
    copy.args(["-R", "--parents", ".github", "Cargo.toml", "LICENSE-APACHE", "LICENSE-MIT"]);
    copy.arg(COMMAND_MANIFEST).arg(runner.folder()).current_dir(ROOT);
    assert!(copy.status().unwrap().success());
    runner
}

fn run_for_tag(runner: &FakeRunner, id: &str, step: &str, tag: &str) -> Output {
    let mut job = job(id);
    job["env"] = json!({
        "GITHUB_REF_NAME": tag,
        "GITHUB_SERVER_URL": "https://example.com",
        "GITHUB_REPOSITORY": "us/gpu",
    });
    runner.run_named(&job, step)
}

/// What the step `Pack` makes of a stand-in for the program.
pub(crate) struct PackedRelease(FakeRunner);

impl PackedRelease {
    pub(crate) fn new() -> Self {
        let runner = with_checkout();
        fs::create_dir_all(runner.folder().join("target/release")).unwrap();
        symlink(RECORDER, runner.folder().join("target/release/cargo-gpu")).unwrap();
        let output = runner.run_named(&job("program"), "Pack");
        assert!(output.status.success(), "{output:?}");
        Self(runner)
    }

    pub(crate) fn address(&self) -> String {
        format!("file://{}/assets", self.0.folder().display()).replace(' ', "%20")
    }

    pub(crate) fn archive(&self) -> PathBuf {
        self.checksum_file().with_extension("")
    }

    pub(crate) fn checksum_file(&self) -> PathBuf {
        let files = fs::read_dir(self.0.folder().join("assets")).unwrap();
        let mut paths = files.map(|file| file.unwrap().path());
        paths.find(|path| path.extension().unwrap() == "sha256").unwrap()
    }
}

#[test]
fn binstall_looks_for_the_file_that_is_uploaded_and_finds_the_program_in_it() {
    let (release, tag) = (PackedRelease::new(), format!("v{VERSION}"));
    assert!(run_for_tag(&release.0, "program", "Stamp the manifests", &tag).status.success());
    let manifest = release.0.folder().join(COMMAND_MANIFEST);
    let binstall = |key: &str| {
        manifest_value(&manifest, &format!("package.metadata.binstall.{key}"))
            .replace("{ repo }", &manifest_value(&manifest, "package.repository"))
            .replace("{ name }", &manifest_value(&manifest, "package.name"))
            .replace("{ version }", VERSION)
            .replace("{ target }", &format!("{ARCH}-unknown-linux-gnu"))
            .replace("{ bin }", "cargo-gpu")
    };
    let archive = release.archive();
    let name = archive.file_name().unwrap().display();
    let folder = ToolSource::release_folder("https://example.com/us/gpu", VERSION);
    assert_eq!(binstall("pkg-url"), format!("{folder}/{name}"));
    let listed = Command::new("tar").arg("-tzf").arg(&archive).arg(binstall("bin-dir")).output();
    assert!(listed.unwrap().status.success());

    assert!(run_for_tag(&release.0, "release", "Create the release", &tag).status.success());
    let upload = release.0.calls().pop().unwrap();
    assert!(folder.ends_with(&format!("/{}", upload[2])), "{upload:?}");
    assert!(upload.ends_with(&["", ".sha256"].map(|end| format!("TEMP/assets/{name}{end}"))));
}

#[test]
fn a_tag_that_is_not_the_version_stops_the_release() {
    let output = run_for_tag(&with_checkout(), "program", "Stamp the manifests", "v99.0.0");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains(VERSION));
}

/// `cargo publish --workspace` finds the order, and there is one unless this fails.
#[test]
fn each_published_crate_needs_only_crates_that_can_be_published_before_it() {
    let runner = FakeRunner::new();
    assert!(runner.run_named(&job("crates"), "Publish").status.success());
    assert!(runner.calls()[0].starts_with(&["publish".into(), "--workspace".into()]));

    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let mut waiting: Vec<_> = packages.filter(|package| package["publish"].is_null()).collect();
    let mut published = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |package: &&Value| {
            let dependencies = package["dependencies"].as_array().unwrap().iter();
            let mut ours = dependencies.filter(|dependency| dependency["path"].is_string());
            ours.all(|dependency| {
                dependency["req"] != "*" && published.contains(&&dependency["name"])
            })
        };
        let next = waiting.iter().position(is_ready);
        let next = next.unwrap_or_else(|| panic!("no crate can be published after {published:?}"));
        published.push(&waiting.remove(next)["name"]);
    }
    assert_eq!(published.len(), fs::read_dir(Path::new(ROOT).join("crates")).unwrap().count());
}
