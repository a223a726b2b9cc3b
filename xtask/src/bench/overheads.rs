//! The costs around a build: the command's own, and `inspect`'s.

use std::{cell::Cell, path::Path};

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::{
    measure::Series,
    setup::Benchmark,
    workload::{BuildTool, FLAGS, UNPORTED},
};

/// Times under a second need this many times more runs to settle.
pub(super) const QUICK_RUNS_PER_RUN: u8 = 5;

/// Runs the command of each named row in turn, and prints their table.
pub(super) fn compare<'a, T: Copy, const ROWS: usize>(
    bench: &Benchmark<'_>,
    title: &str,
    runs: u8,
    rows: [(&str, T); ROWS],
    command: impl Fn(T) -> Result<Cmd<'a>>,
) -> Result<()> {
    let mut results = rows.map(|_| Series::default());
    for _ in 0..runs {
        for ((_, subject), series) in rows.iter().zip(&mut results) {
            series.0.push(bench.timer.measure(command(*subject)?)?);
        }
    }
    println!("\n| {title} | {}\n|---|--:|--:|--:|--:|", Series::HEADINGS);
    for ((name, _), series) in rows.iter().zip(results) {
        println!("| {name} | {series}");
    }
    Ok(())
}

pub(super) fn scale(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, root) = (bench.sh, bench.empty_folder("scale")?);
    let manifest = BuildTool::Ours.manifest(&bench.repository, "");
    bench.write_crate(&root, &manifest, "fn main() { gpu_build::build() }")?;
    let _here = sh.push_dir(&root);
    let build = |program: &Path| {
        Ok(cmd!(sh, "{program} build")
            .env("CARGO_GPU_ARCH", "80")
            .env("CARGO_TARGET_DIR", bench.folder.join("target"))
            .env("CARGO_GPU_CACHE", root.join(".cache")))
    };
    for sources in [50, 500] {
        for index in 0..sources {
            let kernel = format!("__global__ void k(int* out) {{ *out = {index}; }}");
            sh.write_file(format!("src/k{index}.cu"), kernel)?;
        }
        bench.timer.measure(build(&bench.command)?)?;
        let title = format!("Nothing changed, {sources} sources");
        let rows = [("cargo gpu build", &*bench.command), ("cargo build", Path::new("cargo"))];
        compare(bench, &title, bench.runs.saturating_mul(QUICK_RUNS_PER_RUN), rows, build)?;
    }
    Ok(())
}

pub(super) fn cache_hit(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, root, candle) = (bench.sh, bench.empty_folder("hit")?, bench.candle()?);
    cmd!(sh, "cp -R {candle} {root}").quiet().run()?;
    bench.write_project(&root, "")?;
    let printenv = ["exec", "--", "printenv", "CUDACXX"];
    let wrapper = bench.in_crate(&bench.command, &root).args(printenv).read()?;
    let (nvcc, edits) = (bench.toolkit.join("bin/nvcc"), Cell::new(0));
    let call = |(program, mode, adds_comment): (&Path, &str, bool)| {
        if adds_comment {
            let (header, number) = (root.join(UNPORTED.header), edits.replace(edits.get() + 1));
            sh.write_file(&header, format!("// {number}\n{}", sh.read_file(&header)?))?;
        }
        let line = [mode, "-arch=sm_80", "src/moe/moe_gguf.cu", "-o", "output"];
        Ok(bench.in_crate(program, &root).args(FLAGS).args(line))
    };
    let rows = [
        ("nvcc -M, which only preprocesses", (nvcc.as_path(), "-M", false)),
        ("The wrapper, after a new comment", (wrapper.as_ref(), "-c", true)),
        ("The wrapper, with no change", (wrapper.as_ref(), "-c", false)),
    ];
    call(rows[2].1)?.run()?;
    compare(bench, "A cache hit", bench.runs.saturating_mul(QUICK_RUNS_PER_RUN), rows, call)
}

pub(super) fn inspect(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, packages) = (bench.sh, ["cuda-version 12.9.*", "libcurand"]);
    let prefix = cargo_gpu_cuda::install_tools("bench-library", &packages, &[])?;
    let library = prefix.join("lib/libcurand.so.10");
    // An optimised build of the reader alone takes far less time than one of the command.
    cmd!(sh, "cargo build -q --release -p gpu-inspect --example tables").quiet().run()?;
    let reader = bench.repository.join("target/release/examples/tables");
    let rows = [("inspect", &reader), ("cuobjdump", &bench.toolkit.join("bin/cuobjdump"))];
    let title = format!("cuRAND, {} MB", library.metadata()?.len() / 1_000_000);
    let runs = bench.runs.saturating_mul(QUICK_RUNS_PER_RUN);
    compare(bench, &title, runs, rows, |program| Ok(cmd!(sh, "{program} {library}")))
}
