//! `cargo gpu sanitize`.

use std::path::PathBuf;

use anyhow::Result;
use gpu_core::Error;
use gpu_runner::sanitize::SanitizeSuite;
use gpu_sanitizer::SanitizerTool;

use crate::{
    flags::TargetFlags,
    suites::{SuiteCall, SuiteFlags},
    ui::Ui,
};

/// Run cargo tests under compute-sanitizer, each in its own process
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu sanitize --tool memcheck,racecheck --test smoke softmax"
)]
pub(crate) struct SanitizeArgs {
    /// Run only the tests whose names hold this
    filter: Option<String>,
    /// Arguments for the test programs, such as --include-ignored
    #[arg(last = true)]
    arguments: Vec<String>,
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
    let tools = SanitizerTool::parse_list(&args.tool.join(","))?;
    let mut cargo_arguments = args.targets.for_cargo();
    if args.arguments.iter().any(|word| word == "--bench") {
        return Err(Error::input("with `--bench`, a test passes without running")
            .hint("leave it out")
            .into());
    }
    if args.run.bundle.is_some() && !cargo_arguments.0.is_empty() {
        let error = Error::input("a bundle's test programs were chosen when it was made");
        return Err(error
            .hint("select its tests by name, or pass that flag to `build --bundle`")
            .into());
    }
    cargo_arguments.words(["--no-run"]);
    // To a test program, a filter is one more argument.
    let arguments = args.filter.iter().chain(&args.arguments).cloned().collect();
    let suite = SanitizeSuite { tools, arguments, log_folder: args.log_dir.clone() };
    SuiteCall { suite, cargo_subcommand: "test", cargo_arguments, flags: &args.run, ui }.run()
}
