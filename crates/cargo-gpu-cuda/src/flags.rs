//! The groups of flags that several subcommands share.

use std::path::PathBuf;

use clap::{ArgAction, Args, ColorChoice};
use gpu_core::Error;
use gpu_host::{env, setup::Overrides};

use crate::cargo::CommandLine;

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// Show why each kernel is compiled, and each command line; twice also makes cargo verbose
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub(crate) verbose: u8,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// When to colour the output [default: auto]
    #[arg(long, global = true, value_name = "WHEN")]
    pub(crate) color: Option<ColorChoice>,
    /// Print one JSON document on stdout, on failure too
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Workspace")]
pub(crate) struct WorkspaceFlags {
    /// Path to Cargo.toml [default: the nearest one above the current folder]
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

    pub(crate) fn for_cargo(&self) -> CommandLine {
        let mut arguments = CommandLine::default();
        arguments.values("--manifest-path", &self.manifest_path);
        arguments.switch("--locked", self.is_locked());
        arguments.switch("--offline", self.is_offline());
        arguments
    }
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Toolkit and targets")]
pub(crate) struct ToolkitFlags {
    /// The CUDA release to use, of those in gpu.lock, such as 13.1 [default: the first]
    #[arg(long, value_name = "VERSION")]
    pub(crate) toolkit: Option<String>,
    /// The GPU archs to compile for, such as 86 or "8.0;9.0+PTX"; native means the visible GPUs,
    /// and locked means the archs in gpu.lock
    #[arg(long, value_name = "LIST")]
    pub(crate) arch: Vec<String>,
}

impl ToolkitFlags {
    pub(crate) fn overrides(&self) -> Overrides {
        let arch = (!self.arch.is_empty()).then(|| self.arch.join(","));
        Overrides { arch, toolkit: self.toolkit.clone(), ..Overrides::default() }
    }

    pub(crate) fn overrides_with(&self, build: &BuildFlags) -> Overrides {
        Overrides { is_quick: build.quick, ..self.overrides() }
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
    /// The cargo features to turn on, separated by commas or spaces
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
    /// Compile the kernels several times faster, to slower code that is not for shipping
    #[arg(long, conflicts_with = "release")]
    quick: bool,
    /// Build with this cargo profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Build into this folder, in place of cargo's target folder
    #[arg(long, value_name = "FOLDER")]
    pub(crate) target_dir: Option<PathBuf>,
    /// How many compilers run at once [default: the number of CPUs]
    #[arg(short, long, value_name = "N", allow_hyphen_values = true)]
    jobs: Option<String>,
}

impl BuildFlags {
    pub(crate) fn for_package(name: &str, features: &[String]) -> Self {
        Self {
            package: vec![name.to_owned()],
            features: features.to_vec(),
            release: true,
            ..Self::default()
        }
    }

    pub(crate) fn selects_packages(&self) -> bool {
        !self.package.is_empty()
    }

    /// For a build that runs only the command of `[build]`, which is always a release.
    pub(crate) fn refuse_cargos_own(&self) -> Result<(), Error> {
        match (Self { release: false, ..self.clone() }).for_cargo().0.first() {
            Some(flag) => Err(Error::input(format!(
                "`{}` is for cargo, which this build does not run",
                flag.display()
            ))
            .hint("put the builder's own flags in `command` of [build]")),
            None => Ok(()),
        }
    }

    pub(crate) fn profile(&self) -> Option<&str> {
        self.profile.as_deref().or(self.release.then_some("release"))
    }

    pub(crate) fn for_cargo(&self) -> CommandLine {
        let mut arguments = CommandLine::default();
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
        arguments
    }
}

/// Which of the packages' targets to build, with cargo's meaning.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Cargo targets")]
pub(crate) struct TargetFlags {
    /// Build only the library
    #[arg(long)]
    lib: bool,
    /// Build only this binary
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// Build only this example
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// Build only this integration test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// Build every cargo target that has tests
    #[arg(long)]
    tests: bool,
    /// Build the library and every binary, example, test and benchmark
    #[arg(long)]
    all_targets: bool,
}

impl TargetFlags {
    pub(crate) fn is_empty(&self) -> bool {
        self.for_cargo().0.is_empty()
    }

    pub(crate) fn for_cargo(&self) -> CommandLine {
        let mut arguments = CommandLine::default();
        arguments.switch("--lib", self.lib);
        arguments.values("--bin", &self.bin);
        arguments.values("--example", &self.example);
        arguments.values("--test", &self.test);
        arguments.switch("--tests", self.tests);
        arguments.switch("--all-targets", self.all_targets);
        arguments
    }
}
