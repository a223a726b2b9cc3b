//! `cargo gpu detect`.

use anyhow::Result;
use gpu_host::{
    toolkit::ToolkitRequest,
    trial::{self, VersionCheck},
};
use gpu_runner::machine::{
    Machine,
    gpus::{ExpectedArchs, require_gpus},
};

use crate::{
    detect::survey::MachineSurvey,
    flags::ToolkitFlags,
    lock_source::{LockSource, LockSourceFlags, nothing_to_compare_with},
    provision,
    ui::Ui,
};

/// Report the GPUs, driver, toolkits, libraries and MPI, and what `build` would choose
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu detect --expect 90 --check")]
pub(crate) struct DetectArgs {
    /// Exit 3 unless every visible GPU is of this arch, such as 90
    #[arg(long, value_name = "ARCH")]
    expect: Option<ExpectedArchs>,
    /// Fail if the toolkit or a library differs from gpu.lock or from what `lock --from-host`
    /// recorded, or if a trial kernel does not compile
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    source: LockSourceFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(crate) fn run(args: &DetectArgs, ui: &Ui) -> Result<()> {
    let source = LockSource::open(&args.source, ui)?;
    let request = ToolkitRequest::new(args.toolkit.toolkit.as_deref())?;
    let in_use = source.lock_in_use(&request)?;
    let machine = source.machine(ui, in_use.as_ref())?;
    let spinner = ui.spinner("Checking", "this machine");
    let mut report = MachineSurvey::gather(
        &source,
        in_use.as_ref(),
        &machine,
        &request,
        &args.toolkit.overrides(),
    )?;
    drop(spinner);
    report.errors_mut().for_each(|error| ui.reword_hint(error));
    ui.result(report.to_string().trim_end());
    ui.warn_all(report.warnings());
    ui.report(&report);

    if args.expect.is_some() {
        require_gpus(&report.driver, args.expect.as_ref())?;
    }
    if args.check {
        check(&source, &machine, &report, ui)?;
    }
    Ok(())
}

fn check(source: &LockSource, machine: &Machine, report: &MachineSurvey, ui: &Ui) -> Result<()> {
    if let Some(project) = source.project() {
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
    let has_snapshot = machine.check_libraries(ui)?;
    match source {
        LockSource::Absent if !has_snapshot => return Err(nothing_to_compare_with().into()),
        LockSource::Absent => ui.status("Checked", "against the snapshot"),
        _ if has_snapshot => ui.status("Checked", "against gpu.lock and the snapshot"),
        _ => ui.status("Checked", "against gpu.lock; there is no snapshot"),
    }
    Ok(())
}
