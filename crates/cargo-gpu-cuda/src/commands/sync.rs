//! `cargo gpu sync`.

use anyhow::Result;

use gpu_host::toolkit::ToolkitRequest;
use gpu_install::Refresh;
use gpu_probe::snapshot::RecordedCopy;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    origin::{Origin, OriginFlags, nothing_to_match},
    project::GpuProject,
    provision::Provisioner,
    ui::Ui,
};

/// Make this machine match gpu.lock and its snapshot
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu sync --locked --toolkit 12.9")]
pub(crate) struct SyncArgs {
    /// Only this locked toolkit [default: all of them]
    #[arg(long, value_name = "VERSION")]
    toolkit: Option<String>,
    /// Change nothing outside the store: leave a drifted library as it is
    #[arg(long)]
    store_only: bool,
    #[command(flatten)]
    origin: OriginFlags,
}

#[derive(Default, Serialize)]
struct SyncReport {
    toolkits: Vec<Value>,
    restored: Vec<RecordedCopy>,
}

pub(crate) fn run(args: &SyncArgs, ui: &Ui) -> Result<()> {
    let (origin, request) =
        (Origin::open(&args.origin)?, ToolkitRequest::new(args.toolkit.as_deref())?);
    let provisioner = Provisioner::new(ui, args.origin.workspace.is_offline())?;
    let mut report = SyncReport::default();
    match &origin {
        Origin::Project(project) => report.toolkits = install(&provisioner, project, &request, ui)?,
        Origin::Bundle(bundle) => {
            let locked = bundle.lock_in_use()?.toolkit;
            provisioner.mend(&locked)?;
            provisioner.libraries(&locked)?;
        }
        Origin::Nowhere => {}
    }
    ui.report(&report);
    if args.store_only {
        return Ok(());
    }

    let host = origin.host(origin.lock_in_use(&request)?.as_ref())?;
    match (host.snapshot()?, &origin) {
        (Some(snapshot), _) => {
            // pip reads this as its `--no-index`.
            let offline = args.origin.workspace.is_offline().then_some(("PIP_NO_INDEX", "1"));
            let _spinner = ui.spinner("Checking", "libraries");
            let prober = host.prober()?.envs(offline);
            report.restored =
                snapshot.restore(&prober, &host.pinned, |owner| ui.status("Restoring", owner))?;
        }
        (None, Origin::Nowhere) => return Err(nothing_to_match().into()),
        (None, _) => {}
    }
    for library in &report.restored {
        ui.result(format!("restored {library}"));
    }
    ui.report(&report);
    Ok(())
}

fn install(
    provisioner: &Provisioner<'_>,
    project: &GpuProject,
    request: &ToolkitRequest,
    ui: &Ui,
) -> Result<Vec<Value>> {
    let lock = provisioner.lock(project, Refresh::Nothing)?;
    let requests = match request {
        ToolkitRequest::Default => {
            lock.lock.requirements.toolkit.iter().copied().map(ToolkitRequest::Release).collect()
        }
        one => vec![one.clone()],
    };
    let install = |request: &ToolkitRequest| {
        let lock = provisioner.with_installable_toolkit(project, lock.clone(), request)?.lock;
        let locked = request.entry(&lock, &provisioner.store)?;
        provisioner.mend(locked)?;
        let toolkit = provisioner.toolkit(locked, request)?;
        provisioner.host_compiler(locked)?;
        provisioner.libraries(locked)?;
        ui.result(&toolkit);
        Ok(
            json!({ "release": locked.release, "nvcc": locked.nvcc, "path": toolkit.root.to_string_lossy() }),
        )
    };
    requests.iter().map(install).collect()
}
