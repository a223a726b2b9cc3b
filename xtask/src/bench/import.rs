//! A first build on another machine, after `cache --import`.

use anyhow::{Result, ensure};
use gpu_host::{lockfile::LockFile, store::Store};
use xshell::cmd;

use super::{measure::Series, setup::Benchmark, workload::FATBIN};

pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, store) = (bench.sh, copy_of_store(bench)?);
    let config = format!("sources = {:?}", Vec::from_iter(FATBIN.sources()));
    let mut results =
        ["Cold", "`cache --import`", "The build after it"].map(|name| (name, Series::default()));
    let pack = bench.folder.join("kernels.pack");
    for _ in 0..bench.runs {
        let first = bench.candle_crate("exporter", &config)?;
        let here = || bench.in_crate(&bench.command, &first);
        let cold = bench.timer.measure(here().args(["build", "--arch", "80"]))?;
        bench.timer.measure(here().args(["cache", "--arch", "80", "--export"]).arg(&pack))?;

        let second = bench.candle_crate("importer", &config)?;
        let elsewhere =
            || bench.in_crate(&bench.command, &second).env("CARGO_GPU_HOME", store.root());
        // The first look at a toolkit belongs to installing it.
        bench.timer.measure(elsewhere().args(["exec", "--", "true"]))?;
        let import = bench.timer.measure(elsewhere().args(["cache", "--import"]).arg(&pack))?;
        let build = bench.timer.measure(elsewhere().args(["build", "--arch", "80"]))?;
        ensure!(!build.stderr.contains(".cu to "), "a compiler ran:\n{}", build.stderr);
        for ((_, series), sample) in results.iter_mut().zip([cold, import, build]) {
            series.0.push(sample);
        }
    }
    let size = pack.metadata()?.len() as f64 / f64::from(1 << 20);
    println!("\n| A pack of {size:.1} MiB | {}\n|---|--:|--:|--:|--:|", Series::HEADINGS);
    for (name, series) in results {
        println!("| {name} | {series}");
    }
    Ok(sh.remove_path(store.root())?)
}

/// Its files are new ones, so nothing is known of them from an earlier build.
fn copy_of_store(bench: &Benchmark<'_>) -> Result<Store> {
    let (own, copy) = (Store::locate()?, Store::at(bench.empty_folder("store")?));
    let lock = LockFile::read(&bench.repository.join("gpu.lock"))?;
    for locked in lock.iter().flat_map(|file| file.lock.toolkits.first()) {
        let compilers = own.host_compiler(locked).zip(copy.host_compiler(locked));
        for (from, to) in [(own.toolkit(locked), copy.toolkit(locked))].into_iter().chain(compilers)
        {
            let (from, to) = (from.0, bench.sh.create_dir(to.0)?);
            cmd!(bench.sh, "cp -a {from}/. {to}").quiet().run()?;
        }
    }
    Ok(copy)
}
