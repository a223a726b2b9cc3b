//! This repository's chores. There is no product logic here.

mod bench;
mod tools;

use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Install what the tests need, and run them all
    Test {
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Check formatting, clippy, rustdoc, the scripts, and the libraries on other systems
    Lint,
    /// Build and test candle-core, and a kernel of flash attention, which takes minutes
    Candle,
    /// Build candle-kernels with its own builder, and a PyTorch extension, which takes minutes
    Public,
    /// Time this tool beside its peers, which takes over an hour
    Bench(bench::BenchArgs),
    /// Make target/hardware.tar, whose run.sh tests this tool on a machine with a GPU
    Hardware {
        /// For `cargo gpu build`, such as `--arch 86`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

/// Tests with this in their name take minutes, and have a chore of their own.
const SLOW: &str = "::slow_";

const WINDOWS: &str = "x86_64-pc-windows-msvc";
const MACOS: &str = "x86_64-apple-darwin";

/// conda-forge has no macOS standard library for Rust 1.88.
const RUST_FOR_MACOS: &str = "1.94";

fn main() -> Result<()> {
    let chore = Chore::parse();
    // `cargo run` describes this package in variables that some build scripts track.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(cargo_gpu_cuda::is_set_by_cargo_run) {
            // SAFETY: no other thread has started yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    let sh = Shell::new()?;
    sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match chore {
        Chore::Test { filter } => test(&sh, filter.as_slice()),
        Chore::Bench(args) => bench::run(&sh, &args),
        Chore::Lint => lint(&sh),
        Chore::Hardware { arguments } => hardware(&sh, &arguments),
        Chore::Public => {
            tools::toolkits(&sh)?;
            sh.set_var("GPU_TEST_TOOLS", tools::programs()?);
            sh.set_var("GPU_TEST_PYTORCH", tools::pytorch(&sh)?);
            Ok(cmd!(sh, "cargo test --workspace --test e2e slow_public_ -- --ignored --nocapture")
                .run()?)
        }
        Chore::Candle => {
            tools::toolkits(&sh)?;
            Ok(cmd!(sh, "cargo test --workspace --test e2e candle:: -- --ignored --nocapture")
                .run()?)
        }
    }
}

fn test(sh: &Shell, filter: &[String]) -> Result<()> {
    tools::sanitizer_help(sh, &tools::toolkits(sh)?)?;
    tools::others(sh)?;
    cmd!(sh, "cargo test --locked --workspace -- {filter...}").run()?;
    // A test that needs a tool is marked as ignored. Smoke cases need a GPU, and stay so.
    let ignored = cmd!(
        sh,
        "cargo test --locked --workspace --exclude kernels --exclude planted --tests --no-fail-fast"
    );
    // Logs from real GPUs are not ours to ship, so that test runs only where a folder of them is named.
    let without_logs = sh.var_os("SANITIZER_LOGS").is_none().then_some("--skip=real_logs_");
    let without_slurm = sh.var_os("GPU_TEST_SLURM").is_none().then_some("--skip=real_srun");
    let ignored = ignored.args(["--", "--ignored", "--skip", SLOW]).args(without_slurm);
    Ok(ignored.args(without_logs).args(filter).run()?)
}

fn hardware(sh: &Shell, arguments: &[String]) -> Result<()> {
    let folder = sh.create_dir("target/hardware")?;
    for package in ["kernels", "planted"] {
        let bundle = folder.join(format!("{package}.tar.gz"));
        cmd!(sh, "cargo gpu build -p {package} --with-sanitizer --bundle {bundle} {arguments...}")
            .run()?;
    }
    let command = std::env::current_exe()?.with_file_name("cargo-gpu");
    extension_bundle(
        sh,
        &command,
        &folder.join("extension.tar.gz"),
        &[&["--with-sanitizer".into()], arguments].concat(),
    )?;
    sh.copy_file("tests/planted/run.sh", folder)?;
    let files = ["run.sh", "kernels.tar.gz", "planted.tar.gz", "extension.tar.gz"];
    let files = files.map(|name| format!("hardware/{name}"));
    Ok(cmd!(sh, "tar -cf target/hardware.tar -C target {files...}").run()?)
}

/// Builds the Python package of the tests, in a copy that has the repository's lock.
fn extension_bundle(sh: &Shell, command: &Path, bundle: &Path, arguments: &[String]) -> Result<()> {
    let copy = sh.create_temp_dir()?;
    let copy = copy.path();
    cmd!(sh, "cp -R tests/extension/. gpu.lock {copy}").quiet().run()?;
    let (_here, _path) = (sh.push_dir(copy), tools::with_programs(sh)?);
    Ok(cmd!(sh, "{command} build --bundle {bundle} {arguments...}").ignore_stdout().run()?)
}

fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let outside = cmd!(sh, "git ls-files tests/fixtures/*.rs fuzz/*.rs").read()?;
    cmd!(sh, "rustfmt --check --edition 2024").args(outside.lines()).run()?;
    // With the toolkit there, clippy also sees the code behind `cfg(gpu_group)`.
    tools::toolkits(sh)?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    // The fuzzers then share the workspace's versions, and what clippy has made of them.
    sh.copy_file("Cargo.lock", "fuzz")?;
    cmd!(sh, "cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings")
        .run()?;
    cmd!(sh, "cargo doc --locked --workspace --no-deps --keep-going --document-private-items")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    check_libraries(sh)?;
    let ruff = tools::programs()?.join("bin/ruff");
    let plugin = "crates/gpu-runner/src/pytest/conftest.py";
    cmd!(sh, "{ruff} check --no-cache --line-length 100 tests {plugin}").run()?;
    cmd!(
        sh,
        "{ruff} format --no-cache --line-length 100 --check tests/e2e tests/extension {plugin}"
    )
    .run()?;
    let mypy = ruff.with_file_name("mypy");
    cmd!(sh, "{mypy} --strict --cache-dir target/mypy {plugin}").run()?;
    let shellcheck = tools::programs()?.join("bin/shellcheck");
    let scripts = cmd!(sh, "git ls-files .ci/run *.sh").read()?;
    Ok(cmd!(sh, "{shellcheck}").args(scripts.lines()).run()?)
}

/// Type-checks what users compile: with the oldest Rust that it declares, and for each system.
fn check_libraries(sh: &Shell) -> Result<()> {
    let metadata = tools::metadata(sh)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let oldest = packages
        .find(|package| package["name"] == "gpu-build")
        .and_then(|package| package["rust_version"].as_str())
        .context("gpu-build declares no rust-version")?;
    let folder = tools::target_folder(sh)?.join("libraries");
    let check = |rust: &Path, target: Option<&str>| {
        let cargo = rust.join("bin/cargo");
        cmd!(sh, "{cargo} check --locked -p gpu-build -p gpu-smoke --target-dir {folder}")
            .args(target.map(|target| format!("--target={target}")))
            .env("RUSTC", rust.join("bin/rustc"))
            .env("CARGO_ENCODED_RUSTFLAGS", "-Dwarnings")
            .run()
    };
    let rust = tools::rust(oldest, WINDOWS)?;
    check(&rust, None)?;
    check(&rust, Some(WINDOWS))?;
    Ok(check(&tools::rust(RUST_FOR_MACOS, MACOS)?, Some(MACOS))?)
}
