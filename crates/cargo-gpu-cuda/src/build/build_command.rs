//! Runs the command of `[build]` until its artifacts are current.

use std::{path::Path, process::Stdio, time::SystemTime};

use anyhow::{Context, Result};
use gpu_core::{
    Error,
    config::{BuildCommand, Script},
    join, vars,
};
use gpu_host::{command::Cmd, files};
use gpu_nvcc::Toolchain;
use gpu_process::parallel;
use gpu_runner::machine::{env_flags::resolve_env, variables::Variables};

use super::{
    guard::OutputGuard,
    local_folders::LocalFolders,
    other_builders::{ArtifactCheck, Examiner, examine_artifacts, failed_call},
    output_folders::OutputFolders,
    prepared::Prepared,
    verified::VerifiedBuild,
    wrapping::Wrapping,
};
use crate::cargo::{self, CompilerRun, EventJournal};

/// Adds the artifacts to what cargo has built, if it has.
pub(super) fn run(
    prepared: &Prepared<'_>,
    config: &BuildCommand,
    by_cargo: Option<VerifiedBuild>,
) -> Result<VerifiedBuild> {
    // Nothing says that the command does not build a release.
    let wrapping = Wrapping::new(prepared, true)?;
    let mut built = by_cargo.map_or_else(|| nothing_built(prepared), Ok)?;
    let mut variables = Variables::from(resolve_env(&prepared.project.policy.env, &[]));
    wrapping.add_for_any_builder(&mut variables)?;
    variables.set(&[vars::IN_BUILD], "1");
    if prepared.setup.is_quick {
        variables.set(&[vars::QUICK], "1");
    }
    // CMake runs what it has just built, to try out the compiler or to generate code.
    variables
        .prepend(gpu_host::search_path::LIBRARY_PATH, prepared.setup.environment.run_folders())?;

    let examiner = Examiner::new(prepared, &wrapping, SystemTime::now());
    let mut is_last_try = false;
    loop {
        let result = run_once(prepared, &config.command, &variables);
        if let Some(error) = failed_call(&examiner) {
            return Err(error
                .notes(result.is_ok().then_some("the command went on without it"))
                .into());
        }
        built.jobs.extend(result?);
        let check = examine_artifacts(&examiner, &config.artifacts, &built.packages, is_last_try)?;
        if let ArtifactCheck::Current { packages, warnings } = check {
            for package in &packages {
                let file = prepared.project.root.join(&package.name);
                check_loads_elsewhere(prepared, config, &file)?;
                built.guard.stamp(&file);
                built.shipped_files.push(package.name.clone().into());
            }
            prepared.ui.warn_all(warnings);
            prepared.warn_of_old_driver(&packages);
            built.packages.extend(packages);
            return Ok(built);
        }
        is_last_try = true;
    }
}

fn check_loads_elsewhere(
    prepared: &Prepared<'_>,
    config: &BuildCommand,
    file: &Path,
) -> Result<()> {
    let contents = gpu_inspect::read_file(files::near(file))?;
    let local = LocalFolders::of_this_machine(prepared.setup.store.root(), &prepared.project.root);
    let libraries = contents.other_libraries_needed();
    let mut errors = contents.wheel_errors(|folder| local.is_bad_run_path(folder, &libraries));
    errors.extend(
        config.glibc.into_iter().flat_map(|it| contents.glibc_errors(it, "`glibc` in [build]")),
    );
    if let Some((first, others)) = errors.split_first() {
        return Err(first
            .clone()
            .notes(others.iter().map(|it| format!("also: {}", it.message)))
            .into());
    }
    let needed = contents.cuda_libraries_needed();
    if !needed.is_empty() {
        prepared.ui.note(format!("{} needs {}", contents.name, join(needed, ", ")));
    }
    Ok(())
}

pub(super) fn nothing_built(prepared: &Prepared<'_>) -> Result<VerifiedBuild> {
    let wrapping = Wrapping::new(prepared, true)?;
    let selection = wrapping.setup.selection.clone();
    Toolchain::new(&prepared.setup).check_quick(false)?;
    prepared.announce(&selection, true);
    prepared.ui.warn_all(prepared.caveats().into_iter().chain(selection.warning()));
    Ok(VerifiedBuild {
        selection,
        packages: Vec::new(),
        uncompiled: Vec::new(),
        shipped_files: Vec::new(),
        artifacts: Vec::new(),
        scripts: Vec::new(),
        executables: Vec::new(),
        library_folders: Vec::new(),
        folders: OutputFolders::new(prepared.project.output_folder.clone(), None, "dev"),
        jobs: Vec::new(),
        guard: OutputGuard::lock(wrapping.settings.ledger().create()?, prepared.ui)?,
    })
}

/// All that the command prints goes to stderr, since stdout is for the result.
fn run_once(
    prepared: &Prepared<'_>,
    script: &Script,
    variables: &Variables,
) -> Result<Vec<CompilerRun>> {
    let (ui, journal) = (prepared.ui, EventJournal::new()?);
    let first_line = script.first_line();
    ui.status("Running", first_line);
    let mut command = variables.command(Script::SHELL)?;
    command
        .args(script.shell_arguments())
        .current_dir(&prepared.project.root)
        .env(vars::EVENTS, journal.path());
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).start()?;
    let (stdout, stderr) =
        child.stdout.take().zip(child.stderr.take()).context("the shell has no output")?;
    let relay = || parallel::join(|| cargo::relay(ui, stdout), || cargo::relay(ui, stderr));
    let ((_, said), events) = journal.follow(ui, first_line, relay);
    let status = child.wait()?;
    ui.cancel.check()?;
    let message = format!("the command of [build] failed ({status})");
    match status.code() {
        Some(0) => Ok(events.jobs),
        Some(code) if Script::CANNOT_RUN.contains(&code) => Err(Error::input(message)
            .notes(said.lines().last())
            .hint("install that program, or correct `command`")
            .into()),
        _ => Err(Error::compile(message)
            .hint("correct the first error above, and build again")
            .into()),
    }
}
