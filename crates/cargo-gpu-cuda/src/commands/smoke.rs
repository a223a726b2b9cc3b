//! `cargo gpu smoke`.

use std::ffi::OsString;

use anyhow::Result;

use crate::{
    cli::Arguments,
    run::{self, Item, Job, RunFlags, Stage},
    smoke::{self, Options, Report},
    ui::Ui,
};

/// Load every module on every GPU, run the smoke cases, and compare their values
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu smoke --expect 90 --remote ci@h100 --junit smoke.xml"
)]
pub(crate) struct Args {
    /// Only load the modules and resolve their kernels
    #[arg(long)]
    load_only: bool,
    /// Also exchange a kernel's output between two MPI ranks
    #[arg(long)]
    mpi: bool,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    run::main(args, &args.run, ui)
}

impl Job for Args {
    type Report = Report;

    const NAME: &str = "smoke";
    const TIMEOUT_SECONDS: u32 = 120;
    const SANITIZES: bool = false;

    fn cargo_line(&self) -> (&'static str, Vec<OsString>) {
        match self.load_only {
            true => ("build", Vec::new()),
            // `--test smoke` would leave out every kernel crate that has no such test.
            false => ("test", vec!["--no-run".into(), "--tests".into()]),
        }
    }

    fn remote_arguments(&self) -> Vec<OsString> {
        let mut arguments = Arguments::default();
        arguments.switch("--load-only", self.load_only);
        arguments.switch("--mpi", self.mpi);
        arguments.0
    }

    fn run(&self, stage: &Stage<'_>, report: &mut Report) -> Result<()> {
        smoke::run(stage, &Options { load_only: self.load_only, mpi: self.mpi }, report)
    }

    fn items(report: &Report) -> Vec<Item> {
        report.items()
    }
}
