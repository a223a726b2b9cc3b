//! `cargo gpu smoke`.

use std::num::NonZeroUsize;

use anyhow::Result;
use gpu_runner::{command_line::CommandLine, smoke::SmokeSuite};

use crate::{
    suites::{SuiteCall, SuiteFlags},
    ui::Ui,
};

/// Load every module on every GPU, run the smoke cases, and compare their values
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu smoke --expect 90 --remote ci@h100 --junit smoke.xml"
)]
pub(crate) struct SmokeArgs {
    /// Only load the modules and resolve their kernels
    #[arg(long)]
    load_only: bool,
    /// Also exchange a kernel's output between two MPI ranks
    #[arg(long)]
    mpi: bool,
    /// How many cases run at once [default: as many as memory and cores allow, up to 8]
    #[arg(long, value_name = "N")]
    test_jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    run: SuiteFlags,
}

pub(crate) fn run(args: &SmokeArgs, ui: &Ui) -> Result<()> {
    let mut cargo_arguments = CommandLine::default();
    let mut cargo_subcommand = "build";
    if !args.load_only {
        // `--test smoke` would leave out every kernel crate that has no such test.
        cargo_subcommand = "test";
        cargo_arguments.words(["--no-run", "--tests"]);
    }
    let suite = SmokeSuite { load_only: args.load_only, mpi: args.mpi, test_jobs: args.test_jobs };
    SuiteCall { suite, cargo_subcommand, cargo_arguments, flags: &args.run, ui }.run()
}
