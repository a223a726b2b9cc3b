//! Reads the command line, and calls the subcommand that it names.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use gpu_core::Error;
use gpu_host::project::Project;
use gpu_process::Supervisor;
use gpu_runner::child;

use crate::{
    commands::{
        build, cache, completions, detect, exec, hosts, init, inspect, kernels, lock, matrix, run,
        sanitize, smoke, sync, test,
    },
    flags::OutputFlags,
    suites::from_bundle::serve_remote,
    ui::Ui,
};

/// Build, verify and test CUDA kernels, with no false green
#[derive(Debug, Parser)]
#[command(name = "cargo-gpu", bin_name = "cargo gpu", version, max_term_width = 100)]
#[command(after_help = "Exit codes: 0 done, 1 a check failed, 2 wrong usage or input, \
    3 this machine cannot do it, 4 compilation failed")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: GpuCommand,
    #[command(flatten)]
    pub(crate) output: OutputFlags,
    /// Whether the command, whichever it is, has `--manifest-path`.
    #[arg(skip)]
    has_manifest_path: bool,
}

impl Cli {
    fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches_from(arguments)?;
        let has_manifest_path = matches
            .subcommand()
            .is_some_and(|(_, flags)| flags.try_contains_id("manifest_path").unwrap_or(false));
        Ok(Self { has_manifest_path, ..Self::from_arg_matches(&matches)? })
    }

    pub(crate) fn is_in_project_without_cargo(&self) -> bool {
        !self.has_manifest_path
            && matches!(Project::discover(None), Ok(Some(project)) if !project.is_cargo_workspace)
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum GpuCommand {
    Detect(detect::DetectArgs),
    Build(build::BuildArgs),
    Kernels(kernels::KernelsArgs),
    Run(run::CargoRunArgs),
    Bench(run::CargoBenchArgs),
    Smoke(smoke::SmokeArgs),
    Test(test::TestArgs),
    Sanitize(sanitize::SanitizeArgs),
    Hosts(hosts::HostsArgs),
    Matrix(matrix::MatrixArgs),
    Lock(lock::LockArgs),
    Sync(sync::SyncArgs),
    Exec(exec::ExecArgs),
    Inspect(inspect::InspectArgs),
    Init(init::InitArgs),
    Cache(cache::CacheArgs),
    Completions(completions::CompletionsArgs),
    #[command(name = child::COMMAND, hide = true)]
    Child {
        arguments: Vec<OsString>,
    },
    #[command(name = gpu_remote::protocol::COMMAND, hide = true)]
    OnRemote,
}

impl GpuCommand {
    /// Whether it starts a program of the user's choice, which gets the user's whole environment.
    pub(crate) fn starts_users_program(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Bench(_) | Self::Exec(_))
    }

    pub(crate) fn run(&self, ui: &Ui) -> Result<()> {
        match self {
            Self::Detect(args) => detect::run(args, ui),
            Self::Build(args) => build::run(args, ui),
            Self::Kernels(args) => kernels::run(args, ui),
            Self::Run(args) => run::run(args, ui),
            Self::Bench(args) => run::bench(args, ui),
            Self::Smoke(args) => smoke::run(args, ui),
            Self::Test(args) => test::run(args, ui),
            Self::Sanitize(args) => sanitize::run(args, ui),
            Self::Hosts(args) => hosts::run(args, ui),
            Self::Matrix(args) => matrix::run(args, ui),
            Self::Lock(args) => lock::run(args, ui),
            Self::Sync(args) => sync::run(args, ui),
            Self::Exec(args) => exec::run(args, ui),
            Self::Inspect(args) => inspect::run(args, ui),
            Self::Init(args) => init::run(args, ui),
            Self::Cache(args) => cache::run(args, ui),
            Self::Completions(args) => completions::run(args, &Cli::command(), ui),
            Self::Child { arguments } => child::serve(arguments),
            Self::OnRemote => serve_remote(&Supervisor::new(ui.cancel.clone())),
        }
    }
}

/// A wrong command line, for a caller that asked for JSON.
pub(crate) struct UsageError {
    pub(crate) output: OutputFlags,
    pub(crate) error: Error,
}

/// Ends the process for `--help`, `--version`, and a wrong line without `--json`.
pub(crate) fn parse() -> Result<Cli, UsageError> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // Cargo puts the subcommand's name first. An alias or a bundle does not.
    if arguments.get(1).is_some_and(|first| first == "gpu") {
        arguments.remove(1);
    }
    Cli::read(&arguments).map_err(|error| {
        let wants_json =
            arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json");
        if !wants_json || matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion)
        {
            error.exit();
        }
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let output = OutputFlags { json: true, ..OutputFlags::default() };
        UsageError { output, error: Error::input(message).hint("see `cargo gpu --help`") }
    })
}
