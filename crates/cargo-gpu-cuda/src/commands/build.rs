//! `cargo gpu build`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_host::{files, setup::Overrides};

use crate::{
    build::{Builder, Built, Bundled, Report, compile_commands},
    bundle::{self, Suite},
    cli::{BuildFlags, TargetFlags, ToolkitFlags, WorkspaceFlags},
    provision::{Provisioner, Strictness},
    run::interrupt,
    ui::Ui,
    workspace::Workspace,
};

/// Lock and install the toolkit if needed, build, and verify the kernels
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu build --release --arch 80,90 --bundle tests.tar.gz")]
pub(crate) struct Args {
    /// Build the tests, and pack them with this command into a tar for a GPU host
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Also pack compute-sanitizer, and give the kernels line numbers for it
    #[arg(long, requires = "bundle")]
    with_sanitizer: bool,
    /// Also write compile_commands.json in the workspace's root, for clangd
    #[arg(long)]
    compile_commands: bool,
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
    let mut overrides = Overrides { lineinfo: args.with_sanitizer, ..args.toolkit.overrides() };
    let (mut subcommand, mut arguments) = ("build", args.targets.for_cargo());
    let mut strictness = Strictness::of(&workspace.project);
    if args.bundle.is_some() {
        strictness = Strictness::Refuse("a bundle");
        overrides.default_to_locked();
        subcommand = "test";
        arguments.push("--no-run".into());
    }
    let builder = Builder::prepare(ui, &workspace, overrides, strictness)?;
    let built = builder.run(subcommand, &args.build, &arguments)?;
    built.require_kernels()?;
    let mut report = Report::new(&builder, &built)?;
    ui.status("Verified", Report::summary(&built));

    if args.compile_commands {
        let path = compile_commands::write(&workspace, &builder.setup.environment, &built.crates)?;
        ui.status("Wrote", crate::ui::near(&path).display());
    }
    if let Some(path) = &args.bundle {
        let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
        let sanitizer = args
            .with_sanitizer
            .then(|| provisioner.sanitizer(&builder.locked, Some(&builder.setup.toolkit)))
            .transpose()?;
        let _spinner = ui.spinner("Packing", path.to_string_lossy());
        report.bundle =
            Some(write_bundle(path, &workspace, &builder, &built, sanitizer.as_deref())?);
    }
    ui.result(&report);
    ui.report(&report);
    Ok(())
}

fn write_bundle(
    path: &Path,
    workspace: &Workspace,
    builder: &Builder<'_>,
    built: &Built,
    sanitizer: Option<&Path>,
) -> Result<Bundled> {
    let (bundle, manifest) =
        bundle::pack(Suite::new(workspace, builder, built)?, &builder.lock.lock, sanitizer)?;
    let mut tar = Vec::new();
    bundle.write(&mut tar)?;
    interrupt::check()?;
    files::write_atomically(&std::path::absolute(path)?, &tar)?;
    Ok(Bundled {
        path: path.to_owned(),
        size: tar.len() as u64,
        glibc: manifest.glibc,
        min_driver: manifest.min_driver,
    })
}
