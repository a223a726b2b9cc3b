//! `cargo gpu sanitize`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_sanitizer::SanitizerTool;

use crate::{
    cli::{Arguments, TargetFlags},
    run::{self, Item, Job, RunFlags, Stage},
    sanitize::{self, Options, Report},
    ui::Ui,
};

/// Under the target folder, or under the current one when a bundle runs.
const LOG_FOLDER: &str = "sanitizer-logs";

/// Run cargo tests under compute-sanitizer, each in its own process
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu sanitize --tool memcheck,racecheck --test smoke softmax"
)]
pub(crate) struct Args {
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
    run: RunFlags,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    args.tools()?;
    if args.arguments.iter().any(|it| it == "--bench") {
        return Err(gpu_core::Error::input("with `--bench`, a test passes without running")
            .hint("leave it out")
            .into());
    }
    if args.run.is_from_bundle() && !args.targets.for_cargo().is_empty() {
        let error = gpu_core::Error::input("a bundle's test programs were chosen when it was made");
        return Err(error
            .hint("select its tests by name, or pass that flag to `build --bundle`")
            .into());
    }
    run::main(args, &args.run, ui)
}

impl Args {
    fn tools(&self) -> Result<Vec<SanitizerTool>> {
        Ok(SanitizerTool::parse_list(&self.tool.join(","))?)
    }

    fn log_folder(&self, home: &Path) -> Result<PathBuf> {
        Ok(std::path::absolute(self.log_dir.clone().unwrap_or_else(|| home.join(LOG_FOLDER)))?)
    }
}

impl Job for Args {
    type Report = Report;

    const NAME: &str = "sanitize";
    const TIMEOUT_SECONDS: u32 = 600;
    const SANITIZES: bool = true;

    fn cargo_line(&self) -> (&'static str, Vec<OsString>) {
        ("test", [vec!["--no-run".into()], self.targets.for_cargo()].concat())
    }

    fn remote_arguments(&self) -> Vec<OsString> {
        let mut arguments = Arguments::default();
        arguments.values("--tool", &self.tool);
        // To a test program a filter is one more argument.
        arguments.0.push("--".into());
        arguments.0.extend(self.filter.iter().chain(&self.arguments).map(Into::into));
        arguments.0
    }

    fn run(&self, stage: &Stage<'_>, report: &mut Report) -> Result<()> {
        let arguments = self.filter.iter().chain(&self.arguments).cloned().collect();
        let options =
            Options { tools: self.tools()?, arguments, log_folder: self.log_folder(&stage.home)? };
        sanitize::run(stage, &options, report)
    }

    fn adopt(&self, folder: &Path, home: &Path, report: &mut Report) -> Result<()> {
        report.move_logs(&folder.join(LOG_FOLDER), &self.log_folder(home)?)
    }

    fn items(report: &Report) -> Vec<Item> {
        report.items()
    }
}
