//! `cargo gpu sync`.

use anyhow::Result;
use gpu_host::toolkit::Request;
use serde_json::json;

use crate::{cli::WorkspaceFlags, provision::Provisioner, ui::Ui, workspace::Workspace};

/// Make this machine match gpu.lock
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu sync --locked --toolkit 12.9")]
pub(crate) struct Args {
    /// Only this locked toolkit [default: all of them]
    #[arg(long, value_name = "VERSION")]
    toolkit: Option<String>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let workspace = Workspace::open(&args.workspace)?;
    let provisioner = Provisioner::new(ui, args.workspace.is_offline())?;
    let lock = provisioner.lock(&workspace, false)?.lock;
    let requests = match Request::new(args.toolkit.as_deref())? {
        Request::Default => {
            lock.requirements.toolkit.iter().copied().map(Request::Release).collect()
        }
        one => vec![one],
    };
    let mut toolkits = Vec::new();
    for request in requests {
        let locked = request.entry(&lock, &provisioner.store)?;
        let toolkit = provisioner.toolkit(locked, &request)?;
        provisioner.libraries(locked)?;
        ui.result(&toolkit);
        toolkits.push(json!({ "release": locked.release, "nvcc": locked.nvcc, "path": toolkit.root.to_string_lossy() }));
    }
    ui.report(&json!({ "toolkits": toolkits }));
    Ok(())
}
