//! `cargo xtask bench`: this tool beside its peers, on the same files, flags, toolkit and cores.
//!
//! It prints Markdown tables. It needs a machine that is doing nothing else.

mod boundary;
mod contender;
mod import;
mod many_cores;
mod measure;
mod overheads;
mod prebuilt;
mod pytest;
mod rebuilds;
mod setup;
mod workload;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use self::{measure::Timer, setup::Benchmark};
use crate::tools;

#[derive(clap::Args)]
pub(crate) struct BenchArgs {
    /// The parts to run [default: all]
    parts: Vec<BenchPart>,
    /// How many runs to take each median from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Clone, Copy, ValueEnum)]
enum BenchPart {
    Ptx,
    Fatbin,
    TwoArchs,
    Static,
    /// A static library whose code for one arch does not depend on the others
    StaticPerArch,
    /// A CMake project that was not ported, through the nvcc wrapper
    Unported,
    /// The same, with sources whose code for one arch does not depend on the others
    UnportedPerArch,
    /// One call of the wrapper that hits the cache
    CacheHit,
    /// An edit, with and without --quick
    Quick,
    /// A first build after `cache --import`
    Import,
    /// A user's first build of a crate that ships its kernels
    Prebuilt,
    /// What launchers and a static library's declarations add
    Boundary,
    /// All of candle-kernels, replayed on 16 cores
    ManyCores,
    /// Nothing changed, with 50 and with 500 sources
    Scale,
    Inspect,
    /// What watching adds to 1,000 short tests
    Pytest,
}

pub(crate) fn run(sh: &Shell, args: &BenchArgs) -> Result<()> {
    let toolkit = tools::toolkits(sh)?.swap_remove(0);
    cmd!(sh, "cargo build --locked --release --package cargo-gpu-cuda").run()?;
    let packages = ["cmake", "ninja", "sccache", "ccache", "time"];
    let peers = cargo_gpu_cuda::install_tools("bench-peers", &packages, &[])?;
    let path = sh.var_os("PATH").unwrap_or_default();
    let first = [peers.join("bin"), toolkit.join("bin")].into_iter();
    sh.set_var("PATH", std::env::join_paths(first.chain(std::env::split_paths(&path)))?);
    sh.set_var("CUDA_VISIBLE_DEVICES", "");

    let repository = sh.current_dir().canonicalize()?;
    let bench = Benchmark {
        sh,
        runs: args.runs,
        cores: std::thread::available_parallelism()?.get(),
        folder: sh.create_dir(repository.join("target/bench"))?,
        command: tools::target_folder(sh)?.join("release/cargo-gpu"),
        repository,
        toolkit,
        timer: Timer(peers.join("bin/time")),
    };
    for program in ["nvcc", "cmake", "ninja", "sccache", "ccache", "rustc"] {
        let banner = cmd!(sh, "{program} --version").read()?;
        let version = banner.lines().find(|line| line.contains('.')).unwrap_or_default();
        println!("{program}: {version}");
    }
    println!("cores: {}", bench.cores);

    for part in if args.parts.is_empty() { BenchPart::value_variants() } else { &args.parts } {
        match part {
            BenchPart::Ptx => rebuilds::run(&bench, &workload::PTX),
            BenchPart::Fatbin => rebuilds::run(&bench, &workload::FATBIN),
            BenchPart::TwoArchs => rebuilds::run(&bench, &workload::TWO_ARCHS),
            BenchPart::Static => rebuilds::run(&bench, &workload::STATIC),
            BenchPart::StaticPerArch => rebuilds::run(&bench, &workload::STATIC_PER_ARCH),
            BenchPart::Unported => rebuilds::run(&bench, &workload::UNPORTED),
            BenchPart::UnportedPerArch => rebuilds::run(&bench, &workload::UNPORTED_PER_ARCH),
            BenchPart::CacheHit => overheads::cache_hit(&bench),
            BenchPart::Quick => rebuilds::run(&bench, &workload::QUICK),
            BenchPart::Import => import::run(&bench),
            BenchPart::Prebuilt => prebuilt::run(&bench),
            BenchPart::Boundary => boundary::run(&bench),
            BenchPart::ManyCores => many_cores::run(&bench),
            BenchPart::Scale => overheads::scale(&bench),
            BenchPart::Pytest => pytest::run(&bench),
            BenchPart::Inspect => overheads::inspect(&bench),
        }?;
    }
    Ok(())
}
