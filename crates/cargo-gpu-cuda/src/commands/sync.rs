//! `cargo gpu sync`.

use anyhow::Result;
use gpu_host::toolkit::ToolkitRequest;
use gpu_install::Refresh;
use gpu_probe::snapshot::RecordedCopy;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    lock_source::{LockSource, LockSourceFlags, nothing_to_compare_with},
    project::LoadedProject,
    provision::Provisioner,
    ui::Ui,
};

/// Install what gpu.lock names, and restore the libraries that `lock --from-host` recorded
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu sync --locked --toolkit 12.9")]
pub(crate) struct SyncArgs {
    /// Install only this locked CUDA release, such as 12.9 [default: all of them]
    #[arg(long, value_name = "VERSION")]
    toolkit: Option<String>,
    /// Install only into cargo gpu's own store, and restore none of the machine's libraries
    #[arg(long)]
    store_only: bool,
    #[command(flatten)]
    source: LockSourceFlags,
}

#[derive(Default, Serialize)]
struct SyncReport {
    toolkits: Vec<Value>,
    restored: Vec<RecordedCopy>,
}

pub(crate) fn run(args: &SyncArgs, ui: &Ui) -> Result<()> {
    let (source, request) =
        (LockSource::open(&args.source, ui)?, ToolkitRequest::new(args.toolkit.as_deref())?);
    let provisioner = Provisioner::new(ui, args.source.workspace.is_offline())?;
    let mut report = SyncReport::default();
    if let Some(project) = source.project() {
        report.toolkits = install(&provisioner, project, &request, ui)?;
    } else if let LockSource::Bundle(bundle) = &source {
        provisioner.sync_bundle(bundle)?;
    }
    ui.report(&report);
    if args.store_only {
        return Ok(());
    }

    let machine = source.machine(ui, source.lock_in_use(&request)?.as_ref())?;
    match (machine.snapshot()?, &source) {
        (Some(snapshot), _) => {
            // pip reads this as its `--no-index`.
            let offline = args.source.workspace.is_offline().then_some(("PIP_NO_INDEX", "1"));
            let _spinner = ui.spinner("Checking", "libraries");
            let prober = machine.prober()?.envs(offline);
            report.restored = snapshot
                .restore(&prober, &machine.pinned, |owner| ui.status("Restoring", owner))?;
        }
        (None, LockSource::Absent) => return Err(nothing_to_compare_with().into()),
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
    project: &LoadedProject,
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
        provisioner.repair(locked)?;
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
