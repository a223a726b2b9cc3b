//! What it costs to generate launchers and declarations, and to check those that are written by hand.

use anyhow::{Result, ensure};

use super::{
    overheads::{QUICK_RUNS_PER_RUN, compare},
    setup::Benchmark,
    workload::{FATBIN, FLAGS, STATIC},
};

/// What gpu-nvcc adds to the compile of every object.
const DEBUG_INFO: &str = "-Xcompiler=-g,-gz=none,-fno-var-tracking,-fno-working-directory";

pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let sh = bench.sh;
    let (kernels, objects) = (Vec::from_iter(FATBIN.sources()), Vec::from_iter(STATIC.sources()));
    let config = format!(
        "sources = {kernels:?}\ngroups.linked = {{ sources = {objects:?}, output = 'static' }}"
    );
    let plain = bench.candle_crate("plain", &config)?;
    let generated =
        bench.candle_crate("generated", &format!("{config}\nlaunchers = 'src/launchers.rs'"))?;
    // Naming cudarc is enough to get the launchers. Compiling it would only add noise.
    let manifest = generated.join("Cargo.toml");
    sh.write_file(&manifest, sh.read_file(&manifest)? + "\n# cudarc\n")?;
    let rows = [("Without `launchers`", &plain), ("With `launchers`", &generated)];
    let build = |root: &std::path::PathBuf| {
        let command = bench.in_crate(&bench.command, root).args(["build", "--arch", "80"]);
        Ok(command.env("CARGO_TARGET_DIR", root.join("target")))
    };
    for (_, root) in rows {
        bench.timer.measure(build(root)?)?;
    }
    let text = sh.read_file(generated.join("src/launchers.rs"))?;
    ensure!(text.contains("AffineKernels") && text.contains("mod ffi"), "a part was not generated");
    compare(bench, "Nothing changed", bench.runs.saturating_mul(QUICK_RUNS_PER_RUN), rows, build)?;
    compare(bench, "Cold", bench.runs, rows, |root| {
        sh.remove_path(root.join(".cache"))?;
        bench.touch_manifest(root)?;
        build(root)
    })?;

    // Every static library is checked, so no build of ours can show this part by lacking it.
    let nvcc = bench.toolkit.join("bin/nvcc");
    let rows = [("nvcc", None), ("With debug information", Some(DEBUG_INFO))];
    compare(bench, "The static library's objects", bench.runs, rows, |option| {
        Ok(bench
            .in_crate(&nvcc, &plain)
            .args(FLAGS)
            .args(option)
            .args(["-c", "-arch=sm_80"])
            .args(&objects))
    })
}
