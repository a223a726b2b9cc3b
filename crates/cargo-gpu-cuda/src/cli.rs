//! The command line, and the groups of flags that several subcommands share.

use std::{ffi::OsString, path::PathBuf};

use clap::{ArgAction, Args, ColorChoice, Parser, error::ErrorKind};
use gpu_core::Error;
use gpu_host::{env, setup::Overrides};

use crate::commands::Command;

/// Build, verify and test CUDA kernels, with no false green
#[derive(Debug, Parser)]
#[command(name = "cargo-gpu", bin_name = "cargo gpu", version, max_term_width = 100)]
#[command(after_help = "Exit codes: 0 done, 1 a check failed, 2 wrong usage or input, \
    3 this machine cannot do it, 4 compilation failed")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) output: OutputFlags,
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// Say why each job runs, and what is started
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub(crate) verbose: u8,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN")]
    pub(crate) color: Option<ColorChoice>,
    /// Print one JSON document on stdout, on failure too
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Workspace")]
pub(crate) struct WorkspaceFlags {
    /// Path to Cargo.toml
    #[arg(long, value_name = "PATH")]
    pub(crate) manifest_path: Option<PathBuf>,
    /// Fail if Cargo.lock or gpu.lock would change
    #[arg(long)]
    locked: bool,
    /// Do not use the network
    #[arg(long)]
    offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    frozen: bool,
}

impl WorkspaceFlags {
    pub(crate) fn is_locked(&self) -> bool {
        self.locked || self.frozen
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.offline || self.frozen || env::is_on("CARGO_NET_OFFLINE")
    }

    pub(crate) fn for_cargo(&self) -> Vec<OsString> {
        let mut arguments = Arguments::default();
        arguments.values("--manifest-path", &self.manifest_path);
        arguments.switch("--locked", self.is_locked());
        arguments.switch("--offline", self.is_offline());
        arguments.0
    }
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Toolkit and targets")]
pub(crate) struct ToolkitFlags {
    /// The locked toolkit to use, such as 13.1 [default: the first]
    #[arg(long, value_name = "VERSION")]
    pub(crate) toolkit: Option<String>,
    /// The targets, such as 86, "8.0;9.0+PTX", native or locked
    #[arg(long, value_name = "LIST")]
    pub(crate) arch: Vec<String>,
}

impl ToolkitFlags {
    pub(crate) fn overrides(&self) -> Overrides {
        let arch = (!self.arch.is_empty()).then(|| self.arch.join(","));
        Overrides { arch, toolkit: self.toolkit.clone(), lineinfo: false }
    }
}

/// What to build, with cargo's meaning.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Build")]
pub(crate) struct BuildFlags {
    /// The package to build
    #[arg(short, long, value_name = "SPEC")]
    package: Vec<String>,
    /// Build every package of the workspace
    #[arg(long)]
    workspace: bool,
    /// With --workspace, leave this package out
    #[arg(long, value_name = "SPEC", requires = "workspace")]
    exclude: Vec<String>,
    /// The features to turn on
    #[arg(short = 'F', long)]
    features: Vec<String>,
    /// Turn on every feature
    #[arg(long)]
    all_features: bool,
    /// Turn off the default features
    #[arg(long)]
    no_default_features: bool,
    /// Build with the release profile
    #[arg(short, long, conflicts_with = "profile")]
    release: bool,
    /// Build with this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The folder for all that is built
    #[arg(long, value_name = "FOLDER")]
    pub(crate) target_dir: Option<PathBuf>,
    /// How many jobs run at once
    #[arg(short, long, value_name = "N", allow_hyphen_values = true)]
    jobs: Option<String>,
}

impl BuildFlags {
    pub(crate) fn is_release(&self) -> bool {
        self.release || self.profile.as_deref().is_some_and(|it| !["dev", "test"].contains(&it))
    }

    pub(crate) fn for_cargo(&self) -> Vec<OsString> {
        let mut arguments = Arguments::default();
        arguments.values("--package", &self.package);
        arguments.switch("--workspace", self.workspace);
        arguments.values("--exclude", &self.exclude);
        arguments.values("--features", &self.features);
        arguments.switch("--all-features", self.all_features);
        arguments.switch("--no-default-features", self.no_default_features);
        arguments.switch("--release", self.release);
        arguments.values("--profile", &self.profile);
        arguments.values("--target-dir", &self.target_dir);
        arguments.values("--jobs", &self.jobs);
        arguments.0
    }
}

/// Which of the packages' targets to build, with cargo's meaning.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Cargo targets")]
pub(crate) struct TargetFlags {
    /// The library
    #[arg(long)]
    lib: bool,
    /// This binary
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// This example
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// This integration test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// Every target that has tests
    #[arg(long)]
    tests: bool,
    /// Every target
    #[arg(long)]
    all_targets: bool,
}

impl TargetFlags {
    pub(crate) fn for_cargo(&self) -> Vec<OsString> {
        let mut arguments = Arguments::default();
        arguments.switch("--lib", self.lib);
        arguments.values("--bin", &self.bin);
        arguments.values("--example", &self.example);
        arguments.values("--test", &self.test);
        arguments.switch("--tests", self.tests);
        arguments.switch("--all-targets", self.all_targets);
        arguments.0
    }
}

/// A command line for another program.
#[derive(Default)]
pub(crate) struct Arguments(pub(crate) Vec<OsString>);

impl Arguments {
    pub(crate) fn switch(&mut self, name: &str, is_on: bool) {
        self.0.extend(is_on.then(|| name.into()));
    }

    /// Joined with `=`, so that a value which starts with `-` stays a value.
    pub(crate) fn values(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = impl Into<OsString>>,
    ) {
        for value in values {
            self.0.push(OsString::from_iter([name.into(), "=".into(), value.into()]));
        }
    }
}

/// A wrong command line, for a caller that asked for JSON.
pub(crate) struct Refusal {
    pub(crate) output: OutputFlags,
    pub(crate) error: Error,
}

/// Ends the process for `--help`, `--version`, and a wrong line without `--json`.
pub(crate) fn parse() -> Result<Cli, Refusal> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // Cargo puts the subcommand's name first. An alias or a bundle does not.
    if arguments.get(1).is_some_and(|first| first == "gpu") {
        arguments.remove(1);
    }
    Cli::try_parse_from(&arguments).map_err(|error| {
        let wants_json = arguments.iter().take_while(|it| *it != "--").any(|it| it == "--json");
        if !wants_json || matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion)
        {
            error.exit();
        }
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let output = OutputFlags { json: true, ..OutputFlags::default() };
        Refusal { output, error: Error::input(message).hint("see `cargo gpu --help`") }
    })
}
