//! Runs a suite from a bundle: for `--bundle`, and on the far side of `--remote`.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use gpu_bundle::Bundle;
use gpu_process::Supervisor;
use gpu_remote::{RemoteReply, RemoteRequest, protocol};
use gpu_runner::{
    Report, RunRequest, Testbed,
    machine::{Machine, env_flags::resolve_env},
};

use crate::{failure::classify, flags::OutputFlags, provision::Provisioner, ui::Ui};

pub(super) struct BundleRun<'a> {
    pub(super) request: &'a RunRequest,
    pub(super) bundle: &'a Bundle,
    pub(super) env: BTreeMap<String, String>,
    pub(super) is_offline: bool,
    pub(super) log_folder: &'a Path,
    pub(super) users_folder: Option<&'a Path>,
}

impl BundleRun<'_> {
    pub(super) fn run(self, ui: &Ui, supervisor: &Supervisor, report: &mut Report) -> Result<()> {
        let Self { request, bundle, env, is_offline, log_folder, users_folder } = self;
        let in_use = bundle.lock_in_use()?;
        let machine = Machine::new(supervisor, Some(&in_use), env, None)?;
        let driver = super::check_gpus(request, &machine, ui)?;
        machine.check_libraries(ui)?;
        let sanitizer = match bundle.sanitizer() {
            None if request.suite.is_sanitize() => {
                Some(Provisioner::new(ui, is_offline)?.sanitizer(&in_use.toolkit, None)?)
            }
            carried => carried,
        };
        let testbed = Testbed {
            listener: ui,
            build: &bundle.build,
            machine,
            driver,
            sanitizer,
            log_folder,
            users_folder,
        };
        gpu_runner::run(request, &testbed, report)
    }
}

/// What this program does on a remote. The run's own error goes into the reply, and is not printed.
pub(crate) fn serve_remote(supervisor: &Supervisor) -> Result<()> {
    let RemoteRequest { run: request, is_quiet, is_offline } = RemoteRequest::read()?;
    let ui = Ui::new(
        &OutputFlags {
            quiet: is_quiet,
            color: Some(clap::ColorChoice::Never),
            ..OutputFlags::default()
        },
        &supervisor.cancel,
    );
    let mut report = Report::new(&request);
    let mut run = || {
        let bundle = &Bundle::open(protocol::BUNDLE.as_ref(), &supervisor.cancel)?;
        Provisioner::new(&ui, is_offline)?.sync_bundle(bundle)?;
        let (env, log_folder) =
            (resolve_env(&bundle.build.env, &[]), &std::path::absolute(protocol::LOGS)?);
        BundleRun { request: &request, bundle, env, is_offline, log_folder, users_folder: None }
            .run(&ui, supervisor, &mut report)
    };
    let error = run().err().map(classify);
    supervisor.cancel.check()?;
    RemoteReply { report, error, warnings: ui.warnings() }.write()
}
