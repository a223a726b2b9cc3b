//! `cargo gpu run` and `cargo gpu bench`: a checked build, and then cargo's own command.

use std::{ffi::OsString, os::unix::process::CommandExt, path::Path, process::Stdio};

use anyhow::Result;
use gpu_core::{Error, catalog::KnownLibrary, missing, vars};
use gpu_host::command::Cmd;
use gpu_process::Supervisor;
use gpu_runner::{machine::Machine, watch::command::LaunchProof};

use crate::{
    build::{builder::Builder, prepared::Prepared, verified::VerifiedBuild},
    cargo,
    cargo::CommandLine,
    flags::{BuildFlags, ToolkitFlags, WorkspaceFlags},
    provision::Strictness,
    ui::Ui,
    workspace::Workspace,
};

/// Build and verify, then run a binary or example in the locked environment
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu run --release --example demo -- --size 1024")]
pub(crate) struct CargoRunArgs {
    /// Arguments for the program
    #[arg(trailing_var_arg = true)]
    arguments: Vec<OsString>,
    /// The binary to run
    #[arg(long, value_name = "NAME", conflicts_with_all = ["example", "workspace"])]
    bin: Option<String>,
    /// The example to run
    #[arg(long, value_name = "NAME", conflicts_with = "workspace")]
    example: Option<String>,
    #[command(flatten)]
    shared: CargoRunFlags,
}

/// Build and verify, then run the benchmarks in the locked environment
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu bench --bench matmul f16 -- --save-baseline main")]
pub(crate) struct CargoBenchArgs {
    /// Run only the benchmarks whose names contain this
    filter: Option<String>,
    /// Arguments for the benchmark programs
    #[arg(last = true)]
    arguments: Vec<OsString>,
    /// Run only this benchmark target
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,
    /// Run only the library's benchmarks
    #[arg(long)]
    lib: bool,
    /// Build and verify, and run nothing
    #[arg(long)]
    no_run: bool,
    /// Do not watch kernel launches, so that the benchmarks can pass without running a kernel
    #[arg(long)]
    no_watch: bool,
    #[command(flatten)]
    shared: CargoRunFlags,
}

#[derive(Debug, clap::Args)]
struct CargoRunFlags {
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

/// The two cargo commands: one that only builds, and one that finds it all fresh and runs it.
struct CargoLines {
    build_subcommand: &'static str,
    build_arguments: CommandLine,
    run_subcommand: &'static str,
    run_arguments: Vec<OsString>,
    /// Whether the run fails unless it launches a kernel.
    needs_launch: bool,
}

pub(crate) fn run(args: &CargoRunArgs, ui: &Ui) -> Result<()> {
    let mut targets = CommandLine::default();
    targets.values("--bin", &args.bin);
    targets.values("--example", &args.example);
    let lines = CargoLines {
        build_subcommand: "build",
        run_subcommand: "run",
        run_arguments: [&targets.0[..], &["--".into()], &args.arguments].concat(),
        build_arguments: targets,
        needs_launch: false,
    };
    verify_and_run(&lines, &args.shared, ui)
}

pub(crate) fn bench(args: &CargoBenchArgs, ui: &Ui) -> Result<()> {
    let mut targets = CommandLine::default();
    targets.values("--bench", &args.bench);
    targets.switch("--lib", args.lib);
    let mut build_arguments = targets.clone();
    build_arguments.words(["--no-run"]);
    targets.switch("--no-run", args.no_run);
    targets.words(&args.filter);
    let lines = CargoLines {
        build_subcommand: "bench",
        build_arguments,
        run_subcommand: "bench",
        needs_launch: !args.no_run && !args.no_watch,
        run_arguments: [&targets.0[..], &["--".into()], &args.arguments].concat(),
    };
    verify_and_run(&lines, &args.shared, ui)
}

fn verify_and_run(lines: &CargoLines, flags: &CargoRunFlags, ui: &Ui) -> Result<()> {
    let workspace = Workspace::open(&flags.workspace)?;
    let (project, overrides) = (&workspace.project, flags.toolkit.overrides_with(&flags.build));
    let prepared = Prepared::new(ui, project, overrides, Strictness::for_project(project))?;
    let builder = Builder::new(prepared, &workspace)?;
    let configured = project.policy.env.keys();
    for name in configured.filter(|name| vars::is_read(name) && std::env::var_os(name).is_none()) {
        ui.warn(format!(
            "{name} in `env` is left out, since builds read it; set it in cargo's `[env]`"
        ));
    }
    let built = builder.run(lines.build_subcommand, &flags.build, &lines.build_arguments)?;
    // A program may use the environment's libraries and have no kernel of its own.
    if !built.packages.is_empty() || workspace.kernel_members().next().is_some() {
        built.announce(ui)?;
    }

    let mut machine = Machine::new(
        &Supervisor::new(ui.cancel.clone()),
        Some(&builder.in_use),
        builder.env.clone(),
        Some(&project.root),
    )?;
    machine.add_libraries_for_running(&builder.setup)?;
    machine.check_pinned()?;
    check_libraries_are_found(&built, &machine)?;
    let mut cargos_own = lines.run_arguments.iter().take_while(|word| *word != "--");
    if !cargos_own.any(|word| word == "--no-run") {
        built.check_driver(&machine.driver()?)?;
    }

    built.guard.check_unchanged()?;
    // The program may run for days, and must not keep other builds waiting.
    drop(built);
    let new_command = || {
        let mut command =
            builder.cargo(lines.run_subcommand, &flags.build, machine.variables.clone())?;
        // The build has been shown, and cargo would repeat its warnings.
        command.arg("--quiet").args(&lines.run_arguments).stdin(Stdio::inherit());
        anyhow::Ok(command)
    };
    if !lines.needs_launch {
        // Cargo takes this process's place, so signals and the exit status are the program's own.
        return Err(cargo::cannot_start(new_command()?.log().exec()).into());
    }
    let proof = LaunchProof {
        globs: &[],
        knocks_out: false,
        expect_faults: None,
        hint_if_unwatchable: "pass `--no-watch` if the benchmarks need no GPU",
    };
    super::exec::exit_as(proof.run(&machine, new_command, ui)?)
}

/// The loader would only say that a file is missing, and exit 127.
fn check_libraries_are_found(built: &VerifiedBuild, machine: &Machine) -> Result<()> {
    let programs = built.artifacts.iter().filter_map(|artifact| artifact.executable.as_ref());
    for program in programs {
        let Ok(listing) = machine.variables.command("ldd")?.arg(program).read() else { continue };
        let unfound = listing.lines().filter_map(|line| line.trim().strip_suffix(" => not found"));
        // Cargo adds more folders to the loader's path, which hold none of NVIDIA's libraries.
        let mut unfound = unfound.filter(|file| KnownLibrary::from_file(file).is_some());
        if let Some(file) = unfound
            .find(|file| !built.library_folders.iter().any(|folder| folder.join(file).exists()))
        {
            let name = Path::new(program).file_name().unwrap_or_default().display();
            let error =
                Error::machine(format!("{name} needs {file}, which is not on this machine"));
            return Err(error.hint(missing::how_to_run_with(file)).into());
        }
    }
    Ok(())
}
