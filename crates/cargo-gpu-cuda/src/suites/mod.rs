//! Sends a suite's request to where it runs, and gives its report in every form that was asked for.

mod building;
pub(crate) mod flags;
pub(crate) mod from_bundle;

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_bundle::Bundle;
use gpu_core::{Error, machine::Driver};
use gpu_host::files;
use gpu_process::Supervisor;
use gpu_remote::{AfterRun, Remote, RemoteRequest, RemoteRun};
use gpu_runner::{
    Report, RunRequest,
    machine::{Machine, env_flags::resolve_env, gpus::require_gpus},
    report::github,
};

use self::{flags::SuiteFlags, from_bundle::BundleRun};
use crate::{failure::classify, flags::TargetFlags, ui::Ui};

struct SuiteRun<'a> {
    request: RunRequest,
    flags: &'a SuiteFlags,
    targets: &'a TargetFlags,
    log_folder: Option<&'a Path>,
    ui: &'a Ui,
    supervisor: Supervisor,
}

/// `log_folder` is the value of `--log-dir`.
pub(crate) fn run(
    request: RunRequest,
    flags: &SuiteFlags,
    targets: &TargetFlags,
    log_folder: Option<&Path>,
    ui: &Ui,
) -> Result<()> {
    let supervisor = Supervisor::new(ui.cancel.clone());
    SuiteRun { request, flags, targets, log_folder, ui, supervisor }.run()
}

impl SuiteRun<'_> {
    fn run(&self) -> Result<()> {
        let (mut report, junit) = (Report::new(&self.request), self.flags.junit.as_deref());
        if let Some(path) = junit {
            self.ui.reserve_stdout_for(path)?;
            // An earlier run's file would look green if this run were killed.
            if path.is_file() && !files::is_stream(path) {
                write_junit(path, &report, Some(&Error::machine("the run did not finish")))?;
            }
        }
        let result =
            self.check_flags().map_err(Into::into).and_then(|()| self.dispatch(&mut report));
        self.supervisor.cancel.check()?;

        let error = result.err().map(classify);
        let text = report.to_string();
        if !text.is_empty() {
            self.ui.result(text.trim_end());
        }
        self.ui.report(&report.json());
        report.annotations(error.as_ref()).iter().for_each(|line| self.ui.relay(line));
        let written = github::add_to_summary(&report.step_summary(error.as_ref()))
            .and(junit.map_or(Ok(()), |path| write_junit(path, &report, error.as_ref())));
        error.map_or(written, |error| Err(error.into()))
    }

    fn check_flags(&self) -> Result<(), Error> {
        let SuiteFlags { bundle, remote, workspace, .. } = self.flags;
        let runs_nothing = |word: &&String| ["--bench", "--list"].contains(&word.as_str());
        if let Some(flag) = self.request.arguments.iter().find(runs_nothing) {
            return Err(
                Error::input(format!("with `{flag}`, no test would run")).hint("leave it out")
            );
        }
        if self.request.command.is_some() && !self.targets.is_empty() {
            return Err(Error::input(
                "`--command` runs alone, so it takes no flag that selects cargo's tests",
            )
            .hint("leave one of them out"));
        }
        if bundle.is_some() && !self.targets.is_empty() {
            return Err(Error::input("a bundle's test programs were chosen when it was made")
                .hint("select its tests by name, or pass that flag to `build --bundle`"));
        }
        if bundle.is_some() && remote.is_none() && workspace.manifest_path.is_some() {
            return Err(Error::input("with `--bundle`, `--manifest-path` only serves `--remote`")
                .hint("leave out `--manifest-path`"));
        }
        Ok(())
    }

    fn dispatch(&self, report: &mut Report) -> Result<()> {
        let Self { request, flags, ui, supervisor, .. } = self;
        let manifest_path = flags.workspace.manifest_path.as_deref();
        let remote =
            flags.remote.as_ref().map(|name| Remote::find(name, manifest_path, supervisor));
        let remote = remote.transpose()?;
        let (bundle, output_folder) = match (&flags.bundle, &remote) {
            (None, None) => return self.build_and_run(report),
            (None, Some(_)) => self.build_bundle()?,
            (Some(path), _) => (Bundle::open(path, &supervisor.cancel)?, PathBuf::new()),
        };
        let (bundle, log_folder) = (&bundle, &self.log_folder(&output_folder)?);
        let (env, is_offline) =
            (resolve_env(&bundle.build.env, &flags.env), flags.workspace.is_offline());
        let Some(remote) = &remote else {
            let here = std::env::current_dir()?;
            let users_folder = Some(here.as_path());
            return BundleRun { request, bundle, env, is_offline, log_folder, users_folder }
                .run(ui, supervisor, report);
        };
        let request = RemoteRequest { run: request.clone(), is_quiet: ui.is_quiet, is_offline };
        let after = if flags.keep { AfterRun::Keep } else { AfterRun::Release };
        RemoteRun { remote, request, bundle, env, after, log_folder }.run(*ui, supervisor, report)
    }

    fn log_folder(&self, output_folder: &Path) -> std::io::Result<PathBuf> {
        std::path::absolute(self.log_folder.unwrap_or(&output_folder.join("sanitizer-logs")))
    }
}

fn check_gpus(request: &RunRequest, machine: &Machine, ui: &Ui) -> Result<Driver> {
    let _spinner = ui.spinner("Checking", "the driver");
    let driver = machine.driver()?;
    require_gpus(&driver, request.expect.as_ref())?;
    Ok(driver)
}

fn write_junit(path: &Path, report: &Report, error: Option<&Error>) -> Result<()> {
    Ok(files::write_atomically(&std::path::absolute(path)?, report.junit(error)?.as_bytes())?)
}
