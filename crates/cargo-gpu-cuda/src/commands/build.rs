//! `cargo gpu build`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, line_info::LineInfo};
use gpu_host::{files, setup::Overrides};
use gpu_runner::{bundle::pack::pack, interrupt, paths::near};

use crate::{
    build::{
        builder::Builder,
        compile_commands,
        report::{BuildReport, WrittenBundle},
        tests_to_run,
        verified::VerifiedBuild,
    },
    cargo::MessageFormat,
    flags::{BuildFlags, TargetFlags, ToolkitFlags, WorkspaceFlags},
    provision::{Provisioner, Strictness},
    ui::Ui,
    workspace::Workspace,
};

/// Lock and install the toolkit if needed, build, and verify the kernels
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu build --release --arch 80,90 --bundle tests.tar.gz")]
pub(crate) struct BuildArgs {
    /// Build the tests, and pack them with this command into a tar for a GPU host
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Also pack compute-sanitizer, and give the kernels line numbers for it
    #[arg(long, requires = "bundle")]
    with_sanitizer: bool,
    /// Also write compile_commands.json in the workspace's root, for clangd
    #[arg(long)]
    compile_commands: bool,
    /// How to give the errors and warnings of rustc and nvcc, for an editor
    #[arg(long, value_name = "FORMAT", default_value = "human")]
    message_format: MessageFormat,
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(crate) fn run(args: &BuildArgs, ui: &Ui) -> Result<()> {
    let prints_messages = args.message_format == MessageFormat::Json;
    if prints_messages && ui.is_json {
        let error = Error::input("`--json` and `--message-format json` both need stdout");
        return Err(error.hint("leave one out").into());
    }
    let workspace = Workspace::open(&args.workspace)?;
    workspace.require_kernels()?;
    let line_info = if args.with_sanitizer { LineInfo::Everywhere } else { LineInfo::Nowhere };
    let overrides = Overrides { line_info, ..args.toolkit.overrides_with(&args.build) };
    let mut arguments = args.targets.for_cargo();
    let (subcommand, mut builder) = if args.bundle.is_some() {
        arguments.words(["--no-run"]);
        ("test", Builder::prepare_for_bundle(ui, &workspace, overrides)?)
    } else {
        ("build", Builder::prepare(ui, &workspace, overrides, Strictness::of(&workspace.project))?)
    };
    builder.message_format = args.message_format;
    let built = builder.run(subcommand, &args.build, &arguments)?;
    built.announce(ui)?;
    let local = built.crates.iter().filter(|found| found.is_local());
    ui.warn_all(local.flat_map(|found| &found.built.advice));
    let mut report = BuildReport::new(&builder, &built);

    if args.compile_commands {
        let path = compile_commands::write(&workspace, &builder.setup.environment, &built.crates)?;
        ui.status("Wrote", near(&path).display());
    }
    if let Some(path) = &args.bundle {
        let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
        let sanitizer = args
            .with_sanitizer
            .then(|| provisioner.sanitizer(&builder.in_use.toolkit, Some(&builder.setup.toolkit)))
            .transpose()?;
        let _spinner = ui.spinner("Packing", path.to_string_lossy());
        report.bundle = Some(write_bundle(path, &builder, &built, sanitizer.as_deref())?);
    }
    if !prints_messages {
        ui.result(&report);
    }
    ui.report(&report);
    Ok(())
}

fn write_bundle(
    path: &Path,
    builder: &Builder<'_>,
    built: &VerifiedBuild,
    sanitizer: Option<&Path>,
) -> Result<WrittenBundle> {
    let (bundle, manifest) =
        pack(tests_to_run::describe(builder, built)?, &builder.in_use.lock, sanitizer)?;
    built.guard.check_unchanged()?;
    let mut tar = Vec::new();
    bundle.write(&mut tar)?;
    interrupt::check()?;
    files::write_atomically(&std::path::absolute(path)?, &tar)?;
    Ok(WrittenBundle {
        path: path.to_owned(),
        size: tar.len() as u64,
        glibc: manifest.glibc,
        min_driver: manifest.min_driver,
    })
}
