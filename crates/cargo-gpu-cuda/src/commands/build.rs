//! `cargo gpu build`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_bundle::{TestBuild, pack};
use gpu_core::{Error, line_info::LineInfo};
use gpu_host::{files, files::near, setup::Overrides};

use crate::{
    build::{
        compile_commands, doctests, figures, prebuilt,
        prepared::Prepared,
        project_builder::BuildableProject,
        report::{BuildReport, WrittenBundle},
        tests_to_run,
        verified::VerifiedBuild,
    },
    cargo::MessageFormat,
    flags::{BuildFlags, TargetFlags, ToolkitFlags, WorkspaceFlags},
    provision::{Provisioner, Strictness},
    ui::Ui,
};

/// Lock and install the toolkit if needed, build, and verify the kernels
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu build --release --arch 80,90 --bundle tests.tar.gz")]
pub(crate) struct BuildArgs {
    /// Build the tests, and pack them and cargo-gpu into this .tar.gz, to run on a GPU machine
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Put compute-sanitizer in the bundle, and compile the kernels with line numbers for it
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
    if let Some(path) = &args.bundle {
        if prints_messages && files::is_stdout(path) {
            let error = Error::input("`--bundle` and `--message-format json` both need stdout");
            return Err(error.hint("give the bundle a file of its own").into());
        }
        ui.reserve_stdout_for(path)?;
    }
    let is_for_cargo = args.build.selects_packages() || !args.targets.is_empty();
    let buildable = BuildableProject::open(&args.workspace, is_for_cargo)?;
    let project = buildable.project();
    let line_info = if args.with_sanitizer { LineInfo::Everywhere } else { LineInfo::Nowhere };
    let overrides = Overrides { line_info, ..args.toolkit.overrides_with(&args.build) };
    let mut arguments = args.targets.for_cargo();
    let (subcommand, prepared) = if args.bundle.is_some() {
        arguments.words(["--no-run"]);
        ("test", Prepared::for_bundle(ui, project, overrides)?)
    } else {
        ("build", Prepared::new(ui, project, overrides, Strictness::for_project(project))?)
    };
    let mut builder = match args.bundle {
        Some(_) => buildable.builder_with_tests(prepared, is_for_cargo)?,
        None => buildable.builder(prepared, is_for_cargo)?,
    };
    if let Some(cargo) = &mut builder.cargo {
        cargo.message_format = args.message_format;
    }
    let mut built = builder.run(subcommand, &args.build, &arguments)?;
    built.announce(ui)?;
    figures::check_budgets(&builder, &mut built)?;
    let local = built.packages.iter().filter(|found| found.is_local);
    ui.warn_all(local.flat_map(|found| &found.built.advice));
    if let Some(cargo) = &builder.cargo {
        prebuilt::keep_current(cargo, &args.build, &built)?;
    }
    let mut report = BuildReport::new(&builder, &built);

    if args.compile_commands {
        let path =
            compile_commands::write(&project.root, &builder.setup.environment, &built.packages)?;
        ui.status("Wrote", near(&path).display());
    }
    if let Some(path) = &args.bundle {
        let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
        let sanitizer = args
            .with_sanitizer
            .then(|| provisioner.sanitizer(&builder.in_use.toolkit, Some(&builder.setup.toolkit)))
            .transpose()?;
        let mut tests = tests_to_run::describe(&builder, &built, is_for_cargo)?;
        if let Some(cargo) = builder.cargo.as_ref().filter(|_| args.targets.is_empty()) {
            tests.doctests = doctests::find(cargo, &built, &args.build)?;
        }
        let _spinner = ui.spinner("Packing", path.to_string_lossy());
        report.bundle = Some(write_bundle(path, tests, &builder, &built, sanitizer.as_deref())?);
    }
    if !prints_messages {
        ui.result(&report);
    }
    ui.report(&report);
    Ok(())
}

fn write_bundle(
    path: &Path,
    tests: TestBuild,
    builder: &Prepared<'_>,
    built: &VerifiedBuild,
    sanitizer: Option<&Path>,
) -> Result<WrittenBundle> {
    let cancel = &builder.ui.cancel;
    let bundle = pack(tests, &builder.in_use.lock, sanitizer, cancel)?;
    built.guard.check_unchanged()?;
    let mut tar = Vec::new();
    bundle.write(&mut tar)?;
    cancel.check()?;
    files::write_atomically(&std::path::absolute(path)?, &tar)?;
    Ok(WrittenBundle {
        path: path.to_owned(),
        size: tar.len() as u64,
        glibc: bundle.glibc,
        min_driver: bundle.min_driver,
    })
}
