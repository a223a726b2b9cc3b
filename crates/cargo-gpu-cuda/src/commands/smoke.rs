//! `cargo gpu smoke`.

use anyhow::Result;
use gpu_runner::Suite;

use crate::{
    flags::TargetFlags,
    suites::{self, flags::SuiteFlags},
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
    #[command(flatten)]
    run: SuiteFlags,
}

pub(crate) fn run(args: &SmokeArgs, ui: &Ui) -> Result<()> {
    let suite = Suite::Smoke { load_only: args.load_only, mpi: args.mpi };
    suites::run(args.run.request(suite, None), &args.run, &TargetFlags::default(), None, ui)
}
