//! The costs around a build: the command's own, that of its dependencies, and `inspect`'s.

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::{measure::Series, setup::Bench, workload::Tool};

/// Times under a second need more runs than the others to settle.
const QUICK_RUNS_PER_RUN: u8 = 5;

/// Runs the commands in turn, and prints their table.
fn compare<'a>(
    bench: &Bench<'_>,
    title: &str,
    runs: u8,
    names: &[String],
    command: impl Fn(usize) -> Result<Cmd<'a>>,
) -> Result<()> {
    let mut results: Vec<_> = names.iter().map(|_| Series::default()).collect();
    for _ in 0..runs {
        for (index, series) in results.iter_mut().enumerate() {
            series.0.push(bench.timer.measure(command(index)?)?.0);
        }
    }
    println!("\n| {title} | {}\n|---|--:|--:|--:|--:|", Series::HEADINGS);
    names.iter().zip(results).for_each(|(name, series)| println!("| {name} | {series}"));
    Ok(())
}

pub(super) fn scale(bench: &Bench<'_>) -> Result<()> {
    let (sh, root) = (bench.sh, bench.fresh("scale")?);
    sh.write_file(root.join("Cargo.toml"), Tool::Ours.manifest(&bench.repository, ""))?;
    sh.write_file(root.join("build.rs"), "fn main() { gpu_build::build() }")?;
    sh.write_file(root.join("src/lib.rs"), "include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));")?;
    sh.copy_file(bench.repository.join("gpu.lock"), &root)?;
    let _here = sh.push_dir(&root);
    let build = |index: usize| {
        let command = sh
            .cmd([&bench.command, &"cargo".into()][index])
            .arg("build")
            .env("CARGO_GPU_ARCH", "80");
        anyhow::Ok(
            command
                .env("CARGO_TARGET_DIR", bench.folder.join("target"))
                .env("CARGO_GPU_CACHE", root.join(".cache")),
        )
    };
    for (first, sources) in [(0, 50), (50, 500)] {
        for index in first..sources {
            sh.write_file(
                root.join(format!("src/k{index}.cu")),
                format!("__global__ void k(int* out) {{ *out = {index}; }}"),
            )?;
        }
        bench.timer.measure(build(0)?)?;
        let names = ["cargo gpu build", "cargo build"].map(String::from);
        compare(
            bench,
            &format!("Nothing changed, {sources} sources"),
            bench.runs.saturating_mul(QUICK_RUNS_PER_RUN),
            &names,
            build,
        )?;
    }
    Ok(())
}

pub(super) fn dependencies(bench: &Bench<'_>) -> Result<()> {
    let tools = [Tool::Ours, Tool::Cudaforge];
    compare(
        bench,
        "Compiling the build dependency",
        bench.runs,
        &["gpu-build", "cudaforge"].map(String::from),
        |index| {
            let (sh, root) = (bench.sh, bench.fresh("dependencies")?);
            let manifest = root.join("Cargo.toml");
            sh.write_file(
                &manifest,
                tools[index].manifest(&bench.repository, "") + "[profile.dev]\nincremental = false",
            )?;
            sh.write_file(root.join("build.rs"), "fn main() {}")?;
            sh.write_file(root.join("src/lib.rs"), "")?;
            cmd!(sh, "cargo fetch -q --manifest-path {manifest}").quiet().run()?;
            Ok(cmd!(sh, "cargo build --manifest-path {manifest} --target-dir {root}/target"))
        },
    )
}

pub(super) fn inspect(bench: &Bench<'_>) -> Result<()> {
    let sh = bench.sh;
    let prefix =
        cargo_gpu_cuda::install_tools("bench-library", &["cuda-version 12.9.*", "libcurand"])?;
    let library = prefix.join("lib/libcurand.so.10");
    // The reader alone builds with optimisation in a fraction of the command's time.
    cmd!(sh, "cargo build -q --release -p gpu-inspect --example tables").quiet().run()?;
    let programs = [
        bench.repository.join("target/release/examples/tables"),
        bench.toolkit.join("bin/cuobjdump"),
    ];
    let title = format!("cuRAND, {} MB", library.metadata()?.len() / 1_000_000);
    let names = ["inspect", "cuobjdump"].map(String::from);
    compare(bench, &title, bench.runs.saturating_mul(QUICK_RUNS_PER_RUN), &names, |index| {
        Ok(sh.cmd(&programs[index]).arg(&library))
    })
}
