//! `cargo gpu sanitize`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use gpu_runner::sanitize::SanitizeSuite;
use gpu_sanitizer::SanitizerTool;

use crate::{
    flags::TargetFlags,
    suites::{SuiteFlags, TestSelection, run_on_tests},
    ui::Ui,
};

/// Run cargo tests under compute-sanitizer, each in its own process
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu sanitize --tool memcheck,racecheck --test smoke softmax"
)]
pub(crate) struct SanitizeArgs {
    #[command(flatten)]
    selection: TestSelection,
    /// memcheck, racecheck, initcheck, synccheck, a list of them, or all
    #[arg(long, value_name = "LIST", default_value = "memcheck")]
    tool: Vec<String>,
    /// Where the raw logs go [default: sanitizer-logs in the target folder]
    #[arg(long, value_name = "FOLDER")]
    log_dir: Option<PathBuf>,
    /// How many tests run at once [default: 1]
    #[arg(long, value_name = "N")]
    test_jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    run: SuiteFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(crate) fn run(args: &SanitizeArgs, ui: &Ui) -> Result<()> {
    let tools = SanitizerTool::parse_list(&args.tool.join(","))?;
    let arguments = args.selection.for_programs()?;
    let suite = SanitizeSuite {
        tools,
        arguments,
        log_folder: args.log_dir.clone(),
        test_jobs: args.test_jobs,
    };
    run_on_tests(suite, &args.run, &args.targets, ui)
}
