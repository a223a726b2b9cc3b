//! What a release promised: the shape of each JSON document, and the files that users have stored.

use std::{collections::BTreeSet, fs};

use gpu_core::{digest::Digest, vars};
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
fn a_lock_of_format_1_stays_as_it_is_until_it_changes() {
    let project = Project::new();
    let before = project.use_lock_of_format_1().read("gpu.lock");
    for line in ["lock --locked", "lock"] {
        project.cargo("generate-lockfile --offline").ok();
        project.gpu(line).without_network().ok().says("Current");
    }
    assert_eq!(project.read("gpu.lock"), before);

    project.edit("Cargo.toml", "archs = 80", "archs = 86").gpu("lock").without_network().ok();
    assert_eq!(
        project.read("gpu.lock"),
        before.replace("[\"80\"]", "[\"86\"]").replace("version = 1\n", "version = 2\n")
    );
}

#[test]
#[ignore = "needs a toolkit"]
fn a_bundle_of_format_1_runs_here_and_on_a_remote_without_its_own_command() {
    let project = Project::planted();
    project.gpu("build --bundle bundle.tgz").ok();
    project.run("sh").args(["-c", "mkdir old && tar -xf bundle.tgz -C old"]).ok();
    let mut manifest: Value = project.read("old/bundle.json").parse().unwrap();
    let stored = repository().join("crates/gpu-bundle/tests/manifests/7b819fc.json");
    let stored: Value = fs::read_to_string(stored).unwrap().parse().unwrap();
    let keep_keys = |object: &mut Value, stored: &Value| {
        object.as_object_mut().unwrap().retain(|key, _| stored.get(key).is_some());
    };
    keep_keys(&mut manifest, &stored);
    for program in manifest["programs"].as_array_mut().unwrap() {
        keep_keys(program, &stored["programs"][0]);
    }
    manifest["format"] = 1.into();
    manifest["files"]["cargo-gpu"] = Digest::new("no program").to_string().into();
    project.write("old/cargo-gpu", "no program").write("old/bundle.json", manifest.to_string());
    let seal = format!("{}  bundle.json\n", Digest::new(manifest.to_string()));
    project.write("old/bundle.sha256", seal).policy("hosts.here.command = \"env\"");

    let run = |line| project.gpu(line).on_planted("86").env("PLANTED", "sound");
    run("smoke --bundle old").ok().says("ok, needs a GPU");
    run("smoke --bundle old --remote here").ok().says("ok, needs a GPU");
    run("test --bundle old").ok().says("1 passed with a launch, 0 passed without");
}
