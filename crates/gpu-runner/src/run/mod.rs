//! The runner that `smoke` and `sanitize` share: here, from a bundle, or over ssh.

pub(crate) mod child;
mod ci;
pub(crate) mod interrupt;
pub(crate) mod process;
mod remote;

use std::{
    ffi::OsString,
    fmt::Display,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
use gpu_core::{Error, machine::Driver, vars};
use gpu_host::setup::Overrides;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::ci::{Item, Status};
use crate::{
    build::{Builder, Report as BuildReport},
    bundle::{self, Bundle, Program, Suite},
    cli::{Arguments, BuildFlags, ToolkitFlags, WorkspaceFlags},
    host::{self, Expected, Host, LIBRARY_PATH, Variable},
    provision::{Provisioner, Strictness},
    ui::Ui,
    workspace::Workspace,
};

#[derive(Debug, clap::Args)]
pub(crate) struct RunFlags {
    /// Exit 3 unless every visible GPU is of this arch
    #[arg(long, value_name = "ARCH")]
    expect: Option<Expected>,
    /// Run this bundle, a file or an unpacked folder, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["BuildFlags", "ToolkitFlags", "manifest_path"])]
    bundle: Option<PathBuf>,
    /// Run on this host, through your ssh and its config
    #[arg(long, value_name = "[USER@]HOST")]
    remote: Option<String>,
    /// How long each test may take [default: 120 for smoke, 600 for sanitize]
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// A variable for the tests, on top of the configured `env`
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<Variable>,
    /// Write a JUnit report, on failure too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

impl RunFlags {
    pub(crate) fn is_from_bundle(&self) -> bool {
        self.bundle.is_some()
    }
}

/// What `smoke` or `sanitize` adds to the runner.
pub(crate) trait Job {
    /// What ran, as far as it got. Its `Display` is the result for people.
    type Report: Default + Display + Serialize + DeserializeOwned;

    const NAME: &str;
    const TIMEOUT_SECONDS: u32;
    /// Such a job also gets line numbers in its kernels, and needs no kernel crate.
    const SANITIZES: bool;

    /// The cargo subcommand that builds what it runs, with its arguments.
    fn cargo_line(&self) -> (&'static str, Vec<OsString>);
    /// Its own arguments, for the same run on another host.
    fn remote_arguments(&self) -> Vec<OsString>;
    fn run(&self, stage: &Stage<'_>, report: &mut Self::Report) -> Result<()>;
    /// Takes over the files that a run on another host left in `folder`.
    fn adopt(&self, _folder: &Path, _home: &Path, _report: &mut Self::Report) -> Result<()> {
        Ok(())
    }
    fn items(report: &Self::Report) -> Vec<Item>;
}

/// A suite, and a machine that has been found fit to run it.
pub(crate) struct Stage<'a> {
    pub(crate) ui: &'a Ui,
    pub(crate) suite: &'a Suite,
    pub(crate) host: Host,
    pub(crate) driver: Driver,
    pub(crate) timeout: Duration,
    /// There is one if the job sanitizes.
    pub(crate) sanitizer: Option<PathBuf>,
    /// Where files for the user go by default.
    pub(crate) home: PathBuf,
}

impl Stage<'_> {
    /// `program`, set up to run a test as cargo would, with no skipping.
    pub(crate) fn for_test(&self, program: &Path, test: &Program) -> Command {
        let mut command = self.host.command(program);
        command.env(vars::REQUIRE, "1").env("CARGO_PKG_NAME", &test.package);
        command
            .env_remove(vars::SMOKE_LIST)
            .env_remove(vars::SMOKE_OUTCOME)
            .env_remove(vars::SMOKE_CONTROL);
        if let Some(folder) = &test.folder {
            command.current_dir(folder).env("CARGO_MANIFEST_DIR", folder);
        }
        command
    }
}

/// Runs the job, and gives its report in every form that was asked for, whatever became of it.
pub(crate) fn main<J: Job>(job: &J, flags: &RunFlags, ui: &Ui) -> Result<()> {
    let mut report = J::Report::default();
    let runner = Runner { job, flags, ui };
    let result = match &flags.bundle {
        Some(path) => runner.run_bundle(path, &mut report),
        None => runner.run_workspace(&mut report),
    };
    interrupt::check()?;
    let error = result.err().map(crate::classify);
    let text = report.to_string();
    if !text.is_empty() {
        ui.result(text.trim_end());
    }
    ui.report(&report);
    let written =
        ci::publish(ui, J::NAME, &J::items(&report), error.as_ref(), flags.junit.as_deref());
    error.map_or(written, |error| Err(error.into()))
}

struct Runner<'a, J> {
    job: &'a J,
    flags: &'a RunFlags,
    ui: &'a Ui,
}

impl<J: Job> Runner<'_, J> {
    fn run_bundle(&self, path: &Path, report: &mut J::Report) -> Result<()> {
        let (bundle, home) = (Bundle::open(path)?, PathBuf::new());
        if let Some(remote) = &self.flags.remote {
            return self.run_remotely(remote, &bundle, &home, report);
        }
        let pins = bundle.pins()?;
        let host = Host::new(
            Some((&pins.lock, &pins.locked)),
            host::resolve_env(&bundle.suite.env, &self.flags.env),
            None,
        )?;
        let driver = self.check_gpus(&host)?;
        host.check_libraries(self.ui)?;
        let sanitizer = match bundle.sanitizer() {
            None if J::SANITIZES => Some(self.provisioner()?.sanitizer(&pins.locked, None)?),
            carried => carried,
        };
        let stage = Stage {
            ui: self.ui,
            suite: &bundle.suite,
            host,
            driver,
            timeout: self.timeout(),
            sanitizer,
            home,
        };
        self.job.run(&stage, report)
    }

    fn run_workspace(&self, report: &mut J::Report) -> Result<()> {
        let Self { flags, ui, .. } = *self;
        let workspace = Workspace::open(&flags.workspace)?;
        if !J::SANITIZES {
            workspace.require_kernels()?;
        }
        let env = host::resolve_env(&workspace.project.policy.env, &flags.env);
        let mut overrides = Overrides { lineinfo: J::SANITIZES, ..flags.toolkit.overrides() };
        let mut strictness = Strictness::of(&workspace.project);
        let driver = match &flags.remote {
            Some(_) => {
                strictness = Strictness::Refuse("a bundle");
                overrides.default_to_locked();
                None
            }
            None => Some(self.check_gpus(&Host::new(None, env.clone(), None)?)?),
        };
        let builder = Builder::prepare(ui, &workspace, overrides, strictness)?;
        let mut host = Host::new(
            Some((&builder.lock.lock, &builder.locked)),
            env,
            Some(&workspace.project.root),
        )?;
        if driver.is_some() {
            host.check_libraries(ui)?;
        }
        let sanitizer = J::SANITIZES
            .then(|| self.provisioner()?.sanitizer(&builder.locked, Some(&builder.setup.toolkit)))
            .transpose()?;

        let (subcommand, arguments) = self.job.cargo_line();
        let built = builder.run(subcommand, &flags.build, &arguments)?;
        if !J::SANITIZES || !built.crates.is_empty() {
            built.require_kernels()?;
            ui.status("Verified", BuildReport::summary(&built));
        }
        let suite = Suite::new(&workspace, &builder, &built)?;
        let home = flags
            .build
            .target_dir
            .clone()
            .unwrap_or(workspace.metadata.target_directory.clone().into());
        let (Some(driver), None) = (driver, &flags.remote) else {
            let (bundle, _) = bundle::pack(suite, &builder.lock.lock, sanitizer.as_deref())?;
            return self.run_remotely(
                flags.remote.as_deref().unwrap_or_default(),
                &bundle,
                &home,
                report,
            );
        };
        host.prepend(LIBRARY_PATH, suite.library_folders.clone())?;
        self.job.run(
            &Stage { ui, suite: &suite, host, driver, timeout: self.timeout(), sanitizer, home },
            report,
        )
    }

    fn run_remotely(
        &self,
        host: &str,
        bundle: &Bundle,
        home: &Path,
        report: &mut J::Report,
    ) -> Result<()> {
        let mut arguments = Arguments(vec![J::NAME.into()]);
        arguments.values("--expect", self.flags.expect.iter().map(|it| gpu_core::join(&it.0, ",")));
        arguments.values("--timeout", self.flags.timeout.map(|it| it.to_string()));
        arguments.0.extend(self.job.remote_arguments());
        let env = host::resolve_env(&bundle.suite.env, &self.flags.env);
        let request = remote::Request {
            host,
            bundle,
            env,
            arguments: arguments.0,
            is_offline: self.flags.workspace.is_offline(),
        };
        let reply = remote::run(self.ui, &request)?;
        *report = serde_json::from_value(reply.report).unwrap_or_default();
        self.job.adopt(reply.files.path(), home, report)?;
        reply.error.map_or(Ok(()), |error: Error| Err(error.note(format!("on {host}")).into()))
    }

    fn check_gpus(&self, host: &Host) -> Result<Driver> {
        let _spinner = self.ui.spinner("Checking", "the driver");
        let driver = host.driver()?;
        host::require_gpus(&driver, self.flags.expect.as_ref())?;
        Ok(driver)
    }

    fn provisioner(&self) -> Result<Provisioner<'_>> {
        Provisioner::new(self.ui, self.flags.workspace.is_offline())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.flags.timeout.unwrap_or(J::TIMEOUT_SECONDS).into())
    }
}
