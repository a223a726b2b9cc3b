//! `cargo gpu sanitize`.

use std::path::PathBuf;

use anyhow::Result;
use gpu_runner::Suite;
use gpu_sanitizer::SanitizerTool;

use crate::{
    flags::TargetFlags,
    suites::{
        self,
        flags::{SuiteFlags, TestSelection},
    },
    ui::Ui,
};

/// Run cargo's tests or a test command under compute-sanitizer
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
    #[command(flatten)]
    run: SuiteFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(crate) fn run(args: &SanitizeArgs, ui: &Ui) -> Result<()> {
    let suite = Suite::Sanitize { tools: SanitizerTool::parse_list(&args.tool.join(","))? };
    let request = args.run.request(suite, Some(&args.selection));
    suites::run(request, &args.run, &args.targets, args.log_dir.as_deref(), ui)
}
