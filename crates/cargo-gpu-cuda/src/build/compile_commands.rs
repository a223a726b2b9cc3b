//! `compile_commands.json`, with which clangd reads the kernels as nvcc does.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, built::HostObject};
use gpu_host::{environment::Environment, files};
use serde_json::{Value, json};

use super::verified::CheckedPackage;

/// clang's own CUDA header includes this one of cuRAND's.
const CURAND_HEADER: &str = "curand_mtgp32_kernel.h";

/// Each entry starts with these, which tells our file from another tool's.
const FIRST_ARGUMENTS: [&str; 3] = ["clang++", "-xcuda", "-Wno-unknown-cuda-version"];

pub(crate) fn write(
    project_root: &Path,
    environment: &Environment,
    crates: &[CheckedPackage],
) -> Result<PathBuf> {
    let path = project_root.join("compile_commands.json");
    if std::fs::read(&path).is_ok_and(|old| !is_ours(&old)) {
        return Err(Error::input(format!("{} was written by another tool", path.display()))
            .hint("move it away, or delete it")
            .into());
    }
    // Debian's toolkit has its headers among the system's.
    let folders = [environment.include(), "/usr/include".into()];
    if !folders.iter().any(|folder| folder.join(CURAND_HEADER).exists()) {
        return Err(Error::machine(format!(
            "clangd needs {CURAND_HEADER}, which the toolkit lacks"
        ))
        .hint("run `cargo gpu lock --update`: a new lock has cuRAND's headers")
        .into());
    }
    let cuda = environment.root.display();
    let mut common = FIRST_ARGUMENTS.map(str::to_owned).to_vec();
    // CUDA 13 keeps CUB and Thrust in `cccl`.
    common.extend([format!("--cuda-path={cuda}"), format!("-isystem{cuda}/include/cccl")]);

    let mut entries = Vec::new();
    for CheckedPackage { root, built, .. } in crates {
        let mut add = |source: &String, options: &[String]| {
            let file = root.join(source).display().to_string();
            let arguments = [&common, options, &["-c".to_owned(), file.clone()]].concat();
            entries.push(json!({ "directory": root.to_string_lossy(), "file": file, "arguments": arguments }));
        };
        for module in &built.modules {
            let arch =
                module.held.first().map(|oldest| format!("--cuda-gpu-arch={}", oldest.image.arch));
            let options = Vec::from_iter(arch.into_iter().chain(module.clang_options.clone()));
            for source in [&module.source].into_iter().chain(&module.linked_sources) {
                add(source, &options);
            }
        }
        for HostObject { source, clang_options, .. } in &built.host_objects {
            add(source, &[clang_options.clone(), vec![format!("-isystem{cuda}/include")]].concat());
        }
    }
    files::write_if_changed(&path, &serde_json::to_vec_pretty(&entries)?)?;
    Ok(path)
}

fn is_ours(file: &[u8]) -> bool {
    let is_our_entry = |entry: &Value| {
        FIRST_ARGUMENTS.iter().enumerate().all(|(index, word)| entry["arguments"][index] == *word)
    };
    serde_json::from_slice::<Vec<Value>>(file).is_ok_and(|entries| entries.iter().all(is_our_entry))
}
