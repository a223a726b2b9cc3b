//! `cargo gpu init`.

use std::path::PathBuf;

use anyhow::Result;
use cargo_metadata::Package;
use gpu_core::{Error, did_you_mean};
use gpu_host::{files, files::near};
use gpu_install::NewLock;
use serde_json::json;

use crate::{
    failure::classify, flags::WorkspaceFlags, init::InitPlan, provision::Provisioner, ui::Ui,
    workspace::Workspace,
};

/// Set up a crate: configure its .cu files, or give it a first kernel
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
    let workspace = Workspace::open(&args.workspace)?;
    let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
    let package = package(args, &workspace)?;
    let spinner = ui.spinner("Solving", "packages from conda-forge");
    let InitPlan { mut files, lock: NewLock { lock, warnings }, steps, next_command } =
        InitPlan::new(&workspace, package, &provisioner.installer()?)?;
    drop(spinner);
    ui.warn_all(warnings);

    let old = workspace.project.lock()?.map(|file| file.lock);
    if old.as_ref() != Some(&lock) {
        files.push((workspace.project.lock_path(), lock.to_string()));
    }
    if args.workspace.is_locked() && !files.is_empty() {
        return Err(Error::check(
            "the crate is not set up, and `--locked` forbids writing its files",
        )
        .hint("run it without `--locked` or `--frozen`")
        .into());
    }
    let before: Vec<_> = files.iter().map(|(path, _)| std::fs::read(path).ok()).collect();
    if let Err(error) = write(&files, &args.workspace) {
        for ((path, _), old) in files.iter().zip(&before) {
            match old {
                Some(old) => files::write_if_changed(path, old)?,
                None => files::remove(path)?,
            }
        }
        return Err(error);
    }
    provisioner.announce(old.as_ref(), &lock);
    for ((path, _), old) in files.iter().zip(&before) {
        ui.status(if old.is_some() { "Updated" } else { "Created" }, near(path).display());
    }
    if files.is_empty() {
        ui.status("Current", format!("{} is set up already", package.name));
    }
    for step in &steps {
        ui.result(step);
    }
    ui.result(format!("next: {next_command}"));
    let written: Vec<_> = files.iter().map(|(path, _)| path.to_string_lossy()).collect();
    ui.report(&json!({ "written": written, "steps": steps }));
    Ok(())
}

/// The policy makes a lone package the root of a workspace, which cargo may object to.
fn write(files: &[(PathBuf, String)], flags: &WorkspaceFlags) -> Result<()> {
    files.iter().try_for_each(|(path, text)| files::write_atomically(path, text.as_bytes()))?;
    let reread = Workspace::open(flags).map_err(classify);
    Ok(reread.map(drop).map_err(|error| {
        error.note("nothing was changed").hint(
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
