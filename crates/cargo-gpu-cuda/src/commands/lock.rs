//! `cargo gpu lock`.

use anyhow::Result;
use gpu_core::Error;
use gpu_host::{files::near, lockfile::LockFile, toolkit::ToolkitRequest};
use gpu_install::Refresh;
use gpu_probe::snapshot::Snapshot;
use serde_json::json;

use crate::{
    lock_source::{LockSource, LockSourceFlags},
    provision::{self, Provisioner},
    ui::Ui,
    workspace::Workspace,
};

/// Write or check gpu.lock, or take a snapshot of this machine's libraries
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu lock --check")]
pub(crate) struct LockArgs {
    /// Write nothing, and exit 1 if gpu.lock is missing or does not match Cargo.toml
    #[arg(long, conflicts_with_all = ["update", "from_host"])]
    check: bool,
    /// Update every locked package to the newest build that Cargo.toml allows
    #[arg(long, conflicts_with = "from_host")]
    update: bool,
    /// Take a snapshot of this machine's libraries that gpu.lock does not pin, such as NCCL, for
    /// `detect --check` to compare with and `sync` to restore
    #[arg(long)]
    from_host: bool,
    /// With --from-host, the locked CUDA release whose pinned libraries apply [default: the first]
    #[arg(long, value_name = "VERSION", requires = "from_host")]
    toolkit: Option<String>,
    #[command(flatten)]
    source: LockSourceFlags,
}

pub(crate) fn run(args: &LockArgs, ui: &Ui) -> Result<()> {
    match &args.source.bundle {
        _ if args.from_host => snapshot(args, ui),
        Some(_) => Err(Error::input("a bundle's lock cannot change")
            .hint("leave out `--bundle`, or add `--from-host` to record this machine's libraries")
            .into()),
        None => lock(args, ui),
    }
}

fn lock(args: &LockArgs, ui: &Ui) -> Result<()> {
    let project = match LockSource::open(&args.source, ui)? {
        LockSource::Project(project) => *project,
        LockSource::Workspace(workspace) => workspace.project,
        _ => Workspace::open(&args.source.workspace)?.project,
    };
    let before = project.lock()?;
    if args.check
        && let Some(stale) = provision::staleness(&project, before.as_ref())?
    {
        return Err(stale.into());
    }
    let provisioner = Provisioner::new(ui, project.flags.is_offline())?;
    let refresh = if args.update {
        Refresh::Everything
    } else if args.check {
        Refresh::Nothing
    } else {
        Refresh::MissingPackages
    };
    let LockFile { path, lock, .. } = provisioner.lock(&project, refresh)?;
    let is_changed = before.is_none_or(|before| before.lock != lock);
    ui.status(if is_changed { "Wrote" } else { "Current" }, near(&path).display());
    let toolkits = lock.toolkits.iter().map(
        |entry| json!({ "release": entry.release, "platform": entry.platform, "nvcc": entry.nvcc }),
    );
    let toolkits: Vec<_> = toolkits.collect();
    ui.report(&json!({ "path": path.to_string_lossy(), "changed": is_changed, "archs": lock.archs, "toolkits": toolkits }));
    Ok(())
}

fn snapshot(args: &LockArgs, ui: &Ui) -> Result<()> {
    let source = LockSource::open(&args.source, ui)?;
    let machine = source.machine(
        ui,
        source.lock_in_use(&ToolkitRequest::new(args.toolkit.as_deref())?)?.as_ref(),
    )?;
    let spinner = ui.spinner("Checking", "libraries");
    let snapshot = Snapshot::take(&machine.prober()?, &machine.pinned)?;
    drop(spinner);
    let path = std::path::absolute(machine.snapshot_path())?;
    snapshot.write(&path)?;
    for library in &snapshot.libraries {
        ui.result(library);
    }
    if snapshot.libraries.is_empty() {
        ui.result("this machine has no library to record");
    }
    ui.status("Wrote", near(&path).display());
    ui.report(&json!({ "path": path.to_string_lossy(), "libraries": snapshot.libraries }));
    Ok(())
}
