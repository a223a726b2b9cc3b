//! `cargo gpu detect`.

use anyhow::Result;
use gpu_host::{
    toolkit::ToolkitRequest,
    trial::{self, VersionCheck},
};
use gpu_runner::host::{
    gpus::{ExpectedArchs, require_gpus},
    machine::TestHost,
};

use crate::{
    detect::survey::MachineSurvey,
    flags::ToolkitFlags,
    origin::{Origin, OriginFlags, nothing_to_match},
    provision,
    ui::Ui,
};

/// Report the GPUs, driver, toolkits, libraries and MPI, and what `build` would choose
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu detect --expect 90 --check")]
pub(crate) struct DetectArgs {
    /// Exit 3 unless every visible GPU is of this arch
    #[arg(long, value_name = "ARCH")]
    expect: Option<ExpectedArchs>,
    /// Exit 3 if the toolkit or a library is off the lock or the snapshot, or no kernel compiles
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    origin: OriginFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(crate) fn run(args: &DetectArgs, ui: &Ui) -> Result<()> {
    let origin = Origin::open(&args.origin)?;
    let request = ToolkitRequest::new(args.toolkit.toolkit.as_deref())?;
    let in_use = origin.lock_in_use(&request)?;
    let host = origin.host(in_use.as_ref())?;
    let spinner = ui.spinner("Checking", "this machine");
    let report = MachineSurvey::gather(
        &origin,
        in_use.as_ref(),
        &host,
        &request,
        &args.toolkit.overrides(),
    )?;
    drop(spinner);
    ui.result(report.to_string().trim_end());
    ui.warn_all(report.warnings());
    ui.report(&report);

    if args.expect.is_some() {
        require_gpus(&report.driver, args.expect.as_ref())?;
    }
    if args.check {
        check(&origin, &host, &report, ui)?;
    }
    Ok(())
}

fn check(origin: &Origin, host: &TestHost, report: &MachineSurvey, ui: &Ui) -> Result<()> {
    if let Origin::Project(project) = origin {
        let stale = provision::staleness(project, project.lock()?.as_ref())?;
        if let Some(error) = stale.or(report.missing_toolkit.clone()) {
            return Err(error.into());
        }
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
