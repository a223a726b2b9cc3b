//! `cargo gpu build`.

use anyhow::Result;

use crate::{
    build::{Builder, Report},
    cli::{BuildFlags, TargetFlags, ToolkitFlags, WorkspaceFlags},
    ui::Ui,
    workspace::Workspace,
};

/// Lock and install the toolkit if needed, build, and verify the kernels
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu build --release --arch 80,90")]
pub(crate) struct Args {
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let workspace = Workspace::open(&args.workspace)?;
    workspace.require_kernels()?;
    let builder = Builder::prepare(ui, &workspace, args.toolkit.overrides())?;
    let built = builder.run("build", &args.build, &args.targets.for_cargo())?;
    built.require_kernels()?;
    let report = Report::new(&builder, &built)?;
    ui.status("Verified", report.summary());
    ui.result(&report);
    ui.report(&report);
    Ok(())
}
