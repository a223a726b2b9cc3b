//! `cargo gpu init`.

use std::path::PathBuf;

use anyhow::Result;
use cargo_metadata::Package;
use gpu_core::{Error, did_you_mean};
use gpu_host::{files, files::near, project::Project};
use gpu_install::{Installer, NewLock};
use serde_json::json;

use crate::{
    failure::classify,
    flags::WorkspaceFlags,
    init::{self, InitPlan, Recording},
    project::LoadedProject,
    provision::Provisioner,
    ui::Ui,
    workspace::Workspace,
};

/// Set up a crate for its .cu files or a first kernel, or a CMake or Python project for `build`
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo new demo && cd demo && cargo gpu init && cargo gpu build"
)]
pub(crate) struct InitArgs {
    /// The package to set up [default: the one in this folder]
    #[arg(short, long, value_name = "NAME")]
    package: Option<String>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(crate) fn run(args: &InitArgs, ui: &Ui) -> Result<()> {
    let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
    let mut writer = Writer { provisioner, ui, flags: &args.workspace, before: Vec::new() };
    let (steps, next_command) = set_up(args, &mut writer).or_else(|error| {
        writer.undo()?;
        Err(error)
    })?;
    let written = Vec::from_iter(writer.before.iter().map(|(path, _)| path.to_string_lossy()));
    for (path, old) in &writer.before {
        ui.status(if old.is_some() { "Updated" } else { "Created" }, near(path).display());
    }
    if written.is_empty() {
        ui.status("Current", "the project is set up already");
    }
    for step in &steps {
        ui.result(step);
    }
    ui.result(format!("next: {next_command}"));
    ui.report(&json!({ "written": written, "steps": steps }));
    Ok(())
}

/// Gives what is left for the user to do, and the command to run then.
fn set_up(args: &InitArgs, writer: &mut Writer<'_>) -> Result<(Vec<String>, String)> {
    let (flags, ui) = (&args.workspace, writer.ui);
    if let Ok(found) = Project::discover(flags.manifest_path.as_deref())
        && !found.as_ref().is_some_and(|found| found.is_cargo_workspace)
    {
        let root = found.map_or_else(std::env::current_dir, |found| Ok(found.root))?;
        let project = LoadedProject::without_cargo(&root, flags)?;
        return writer.apply(&project, |installer| InitPlan::without_cargo(&project, installer));
    }
    let mut workspace = Workspace::open(flags)?;
    let package = &package(args, &workspace)?.clone();
    let is_for_maturin = init::lacks_table_for_maturin(&workspace.project);
    let has_old_builder = init::has_old_builder(package);
    let mut steps = Vec::new();
    if is_for_maturin || has_old_builder {
        let done = writer.apply(&workspace.project, |installer| {
            InitPlan::for_workspace(&workspace, installer)
        })?;
        workspace = reopen(flags)?;
        if is_for_maturin && has_old_builder {
            return Ok(done);
        }
        steps = done.0;
    }

    let recorded = has_old_builder.then(|| Recording::make(ui, &workspace, package)).transpose();
    ui.cancel.check()?;
    let recording = recorded.unwrap_or_else(|error| {
        steps.push(format!(
            "the old builder's calls could not be recorded, since {}; copy its defines, include \
             folders and flags to [package.metadata.gpu] yourself",
            classify(error).message
        ));
        None
    });
    let plan = |installer: &Installer<'_>| {
        InitPlan::for_crate(&workspace, package, recording.as_ref(), installer)
    };
    let (more_steps, next_command) = writer.apply(&workspace.project, plan)?;
    reopen(flags)?;
    steps.extend(more_steps);
    if let Some(recording) = recording {
        let failed = |error| vec![format!("the port does not build yet: {}", classify(error))];
        steps.extend(recording.compare().unwrap_or_else(failed));
    }
    Ok((steps, next_command))
}

/// Writes what plans ask for, and can put every file back.
struct Writer<'a> {
    provisioner: Provisioner<'a>,
    ui: &'a Ui,
    flags: &'a WorkspaceFlags,
    /// Each file that was written, and what it held before if it was there.
    before: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Writer<'_> {
    fn apply(
        &mut self,
        project: &LoadedProject,
        plan: impl FnOnce(&Installer<'_>) -> Result<InitPlan>,
    ) -> Result<(Vec<String>, String)> {
        let spinner = self.ui.spinner("Solving", "packages from conda-forge");
        let InitPlan { mut files, lock: NewLock { lock, warnings }, steps, next_command } =
            plan(&self.provisioner.installer()?)?;
        drop(spinner);
        self.ui.warn_all(warnings);

        let old = project.lock()?.map(|file| file.lock);
        if old.as_ref() != Some(&lock) {
            files.push((project.lock_path(), lock.to_string()));
        }
        if self.flags.is_locked() && !files.is_empty() {
            let error =
                Error::check("the project is not set up, and `--locked` forbids writing its files");
            return Err(error.hint("run it without `--locked` or `--frozen`").into());
        }
        for (path, text) in files {
            if self.before.iter().all(|(written, _)| *written != path) {
                self.before.push((path.clone(), std::fs::read(&path).ok()));
            }
            files::write_atomically(&path, text.as_bytes())?;
        }
        self.provisioner.announce(old.as_ref(), &lock);
        Ok((steps, next_command))
    }

    fn undo(&self) -> Result<()> {
        for (path, old) in &self.before {
            match old {
                Some(old) => files::write_if_changed(path, old)?,
                None => files::remove(path)?,
            }
        }
        Ok(())
    }
}

/// The policy makes a lone package the root of a workspace, which cargo may object to.
fn reopen(flags: &WorkspaceFlags) -> Result<Workspace> {
    Ok(Workspace::open(flags).map_err(|error| {
        classify(error).note("nothing was changed").hint(
            "a workspace has one root: take every `[workspace]` table out of the inner crates",
        )
    })?)
}

fn package<'a>(args: &InitArgs, workspace: &'a Workspace) -> Result<&'a Package> {
    let packages = &workspace.metadata.packages;
    let names = || packages.iter().map(|package| package.name.as_str());
    if let Some(name) = &args.package {
        let unknown = || {
            Error::input(format!("the workspace has no package `{name}`"))
                .hint(did_you_mean(name, names()))
        };
        return Ok(packages
            .iter()
            .find(|package| package.name == name.as_str())
            .ok_or_else(unknown)?);
    }
    let start =
        fs_err::canonicalize(args.workspace.manifest_path.as_deref().unwrap_or(".".as_ref()))?;
    let nearest = start.ancestors().find_map(|folder| {
        let manifest = folder.join("Cargo.toml").canonicalize().ok()?;
        packages
            .iter()
            .find(|package| package.manifest_path.canonicalize().is_ok_and(|path| path == manifest))
    });
    Ok(nearest.ok_or_else(|| {
        Error::input("this folder is the root of a workspace, and not a package")
            .hint(format!("choose one with `-p`: {}", gpu_core::join(names(), ", ")))
    })?)
}
