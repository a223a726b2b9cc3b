//! A user's first build of a crate that ships its kernels, beside one that compiles them.

use anyhow::{Result, ensure};
use xshell::cmd;

use super::{overheads::compare, setup::Benchmark, workload::FATBIN};

const COMPILED: (&str, &str) = ("CARGO_GPU_PREBUILT", "off");
const PREBUILT: (&str, &str) = ("CARGO_GPU_PREBUILT", "on");
/// What cargo and rustc take for the crate in any case.
const NO_KERNELS: (&str, &str) = ("CARGO_GPU_KERNELS", "off");

pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let sh = bench.sh;
    for output in ["ptx", "fatbin"] {
        let sources = Vec::from_iter(FATBIN.sources());
        let config = format!("sources = {sources:?}\noutput = '{output}'\nprebuilt = 'prebuilt'");
        let root = bench.candle_crate("prebuilt", &config)?;
        bench.timer.measure(bench.in_crate(&bench.command, &root).arg("build"))?;
        let folder = root.join("prebuilt");
        let size = cmd!(sh, "du -sh --apparent-size {folder}").read()?;
        // This marks it as packaged, and so as someone else's.
        sh.copy_file(root.join("Cargo.toml"), root.join("Cargo.toml.orig"))?;

        let build = |(variable, value): (&str, &str)| {
            sh.remove_path(root.join(".cache"))?;
            bench.compile_script(&root)?;
            bench.touch_manifest(&root)?;
            let cargo =
                bench.in_crate("cargo".as_ref(), &root).arg("build").env("CARGO_GPU_ARCH", "80");
            Ok(cargo.env(variable, value))
        };
        let said = bench.timer.measure(build(PREBUILT)?)?.stderr;
        ensure!(!root.join(".cache").exists(), "a compiler ran:\n{said}");
        let title =
            format!("{output}, {} in the folder", size.split('\t').next().unwrap_or_default());
        let rows = [("Compiled", COMPILED), ("Prebuilt", PREBUILT), ("No kernels", NO_KERNELS)];
        compare(bench, &title, bench.runs, rows, build)?;
    }
    Ok(())
}
