//! `cargo gpu test`.

use std::num::NonZeroUsize;

use anyhow::Result;
use gpu_runner::test::TestSuite;

use crate::{
    flags::TargetFlags,
    suites::{SuiteFlags, TestSelection, run_on_tests},
    ui::Ui,
};

/// Run cargo tests on a GPU, each in its own process, and show the kernels that they launch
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
    /// How many tests run at once [default: as many as memory and cores allow, up to 8]
    #[arg(long, value_name = "N")]
    test_jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    run: SuiteFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(crate) fn run(args: &TestArgs, ui: &Ui) -> Result<()> {
    let arguments = args.selection.for_programs()?;
    let suite = TestSuite {
        arguments,
        least_coverage: args.coverage,
        knocks_out: args.knock_out,
        test_jobs: args.test_jobs,
    };
    run_on_tests(suite, &args.run, &args.targets, ui)
}
