//! Gets a suite what it runs, from a workspace or a bundle, and shows its report.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use gpu_core::{Error, join, line_info::LineInfo, machine::Driver};
use gpu_host::setup::Overrides;
use gpu_runner::{
    bundle::{open::Bundle, pack::pack},
    ci::CiReport,
    command_line::CommandLine,
    host::{
        gpus::{ExpectedArchs, require_gpus},
        machine::{LIBRARY_PATH, TestHost},
        variables::{EnvAssignment, resolve_env},
    },
    interrupt,
    remote::{AfterRun, RemoteHost, RemoteRun},
    suite::{Suite, Testbed},
};

use crate::{
    build::{builder::Builder, tests_to_run, verified::VerifiedBuild},
    failure::classify,
    flags::{BuildFlags, TargetFlags, ToolkitFlags, WorkspaceFlags},
    provision::{Provisioner, Strictness},
    ui::Ui,
    workspace::Workspace,
};

#[derive(Debug, clap::Args)]
pub(crate) struct SuiteFlags {
    /// Exit 3 unless every visible GPU is of this arch
    #[arg(long, value_name = "ARCH")]
    expect: Option<ExpectedArchs>,
    /// Run this bundle, a file or an unpacked folder, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["BuildFlags", "ToolkitFlags"])]
    bundle: Option<PathBuf>,
    /// Run on this host: a name from `hosts`, or else a destination for your ssh
    #[arg(long, value_name = "HOST")]
    remote: Option<String>,
    /// Leave a rented pod for the next run, until its `max-minutes` are up
    #[arg(long)]
    keep: bool,
    /// How long each test may take [default: 120 for smoke, 600 otherwise]
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// A variable for the tests, on top of the configured `env`
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<EnvAssignment>,
    /// Leave launches unchecked, so that a test can pass without running a kernel
    #[arg(long)]
    no_watch: bool,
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

/// Which of cargo's tests to run.
#[derive(Debug, clap::Args)]
pub(crate) struct TestSelection {
    /// Run only the tests whose names hold this
    filter: Option<String>,
    /// Arguments for the test programs, such as --include-ignored
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl TestSelection {
    /// To a test program, a filter is one more argument.
    pub(crate) fn for_programs(&self) -> Result<Vec<String>, Error> {
        if self.arguments.iter().any(|word| word == "--bench") {
            return Err(
                Error::input("with `--bench`, a test passes without running").hint("leave it out")
            );
        }
        Ok(self.filter.iter().chain(&self.arguments).cloned().collect())
    }
}

/// Runs a suite on the programs that `cargo test` builds for these targets.
pub(crate) fn run_on_tests(
    suite: impl Suite,
    flags: &SuiteFlags,
    targets: &TargetFlags,
    ui: &Ui,
) -> Result<()> {
    let mut cargo_arguments = targets.for_cargo();
    if flags.bundle.is_some() && !cargo_arguments.0.is_empty() {
        let error = Error::input("a bundle's test programs were chosen when it was made");
        return Err(error
            .hint("select its tests by name, or pass that flag to `build --bundle`")
            .into());
    }
    cargo_arguments.words(["--no-run"]);
    SuiteCall { suite, cargo_subcommand: "test", cargo_arguments, flags, ui }.run()
}

pub(crate) struct SuiteCall<'a, S> {
    pub(crate) suite: S,
    /// With `cargo_arguments`, it builds what the suite runs.
    pub(crate) cargo_subcommand: &'static str,
    pub(crate) cargo_arguments: CommandLine,
    pub(crate) flags: &'a SuiteFlags,
    pub(crate) ui: &'a Ui,
}

impl<S: Suite> SuiteCall<'_, S> {
    /// Gives the report in every form that was asked for, whatever became of the run.
    pub(crate) fn run(&self) -> Result<()> {
        let mut report = S::Results::default();
        let result = self.run_where_asked(&mut report);
        interrupt::check()?;
        let error = result.err().map(classify);
        let text = report.to_string();
        if !text.is_empty() {
            self.ui.result(text.trim_end());
        }
        self.ui.report(&report);
        let for_ci = CiReport::new(S::NAME, S::ci_checks(&report), error.as_ref())
            .with_remark(S::ci_remark(&report));
        for line in for_ci.annotations() {
            self.ui.relay(line);
        }
        let written = for_ci.write(self.flags.junit.as_deref());
        error.map_or(written, |error| Err(error.into()))
    }

    fn run_where_asked(&self, report: &mut S::Results) -> Result<()> {
        let manifest_path = self.flags.workspace.manifest_path.as_deref();
        let host = self.flags.remote.as_ref().map(|name| RemoteHost::find(name, manifest_path));
        match (&self.flags.bundle, &host.transpose()?) {
            (None, None) => self.build_and_run_here(report),
            (None, Some(host)) => self.build_and_send(host, report),
            (Some(_), None) if manifest_path.is_some() => {
                let error =
                    Error::input("with `--bundle`, `--manifest-path` only serves `--remote`");
                Err(error.hint("leave out `--manifest-path`").into())
            }
            (Some(path), None) => self.run_bundle_here(path, report),
            (Some(path), Some(host)) => {
                self.send(&Bundle::open(path)?, host, Path::new(""), report)
            }
        }
    }

    fn run_bundle_here(&self, path: &Path, report: &mut S::Results) -> Result<()> {
        let bundle = Bundle::open(path)?;
        let (build, in_use) = (&bundle.build, bundle.lock_in_use()?);
        let host = TestHost::new(Some(&in_use), resolve_env(&build.env, &self.flags.env), None)?;
        let driver = self.check_gpus(&host)?;
        host.check_libraries(self.ui)?;
        let sanitizer = match bundle.sanitizer() {
            None if S::SANITIZES => Some(self.provisioner()?.sanitizer(&in_use.toolkit, None)?),
            carried => carried,
        };
        let (listener, timeout, output_folder) = (self.ui, self.timeout(), PathBuf::new());
        let should_watch = !self.flags.no_watch;
        self.suite.run(
            &Testbed {
                listener,
                build,
                host,
                driver,
                timeout,
                should_watch,
                sanitizer,
                output_folder,
            },
            report,
        )
    }

    fn build_and_run_here(&self, report: &mut S::Results) -> Result<()> {
        let workspace = self.workspace()?;
        let env = resolve_env(&workspace.project.policy.env, &self.flags.env);
        let driver = self.check_gpus(&TestHost::new(None, env, None)?)?;
        // Line numbers cost a second compile, so only the sources that have a finding get them.
        let mut sources = BTreeSet::new();
        let result = self.with_testbed(&workspace, &driver, LineInfo::Nowhere, |testbed, built| {
            let result = self.suite.run(testbed, report);
            sources = built.sources_of(&S::functions_without_lines(report));
            result
        });
        if result.is_err() && !sources.is_empty() && interrupt::check().is_ok() {
            self.ui.status("Locating", format!("the findings in {}", join(&sources, ", ")));
            let add_lines = |testbed: &Testbed<'_>, _: &_| self.suite.add_lines(testbed, report);
            if let Err(error) =
                self.with_testbed(&workspace, &driver, LineInfo::Sources(sources), add_lines)
            {
                self.ui
                    .warn(format!("the findings have no lines, since {}", classify(error).message));
            }
        }
        result
    }

    /// Builds, and calls `run` while nothing else may change what was built.
    fn with_testbed(
        &self,
        workspace: &Workspace,
        driver: &Driver,
        line_info: LineInfo,
        run: impl FnOnce(&Testbed<'_>, &VerifiedBuild) -> Result<()>,
    ) -> Result<()> {
        let project = &workspace.project;
        let builder = Builder::prepare(
            self.ui,
            workspace,
            self.overrides(line_info),
            Strictness::of(project),
        )?;
        let env = resolve_env(&project.policy.env, &self.flags.env);
        let mut host = TestHost::new(Some(&builder.in_use), env, Some(&project.root))?;
        host.check_libraries(self.ui)?;
        let sanitizer = self.sanitizer(&builder)?;
        let built = self.build(&builder)?;
        host.prepend(LIBRARY_PATH, built.library_folders.clone())?;
        let testbed = Testbed {
            listener: self.ui,
            build: &tests_to_run::describe(&builder, &built)?,
            host,
            driver: driver.clone(),
            timeout: self.timeout(),
            should_watch: !self.flags.no_watch,
            sanitizer,
            output_folder: workspace.target_folder(&self.flags.build),
        };
        let result = run(&testbed, &built);
        // A pass or a failure of other code says nothing of this build.
        built.guard.check_unchanged()?;
        result
    }

    fn build_and_send(&self, host: &RemoteHost, report: &mut S::Results) -> Result<()> {
        let workspace = self.workspace()?;
        // A second build would keep a rented GPU waiting.
        let line_info = if S::SANITIZES { LineInfo::Everywhere } else { LineInfo::Nowhere };
        let builder = Builder::prepare_for_bundle(self.ui, &workspace, self.overrides(line_info))?;
        let sanitizer = self.sanitizer(&builder)?;
        let built = self.build(&builder)?;
        let build = tests_to_run::describe(&builder, &built)?;
        let (bundle, _) = pack(build, &builder.in_use.lock, sanitizer.as_deref())?;
        built.guard.check_unchanged()?;
        // The bundle has copies, so other builds need not wait for the host.
        drop(built);
        self.send(&bundle, host, &workspace.target_folder(&self.flags.build), report)
    }

    fn send(
        &self,
        bundle: &Bundle,
        host: &RemoteHost,
        output_folder: &Path,
        report: &mut S::Results,
    ) -> Result<()> {
        let mut suite_flags = CommandLine::default();
        suite_flags.values("--expect", self.flags.expect.iter().map(|archs| join(&archs.0, ",")));
        suite_flags.values("--timeout", self.flags.timeout.map(|seconds| seconds.to_string()));
        suite_flags.switch("--no-watch", self.flags.no_watch);
        let mut common_flags = CommandLine::default();
        common_flags.switch("--quiet", self.ui.is_quiet);
        common_flags.switch("--offline", self.flags.workspace.is_offline());
        let env = resolve_env(&bundle.build.env, &self.flags.env);
        let after = if self.flags.keep { AfterRun::Keep } else { AfterRun::Release };
        let remote =
            RemoteRun { host, after, bundle, env, suite_flags, common_flags, output_folder };
        remote.run(&self.suite, self.ui, report)
    }

    fn workspace(&self) -> Result<Workspace> {
        let workspace = Workspace::open(&self.flags.workspace)?;
        if S::NEEDS_KERNEL_CRATE {
            workspace.require_kernels()?;
        }
        Ok(workspace)
    }

    fn build(&self, builder: &Builder<'_>) -> Result<VerifiedBuild> {
        let built = builder.run(self.cargo_subcommand, &self.flags.build, &self.cargo_arguments)?;
        if S::NEEDS_KERNEL_CRATE || !built.crates.is_empty() {
            built.announce(self.ui)?;
        }
        Ok(built)
    }

    fn sanitizer(&self, builder: &Builder<'_>) -> Result<Option<PathBuf>> {
        let find =
            || self.provisioner()?.sanitizer(&builder.in_use.toolkit, Some(&builder.setup.toolkit));
        S::SANITIZES.then(find).transpose()
    }

    fn check_gpus(&self, host: &TestHost) -> Result<Driver> {
        let _spinner = self.ui.spinner("Checking", "the driver");
        let driver = host.driver()?;
        require_gpus(&driver, self.flags.expect.as_ref())?;
        Ok(driver)
    }

    fn overrides(&self, line_info: LineInfo) -> Overrides {
        Overrides { line_info, ..self.flags.toolkit.overrides_with(&self.flags.build) }
    }

    fn provisioner(&self) -> Result<Provisioner<'_>> {
        Provisioner::new(self.ui, self.flags.workspace.is_offline())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.flags.timeout.unwrap_or(S::TIMEOUT_SECONDS).into())
    }
}
