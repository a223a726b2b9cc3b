//! What a release promised: the shape of each JSON document, and the files that users have stored.

use std::collections::BTreeSet;

use gpu_core::{lock::Lock, vars};
use serde_json::Value;

use crate::{
    sanitize::{log, scripted_toolkit},
    support::{COMMAND, Project, Run, fakes::Fake, repository, tools},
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
        ("lock", 0),
        ("lock --from-host", 0),
        ("sync", 0),
        ("detect", 0),
        ("matrix", 0),
        ("inspect kernels.fatbin --for 75", 1),
        ("init", 0),
        ("cache", 0),
    ] {
        if line.starts_with("inspect") {
            project
                .run(tools::program("nvcc"))
                .line("-fatbin -arch=sm_80 src/planted.cu -o kernels.fatbin")
                .ok();
        }
        let run = project.gpu(line).arg("--json").on_planted("86").env("LD_LIBRARY_PATH", &path);
        let run = run.env(vars::TOOLKIT, &toolkit).env(vars::HOME, project.beside("store"));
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
fn a_lock_and_a_bundle_of_format_1_open() {
    let folder = repository().join("tests/fixtures/format-1");
    let text = std::fs::read_to_string(folder.join("gpu.lock")).unwrap();
    assert_eq!(Lock::parse(&text, "gpu.lock").unwrap().to_string(), text);

    let run = |line| Run::new(COMMAND).line(line).arg("--bundle").arg(&folder).on_gpus("86");
    let store = tempfile::tempdir().unwrap();
    let verdict = run("detect").env(vars::HOME, store.path()).report()["verdict"].take();
    assert_eq!(verdict["gpus"][0]["runs"], "jit");
    run("smoke --load-only").env(vars::HOME, store.path()).fails(3, "NVRTC");
}
