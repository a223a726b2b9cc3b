//! What a release promised: the shape of each JSON document, and the files that users have stored.

use std::{collections::BTreeSet, fs};

use gpu_core::vars;
use serde_json::Value;

use crate::{
    sanitize::{log, scripted_toolkit},
    support::{Project, fakes::Fake, repository, tools},
};

/// Each leaf's path and type, which unlike the values are the same on every machine.
fn shape(value: &Value, path: &str, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(fields) => {
            return fields.iter().for_each(|(key, it)| shape(it, &format!("{path}.{key}"), lines));
        }
        Value::Array(items) if !items.is_empty() => {
            return items.iter().for_each(|it| shape(it, &format!("{path}[]"), lines));
        }
        Value::Array(_) => "list",
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    lines.insert(format!("{path}: {kind}"));
}

#[test]
#[ignore = "needs a toolkit"]
fn the_json_documents_keep_their_shape() {
    let project = Project::planted();
    let toolkit = scripted_toolkit(&project);
    let libraries = Fake::nccl("2.27.7", "12.9").build(&project.beside("lib"));
    let path =
        std::env::join_paths([libraries.parent().unwrap(), crate::support::doubles::folder()])
            .unwrap();
    let mut text = String::new();
    for (line, code) in [
        ("build --bundle bundle.tgz", 0),
        ("smoke", 1),
        ("sanitize sound", 1),
        ("test --knock-out --test smoke", 1),
        ("lock", 0),
        ("lock --from-host", 0),
        ("sync", 0),
        ("detect", 0),
        ("matrix", 0),
        ("inspect kernels.fatbin --for 75", 1),
        ("init", 0),
        ("cache", 0),
        ("kernels", 0),
        ("cache --export pack", 0),
        ("cache --import pack", 0),
    ] {
        if line.starts_with("inspect") {
            project
                .run(tools::program("nvcc"))
                .line("-fatbin -arch=sm_80 src/planted.cu -o kernels.fatbin")
                .ok();
        }
        let run = project.gpu(line).arg("--json").on_planted("86").env("LD_LIBRARY_PATH", &path);
        let run =
            run.env(vars::TOOLKIT, &toolkit).env(vars::HOME, project.store_without_toolkits());
        let document = run
            .env("PLANTED", "sound,wrong_value,newer")
            .env("LOG", log("out-of-bounds"))
            .exits(code)
            .json();
        let mut lines = BTreeSet::new();
        shape(&document, "", &mut lines);
        // These depend on what else the machine has.
        let varies = [
            ".warnings",
            ".report.mpi",
            ".owner",
            ".objection",
            ".nvcc: null",
            ".cuda: null",
            ".fault",
            ".version: null",
        ];
        lines.retain(|it| !varies.iter().any(|part| it.contains(part)));
        text += &format!("# {line}\n{}\n\n", gpu_core::join(lines, "\n"));
    }
    insta::assert_snapshot!(text);
}

#[test]
fn a_lock_of_format_1_is_current_and_stays_as_it_is() {
    let project = Project::new();
    let before = project.use_lock_of_format_1().read("gpu.lock");
    for line in ["lock --locked", "lock"] {
        project.cargo("generate-lockfile --offline").ok();
        project.gpu(line).without_network().ok().says("Current");
    }
    assert_eq!(project.read("gpu.lock"), before);

    project.edit("Cargo.toml", "archs = 80", "archs = 86").gpu("lock").without_network().ok();
    assert_eq!(project.read("gpu.lock"), before.replace("[\"80\"]", "[\"86\"]"));
}

#[test]
#[ignore = "needs the first release, and the network"]
fn a_lock_and_a_bundle_that_the_first_release_writes_open_whole() {
    let (project, release) = (Project::planted(), tools::folder("GPU_TEST_RELEASE"));
    let (ours, theirs) = (repository().join("crates"), release.join("crates"));
    let [ours, theirs] = [&ours, &theirs].map(|folder| folder.to_str().unwrap());
    project.use_lock_of_format_1().edit("Cargo.toml", ours, theirs);
    project.edit("Cargo.toml", "archs = 80", "archs = 80\nlibraries.nvrtc = \"12\"");
    fs::remove_file(project.root.join("gpu.lock")).unwrap();
    project.run(release.join("bin/cargo-gpu")).line("build --bundle bundle.tgz").ok();
    let lock = project.read("gpu.lock");

    let smoke = |line| project.gpu(line).on_planted("86").env("PLANTED", "sound");
    smoke("smoke --bundle bundle.tgz").ok().says("ok, needs a GPU");
    // On a host, the release's own command writes the report that today's must read.
    project.edit("Cargo.toml", "archs = 80", "archs = 80\nhosts.here.command = \"env\"");
    smoke("smoke --bundle bundle.tgz --remote here").ok().says("ok, needs a GPU");
    project.gpu("detect --check --bundle bundle.tgz").on_gpus("86").ok().says("NVRTC 12.9");

    project.edit("Cargo.toml", theirs, ours).cargo("generate-lockfile --offline").ok();
    smoke("smoke --locked").ok().says("ok, needs a GPU");
    assert_eq!(project.read("gpu.lock"), lock);

    project.write("src/planted.cu", "#include <curand_kernel.h>");
    project.gpu("build").fails(4, "run `cargo gpu lock --update`");
    project.gpu("lock --update").ok();
    assert!(project.read("gpu.lock").contains("libcurand-dev"));
}
