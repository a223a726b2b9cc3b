//! Installs the real programs that the tests run, and names them in `GPU_TEST_*` variables.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_gpu_cuda::{install_tools, install_tools_in};
use xshell::{Shell, cmd};

/// The locked toolkits, the default first.
pub(crate) fn toolkits(sh: &Shell) -> Result<Vec<PathBuf>> {
    let document: serde_json::Value =
        cmd!(sh, "cargo gpu sync --locked --store-only --json").read()?.parse()?;
    let toolkits = document["report"]["toolkits"].as_array().context("sync named no toolkit")?;
    let folders: Vec<PathBuf> =
        toolkits.iter().filter_map(|toolkit| Some(toolkit["path"].as_str()?.into())).collect();
    sh.set_var("GPU_TEST_TOOLKITS", std::env::join_paths(&folders)?);
    Ok(folders)
}

pub(crate) fn programs() -> Result<PathBuf> {
    install_tools(
        "test-programs",
        &[
            "actionlint",
            "shellcheck",
            "ruff 0.14.*",
            "openssh",
            "python 3.12.*",
            "pip",
            "setuptools",
            "pytest",
            "pytest-xdist",
            "mypy",
            "cmake",
            "make",
            "ninja",
            "sccache",
            "ccache",
        ],
        &[],
    )
}

/// A virtual environment with what the PyTorch guide installs.
pub(crate) fn pytorch(sh: &Shell) -> Result<PathBuf> {
    let target = target_folder(sh)?;
    // conda's Python gives each extension a run path to itself, and `build` fails one into the store.
    let python = install_tools_in(&target.join("tools"), "python", &["python 3.12.*"], &[])?;
    let folder = target.join("pytorch").join(python.file_name().unwrap_or_default());
    cmd!(sh, "{python}/bin/python3 -m venv {folder}").run()?;
    cmd!(sh, "{folder}/bin/pip install --quiet torch==2.8.0 ninja pytest setuptools").run()?;
    Ok(folder)
}

/// Has them first on `PATH`, until the result is dropped.
pub(crate) fn with_programs(sh: &Shell) -> Result<xshell::PushEnv<'_>> {
    let path = sh.var_os("PATH").unwrap_or_default();
    let folders = [programs()?.join("bin")].into_iter().chain(std::env::split_paths(&path));
    Ok(sh.push_env("PATH", std::env::join_paths(folders)?))
}

/// Saves what each toolkit's sanitizer prints for `--help`.
pub(crate) fn sanitizer_help(sh: &Shell, toolkits: &[PathBuf]) -> Result<()> {
    let folder = sh.create_dir(target_folder(sh)?.join("sanitizer-help"))?;
    for (index, toolkit) in toolkits.iter().enumerate() {
        let help = cmd!(sh, "{toolkit}/bin/compute-sanitizer --help").read()?;
        sh.write_file(folder.join(format!("{index}.txt")), help)?;
    }
    sh.set_var("SANITIZER_HELP", folder);
    Ok(())
}

/// That release of Rust, with the standard library of `target` beside this machine's.
pub(crate) fn rust(release: &str, target: &str) -> Result<PathBuf> {
    let specs = [format!("rust {release}.*"), format!("rust-std-{target} {release}.*")];
    // It links with the machine's `cc`, so conda's gcc is not needed.
    let without = [
        "gcc_impl",
        "binutils",
        "sysroot",
        "kernel-headers",
        "libgcc-devel",
        "libstdcxx-devel",
        "libsanitizer",
    ];
    install_tools("rust", &specs.each_ref().map(String::as_str), &without)
}

pub(crate) fn metadata(sh: &Shell) -> Result<serde_json::Value> {
    Ok(cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?)
}

pub(crate) fn target_folder(sh: &Shell) -> Result<PathBuf> {
    Ok(metadata(sh)?["target_directory"].as_str().context("cargo names no target folder")?.into())
}

pub(crate) fn others(sh: &Shell) -> Result<()> {
    let programs = programs()?;
    let nvidia = ["cuda-version 12.9.*", "cuda-compat", "cuda-driver-dev", "libnvjpeg"];
    let nvidia = install_tools("test-libraries", &nvidia, &[])?;
    sh.set_var("GPU_TEST_PYTHON", programs.join("bin/python3"));
    sh.set_var("GPU_TEST_TOOLS", programs);
    sh.set_var("GPU_TEST_LIBRARY", nvidia.join("lib/libnvjpeg.so.12"));
    sh.set_var("GPU_TEST_NVIDIA", nvidia);
    sh.set_var(
        "GPU_TEST_CLANG",
        install_tools("test-clang", &["clang-tools 22.*", "clang-22"], &[])?,
    );
    // Each brings its own `mpirun`, so they cannot share a prefix.
    sh.set_var("GPU_TEST_OPENMPI", install_tools("test-openmpi", &["openmpi 5.*"], &[])?);
    sh.set_var("GPU_TEST_MPICH", install_tools("test-mpich", &["mpich"], &[])?);
    // Zig ships the headers of glibc 2.41, as Debian 13 has it. Its compiler is not needed.
    let zig = install_tools("test-glibc", &["zig 0.14.1"], &["lib"])?;
    sh.set_var("GPU_TEST_NEW_GLIBC", zig.join("lib/zig/libc/include"));
    // Stands for a toolkit that a machine has: it is not locked, and has a library of its own.
    let own = ["cuda-version 12.4.*", "cuda-nvcc-impl", "cuda-cuobjdump", "libnvjpeg-dev"];
    sh.set_var("GPU_TEST_OWN_TOOLKIT", install_tools("test-toolkit", &own, &[])?);
    if sh.read_file("/etc/os-release").is_ok_and(|text| text.contains("CODENAME=bookworm")) {
        sh.set_var("GPU_TEST_SLURM", slurm(sh)?);
    } else {
        eprintln!("note: the test with a real srun is left out, since it needs Debian 12");
    }
    Ok(())
}

/// Debian's Slurm, unpacked and not installed. conda-forge's cannot load its own plugins.
fn slurm(sh: &Shell) -> Result<PathBuf> {
    let folder = target_folder(sh)?.join("slurm");
    let root = folder.join("root");
    if !root.exists() {
        sh.remove_path(&folder)?;
        sh.create_dir(folder.join("lists/partial"))?;
        let _inside = sh.push_dir(&folder);
        let lists = format!("-oDir::State::Lists={}", folder.join("lists").display());
        let options = &[lists.as_str(), "-oDir::Cache=", "-qq"];
        cmd!(sh, "apt-get {options...} update").run()?;
        let slurm = ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins"];
        let libraries = ["libhwloc15", "liblua5.1-0", "libmunge2"];
        cmd!(sh, "apt-get {options...} download {slurm...} {libraries...}").run()?;
        for package in sh.read_dir(".")? {
            if package.extension().is_some_and(|extension| extension == "deb") {
                cmd!(sh, "dpkg --extract {package} partial").quiet().run()?;
            }
        }
        sh.remove_path("lists")?;
        std::fs::rename(folder.join("partial"), &root)?;
    }
    Ok(root)
}
