//! Runs cargo, and reads what it says.

mod command_line;
mod config;
mod errors;
mod jobs;
mod users_line;

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, BuildScript, Message, Metadata, MetadataCommand};
use gpu_core::{Error, lock::LockedToolkit, vars};
use gpu_host::{
    command::{Captured, Cmd},
    env,
};
use gpu_process::parallel;
use gpu_runner::machine::variables::Variables;

use self::errors::{compile_error, refusal};
pub(crate) use self::{
    command_line::CommandLine,
    config::CargoConfig,
    jobs::{CompilerRun, EventJournal, ScriptFailure},
    users_line::CargoLine,
};
use crate::{flags::WorkspaceFlags, ui::Ui};

/// How the errors and warnings of rustc and nvcc are given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum MessageFormat {
    /// As the compilers write them
    Human,
    /// Each also as one line that starts with FILE:LINE:COLUMN
    Short,
    /// As cargo's JSON messages, on stdout
    Json,
}

/// What one run of cargo made, or found fresh.
#[derive(Default)]
pub(crate) struct CargoOutputs {
    pub(crate) scripts: Vec<BuildScript>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) jobs: Vec<CompilerRun>,
    /// Set if rustc failed, which a stale kernel crate can be the cause of.
    pub(crate) failure: Option<Error>,
    pub(crate) script_failure: Option<ScriptFailure>,
}

impl CargoOutputs {
    /// Where build scripts have left shared libraries. `cargo test` puts these on the loader's path.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for script in &self.scripts {
            for entry in script.linked_paths.iter().map(|entry| entry.as_str()) {
                let folder =
                    PathBuf::from(entry.split_once('=').map_or(entry, |(_kind, path)| path));
                if folder.starts_with(&script.out_dir) {
                    folders.push(folder);
                }
            }
        }
        folders
    }
}

/// Sets those variables of cargo's `[env]` that decide a build, so that this process sees what
/// build scripts will. The others stay as they are, since cargo itself would read them.
///
/// # Safety
///
/// No other thread may be running.
pub(crate) unsafe fn adopt_configured_variables() {
    // Cargo has better words for a config that it cannot read.
    let Ok(config) = CargoConfig::load() else { return };
    for (name, configured) in config.env().into_iter().filter(|(name, _)| vars::is_read(name)) {
        let is_text = !name.contains(['=', '\0']) && !configured.value.contains('\0');
        if is_text && (configured.force || std::env::var_os(name).is_none()) {
            // SAFETY: the caller promises that there is no other thread.
            unsafe { std::env::set_var(name, &configured.value) };
        }
    }
}

pub(crate) fn command(
    subcommand: &str,
    flags: &WorkspaceFlags,
    variables: &Variables,
) -> Result<Command> {
    let mut command = variables.command(env::path("CARGO").unwrap_or_else(|| "cargo".into()))?;
    command.arg(subcommand).args(flags.for_cargo().0).stdin(Stdio::null());
    Ok(command)
}

pub(crate) fn metadata(flags: &WorkspaceFlags, options: &[&str]) -> Result<Metadata> {
    let mut command = command("metadata", flags, &Variables::default())?;
    command.args(["--format-version=1", "--color=never"]).args(options);
    let Captured { status, stdout, stderr } = command.capture().map_err(cannot_start)?;
    if !status.success() {
        return Err(refusal("cargo cannot read the workspace", &stderr).note(stderr.trim()).into());
    }
    MetadataCommand::parse(stdout).context("cannot read the output of `cargo metadata`")
}

/// Runs a cargo command that builds, showing its progress and that of the kernels.
pub(crate) fn build(
    ui: &Ui,
    mut command: Command,
    locked: &LockedToolkit,
    format: MessageFormat,
) -> Result<CargoOutputs> {
    let journal = EventJournal::new()?;
    command.env(vars::EVENTS, journal.path()).args(output_flags(ui, format));
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).start().map_err(cannot_start)?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout, stderr) = pipes.context("cargo has no output")?;

    let mut outputs = CargoOutputs::default();
    let mut did_compile = false;
    let read_messages = || {
        let mut rendered = String::new();
        for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
            let Ok(message) = serde_json::from_slice(&line) else { continue };
            if format == MessageFormat::Json {
                ui.result(String::from_utf8_lossy(&line));
            }
            match message {
                Message::BuildScriptExecuted(script) => outputs.scripts.push(script),
                Message::CompilerArtifact(artifact) => outputs.artifacts.push(artifact),
                Message::CompilerMessage(said) => rendered.extend(said.message.rendered),
                Message::BuildFinished(_) => did_compile = true,
                _ => {}
            }
        }
        rendered
    };
    let ((relayed, rendered), events) =
        journal.follow(ui, "with cargo", || parallel::join(|| relay(ui, stderr), read_messages));
    let said = relayed + &rendered;
    let status = child.wait()?;
    outputs.jobs = events.jobs;
    let error = match events.failure {
        _ if status.success() => return Ok(outputs),
        Some(failure) => return Ok(CargoOutputs { script_failure: Some(failure), ..outputs }),
        None if status.code().is_none() || said.contains("No space left on device") => {
            Error::machine(format!("cargo was stopped before it finished ({status})"))
                .hint("check that the machine has free memory and disk space")
        }
        None if did_compile => {
            let error = compile_error(&said, locked);
            return Ok(CargoOutputs { failure: Some(error), ..outputs });
        }
        None => refusal("cargo could not start the build", &said),
    };
    Err(error.into())
}

fn output_flags(ui: &Ui, format: MessageFormat) -> Vec<&'static str> {
    let colour = if ui.has_colour() { "--color=always" } else { "--color=never" };
    let messages = match format {
        MessageFormat::Human => "--message-format=json-render-diagnostics",
        MessageFormat::Short => "--message-format=json-render-diagnostics,json-diagnostic-short",
        MessageFormat::Json => "--message-format=json",
    };
    let mut flags = vec![messages, colour];
    flags.extend(ui.is_quiet.then_some("--quiet"));
    flags.extend((1..ui.verbosity).map(|_| "--verbose"));
    flags
}

/// Gives the lines too.
pub(crate) fn relay(ui: &Ui, stream: impl std::io::Read) -> String {
    let mut said = String::new();
    for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        ui.relay(&line);
        said.extend([&line, "\n"]);
    }
    said
}

pub(crate) fn cannot_start(error: std::io::Error) -> Error {
    Error::machine(format!("cargo cannot be started: {error}"))
        .hint("install Rust; on a machine without it, run the tests with `--bundle`")
}
