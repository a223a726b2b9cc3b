//! `cargo xtask bench`: this tool beside its peers, on the same files, flags, toolkit and cores.
//!
//! It prints Markdown tables. It needs a machine that is doing nothing else.

mod contender;
mod measure;
mod overheads;
mod rebuilds;
mod setup;
mod workload;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use self::{measure::Timer, setup::Bench};
use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// How many runs each median is of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Ptx,
    Fatbin,
    TwoArchs,
    Static,
    /// Nothing changed, with 50 and with 500 sources
    Scale,
    /// Compiling gpu-build itself
    Dependencies,
    Inspect,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let toolkit = tools::toolkits(sh)?.swap_remove(0);
    let peers = cargo_gpu_cuda::install_tools(
        "bench-peers",
        &["cmake", "ninja", "sccache", "ccache", "time"],
    )?;
    let path = sh.var_os("PATH").unwrap_or_default();
    let path = [toolkit.join("bin")].into_iter().chain(std::env::split_paths(&path));
    sh.set_var("PATH", std::env::join_paths([peers.join("bin")].into_iter().chain(path))?);
    sh.set_var("CUDA_VISIBLE_DEVICES", "");

    let repository = sh.current_dir().canonicalize()?;
    let bench = Bench {
        sh,
        runs: args.runs,
        cores: std::thread::available_parallelism()?.get(),
        folder: sh.create_dir(repository.join("target/bench"))?,
        command: std::env::current_exe()?.with_file_name("cargo-gpu"),
        repository,
        toolkit,
        timer: Timer(peers.join("bin/time")),
    };
    for program in ["nvcc", "cmake", "ninja", "sccache", "ccache", "rustc"] {
        let banner = cmd!(sh, "{program} --version").read()?;
        println!("{program}: {}", banner.lines().find(|it| it.contains('.')).unwrap_or_default());
    }
    println!("cores: {}", bench.cores);

    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Ptx => rebuilds::run(&bench, &workload::PTX),
            Part::Fatbin => rebuilds::run(&bench, &workload::FATBIN),
            Part::TwoArchs => rebuilds::run(&bench, &workload::TWO_ARCHS),
            Part::Static => rebuilds::run(&bench, &workload::STATIC),
            Part::Scale => overheads::scale(&bench),
            Part::Dependencies => overheads::dependencies(&bench),
            Part::Inspect => overheads::inspect(&bench),
        }?;
    }
    Ok(())
}
