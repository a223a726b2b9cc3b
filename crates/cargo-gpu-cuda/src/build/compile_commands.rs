//! `compile_commands.json`, with which clangd reads the kernels as nvcc does.

use std::path::PathBuf;

use anyhow::Result;
use gpu_core::Error;
use gpu_host::{environment::Environment, files};
use serde_json::json;

use super::receipts::KernelCrate;
use crate::workspace::Workspace;

/// clang's own CUDA header includes this one of cuRAND's, which an old lock does not have.
const STAND_IN: &str = "curand_mtgp32_kernel.h";
const STAND_IN_FOLDER: &str = "gpu-clang";

pub(crate) fn write(
    workspace: &Workspace,
    environment: &Environment,
    crates: &[KernelCrate],
) -> Result<PathBuf> {
    let path = workspace.metadata.workspace_root.join("compile_commands.json").into_std_path_buf();
    if std::fs::read_to_string(&path).is_ok_and(|old| !old.contains(STAND_IN_FOLDER)) {
        return Err(Error::input(format!("{} was written by another tool", path.display()))
            .hint("move it away, or delete it")
            .into());
    }
    let folder = workspace.metadata.target_directory.join(STAND_IN_FOLDER).into_std_path_buf();
    files::write_if_changed(&folder.join(STAND_IN), b"")?;
    let (folder, cuda) = (folder.display(), environment.root.display());
    let common = [
        "clang++".to_owned(),
        "-xcuda".to_owned(),
        "-Wno-unknown-cuda-version".to_owned(),
        format!("--cuda-path={cuda}"),
        format!("-idirafter{folder}"),
        // CUDA 13 keeps CUB and Thrust here.
        format!("-isystem{cuda}/include/cccl"),
    ];

    let mut entries = Vec::new();
    for KernelCrate { root, built, .. } in crates {
        for module in &built.modules {
            let mut options = common.to_vec();
            options.extend(
                module.held.first().map(|oldest| format!("--cuda-gpu-arch={}", oldest.image.arch)),
            );
            options.extend(module.clang_options.iter().cloned());
            for source in [&module.source].into_iter().chain(&module.linked_sources) {
                let file = root.join(source).display().to_string();
                let arguments = [&options[..], &["-c".to_owned(), file.clone()]].concat();
                entries.push(json!({ "directory": root.to_string_lossy(), "file": file, "arguments": arguments }));
            }
        }
    }
    files::write_if_changed(&path, &serde_json::to_vec_pretty(&entries)?)?;
    Ok(path)
}
