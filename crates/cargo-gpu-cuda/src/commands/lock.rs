//! `cargo gpu lock`.

use anyhow::Result;
use gpu_host::lockfile::LockFile;
use serde_json::json;

use crate::{
    cli::WorkspaceFlags,
    provision::{self, Provisioner},
    ui::Ui,
    workspace::Workspace,
};

/// Write or check gpu.lock
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu lock --check")]
pub(crate) struct Args {
    /// Write nothing, and exit 1 if the lock is missing or behind Cargo.toml
    #[arg(long, conflicts_with = "update")]
    check: bool,
    /// Move every pin to the newest build that Cargo.toml allows
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let workspace = Workspace::open(&args.workspace)?;
    let before = workspace.lock()?;
    if args.check
        && let Some(stale) = provision::staleness(&workspace, before.as_ref())?
    {
        return Err(stale.into());
    }
    let LockFile { path, lock, .. } =
        Provisioner::new(ui, args.workspace.is_offline())?.lock(&workspace, args.update)?;
    let is_changed = before.is_none_or(|before| before.lock != lock);
    ui.status(if is_changed { "Wrote" } else { "Current" }, crate::ui::near(&path).display());
    let toolkits = lock
        .toolkits
        .iter()
        .map(|it| json!({ "release": it.release, "platform": it.platform, "nvcc": it.nvcc }));
    ui.report(&json!({ "path": path.to_string_lossy(), "changed": is_changed, "archs": lock.archs, "toolkits": Vec::from_iter(toolkits) }));
    Ok(())
}
