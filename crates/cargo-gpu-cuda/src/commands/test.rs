//! `cargo gpu test`.

use anyhow::Result;
use gpu_runner::Suite;

use crate::{
    flags::TargetFlags,
    suites::{
        self,
        flags::{SuiteFlags, TestSelection},
    },
    ui::Ui,
};

/// Run cargo's tests or a test command on a GPU, and show the kernels that each test launches
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu test --features cuda --coverage 80 --knock-out")]
pub(crate) struct TestArgs {
    #[command(flatten)]
    selection: TestSelection,
    /// Fail unless the tests launch at least this share of the built kernels
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100), conflicts_with = "no_watch")]
    coverage: Option<u8>,
    /// Fail each test that launches kernels and still passes without them
    #[arg(long, conflicts_with = "no_watch")]
    knock_out: bool,
    #[command(flatten)]
    run: SuiteFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(crate) fn run(args: &TestArgs, ui: &Ui) -> Result<()> {
    let suite = Suite::Test { coverage: args.coverage, knock_out: args.knock_out };
    suites::run(args.run.request(suite, Some(&args.selection)), &args.run, &args.targets, None, ui)
}
