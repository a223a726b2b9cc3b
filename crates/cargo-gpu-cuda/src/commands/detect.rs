//! `cargo gpu detect`.

use anyhow::Result;
use gpu_host::{
    toolkit::ToolkitRequest,
    trial::{self, VersionCheck},
};

use super::sync::nothing_to_match;
use crate::{
    cli::ToolkitFlags,
    detect::Report,
    host::{self, Expected, Host},
    origin::{Origin, OriginFlags},
    provision,
    ui::Ui,
};

/// Report the GPUs, driver, toolkits, libraries and MPI, and what `build` would choose
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu detect --expect 90 --check")]
pub(crate) struct Args {
    /// Exit 3 unless every visible GPU is of this arch
    #[arg(long, value_name = "ARCH")]
    expect: Option<Expected>,
    /// Exit 3 if the toolkit or a library is off the lock or the snapshot, or no kernel compiles
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    origin: OriginFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let origin = Origin::open(&args.origin)?;
    let request = ToolkitRequest::new(args.toolkit.toolkit.as_deref())?;
    let pins = origin.pins(&request)?;
    let host = origin.host(pins.as_ref())?;
    let spinner = ui.spinner("Checking", "this machine");
    let report =
        Report::gather(&origin, pins.as_ref(), &host, &request, &args.toolkit.overrides())?;
    drop(spinner);
    ui.result(report.to_string().trim_end());
    report.warnings().iter().for_each(|warning| ui.warn(warning));
    ui.report(&report);

    if args.expect.is_some() {
        host::require_gpus(&report.driver, args.expect.as_ref())?;
    }
    if args.check {
        check(&origin, &host, &report, ui)?;
    }
    Ok(())
}

fn check(origin: &Origin, host: &Host, report: &Report, ui: &Ui) -> Result<()> {
    if let Origin::Project(project) = origin {
        let stale = provision::staleness(project, project.lock()?.as_ref())?;
        stale.or(report.missing_toolkit.clone()).map_or(Ok(()), Err)?;
        if let Some(chosen) = report.compilers.clone() {
            let (toolkit, host_compiler) = chosen?;
            let _spinner = ui.spinner("Checking", "the host compiler");
            trial::compile_empty_kernel(&toolkit, &host_compiler, VersionCheck::Enforced)?;
        }
    }
    let has_snapshot = host.check_libraries(ui)?;
    match origin {
        Origin::Nowhere if !has_snapshot => return Err(nothing_to_match().into()),
        Origin::Nowhere => ui.status("Checked", "against the snapshot"),
        _ if has_snapshot => ui.status("Checked", "against gpu.lock and the snapshot"),
        _ => ui.status("Checked", "against gpu.lock; there is no snapshot"),
    }
    Ok(())
}
