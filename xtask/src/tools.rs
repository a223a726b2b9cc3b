//! Installs the real programs that the tests run, and names them in `GPU_TEST_*` variables.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_gpu_cuda::install_tools;
use xshell::{Shell, cmd};

/// The locked toolkits, the default first.
pub(crate) fn toolkits(sh: &Shell) -> Result<Vec<PathBuf>> {
    let document: serde_json::Value =
        cmd!(sh, "cargo gpu sync --locked --store-only --json").read()?.parse()?;
    let toolkits = document["report"]["toolkits"].as_array().context("sync named no toolkit")?;
    let folders: Vec<PathBuf> =
        toolkits.iter().filter_map(|it| Some(it["path"].as_str()?.into())).collect();
    sh.set_var("GPU_TEST_TOOLKITS", std::env::join_paths(&folders)?);
    Ok(folders)
}

pub(crate) fn programs() -> Result<PathBuf> {
    install_tools("test-programs", &["actionlint", "shellcheck", "openssh", "python 3.12.*", "pip"])
}

pub(crate) fn others(sh: &Shell) -> Result<()> {
    let programs = programs()?;
    let nvidia = ["cuda-version 12.9.*", "cuda-compat", "cuda-driver-dev", "libnvjpeg"];
    let nvidia = install_tools("test-libraries", &nvidia)?;
    sh.set_var("GPU_TEST_PYTHON", programs.join("bin/python3"));
    sh.set_var("GPU_TEST_TOOLS", programs);
    sh.set_var("GPU_TEST_LIBRARY", nvidia.join("lib/libnvjpeg.so.12"));
    sh.set_var("GPU_TEST_NVIDIA", nvidia);
    sh.set_var("GPU_TEST_CLANG", install_tools("test-clang", &["clang-tools 22.*", "clang-22"])?);
    // Each brings its own `mpirun`, so they cannot share a prefix.
    sh.set_var("GPU_TEST_OPENMPI", install_tools("test-openmpi", &["openmpi 5.*"])?);
    sh.set_var("GPU_TEST_MPICH", install_tools("test-mpich", &["mpich"])?);
    Ok(())
}
