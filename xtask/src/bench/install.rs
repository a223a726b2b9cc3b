//! What it costs to install the command from source.

use anyhow::Result;
use xshell::cmd;

use super::setup::Benchmark;

/// One run takes minutes, so there is only one, whatever `--runs` says.
pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, root) = (bench.sh, bench.empty_folder("install")?);
    let package = bench.repository.join("crates/cargo-gpu-cuda");
    cmd!(sh, "cargo fetch -q --locked").quiet().run()?;
    let install = cmd!(
        sh,
        "cargo install --locked --path {package} --root {root} --target-dir {root}/target"
    )
    // The crates are counted from cargo's status lines, and a wrapper could be a cache.
    .env("CARGO_TERM_COLOR", "never")
    .env("CARGO_TERM_QUIET", "false")
    .env("RUSTC_WRAPPER", "");
    let sample = bench.timer.measure(install)?;
    let crates = sample.stderr.lines().filter(|line| line.starts_with("   Compiling ")).count();
    let megabytes = root.join("bin/cargo-gpu").metadata()?.len() / 1_000_000;
    sh.remove_path(&root)?;

    println!("\n| Installing the command | Wall, s | CPU, s | Peak, MiB | Crates | Program, MB |");
    println!("|---|--:|--:|--:|--:|--:|");
    println!(
        "| cargo install | {:.0} | {:.0} | {:.0} | {crates} | {megabytes} |",
        sample.wall, sample.own_cpu, sample.peak_mib
    );
    Ok(())
}
