//! Builds what a suite runs, to run it on this machine or to pack it for a remote.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use gpu_bundle::{Bundle, TestBuild};
use gpu_core::{line_info::LineInfo, machine::Driver};
use gpu_host::{search_path::LIBRARY_PATH, setup::Overrides};
use gpu_runner::{
    Report, Suite, Testbed,
    machine::{Machine, env_flags::resolve_env},
};
use itertools::Itertools;

use super::SuiteRun;
use crate::{
    build::{
        builder::Builder, doctests, prepared::Prepared, tests_to_run, verified::VerifiedBuild,
    },
    failure::classify,
    provision::{Provisioner, Strictness},
    workspace::Workspace,
};

/// Under the log folder, for the runs with line numbers.
const SECOND_LOG_FOLDER: &str = "with-lines";

impl SuiteRun<'_> {
    pub(super) fn build_and_run(&self, report: &mut Report) -> Result<()> {
        let (request, workspace) = (&self.request, &self.workspace()?);
        let env = resolve_env(&workspace.project.policy.env, &self.flags.env);
        let driver = &super::check_gpus(
            request,
            &Machine::new(&self.supervisor, None, env, None)?,
            self.ui,
        )?;
        // Line numbers cost a second compile, so only the sources that have a finding get them.
        let mut sources = BTreeSet::new();
        let result = self.with_testbed(workspace, driver, LineInfo::Nowhere, |testbed, built| {
            let result = gpu_runner::run(request, testbed, report);
            sources = built.sources_defining(&report.functions_without_lines());
            result
        });
        if result.is_err() && !sources.is_empty() && self.supervisor.cancel.check().is_ok() {
            self.ui.status("Locating", format!("the findings in {}", sources.iter().join(", ")));
            let located =
                self.with_testbed(workspace, driver, LineInfo::Sources(sources), |testbed, _| {
                    gpu_runner::add_lines(request, testbed, report)
                });
            if let Err(error) = located {
                self.ui
                    .warn(format!("the findings have no lines, since {}", classify(error).message));
            }
        }
        result
    }

    /// Gives the target folder too.
    pub(super) fn build_bundle(&self) -> Result<(Bundle, PathBuf)> {
        let workspace = self.workspace()?;
        // A second build would keep a rented GPU waiting.
        let line_info =
            if self.request.suite.is_sanitize() { LineInfo::Everywhere } else { LineInfo::Nowhere };
        let builder = Builder::new(
            Prepared::for_bundle(self.ui, &workspace.project, self.overrides(line_info))?,
            &workspace,
        )?;
        let sanitizer = self.sanitizer(&builder)?;
        let (built, tests) = self.build(&builder)?;
        let (lock, cancel) = (&builder.in_use.lock, &self.supervisor.cancel);
        let bundle = gpu_bundle::pack(tests, lock, sanitizer.as_deref(), cancel)?;
        built.guard.check_unchanged()?;
        Ok((bundle, workspace.target_folder(&self.flags.build)))
    }

    /// Builds, and calls `run` while nothing else may change what was built.
    fn with_testbed(
        &self,
        workspace: &Workspace,
        driver: &Driver,
        line_info: LineInfo,
        run: impl FnOnce(&Testbed<'_>, &VerifiedBuild) -> Result<()>,
    ) -> Result<()> {
        let (project, listener) = (&workspace.project, self.ui);
        let mut log_folder = self.log_folder(&workspace.target_folder(&self.flags.build))?;
        log_folder.extend((line_info != LineInfo::Nowhere).then_some(SECOND_LOG_FOLDER));
        let strictness = Strictness::for_project(project);
        let prepared = Prepared::new(listener, project, self.overrides(line_info), strictness)?;
        let builder = Builder::new(prepared, workspace)?;
        let env = resolve_env(&project.policy.env, &self.flags.env);
        let mut machine =
            Machine::new(&self.supervisor, Some(&builder.in_use), env, Some(&project.root))?;
        machine.check_libraries(listener)?;
        let sanitizer = self.sanitizer(&builder)?;
        let (built, build) = &self.build(&builder)?;
        machine.variables.prepend(LIBRARY_PATH, built.library_folders.clone())?;
        let (driver, log_folder) = (driver.clone(), &log_folder);
        let result =
            run(&Testbed { listener, build, machine, driver, sanitizer, log_folder }, built);
        // A pass or a failure of other code says nothing of this build.
        built.guard.check_unchanged()?;
        result
    }

    fn workspace(&self) -> Result<Workspace> {
        let workspace = Workspace::open(&self.flags.workspace)?;
        if self.request.suite.is_smoke() {
            workspace.require_kernels()?;
        }
        Ok(workspace)
    }

    fn build(&self, builder: &Builder<'_>) -> Result<(VerifiedBuild, TestBuild)> {
        let (suite, flags) = (&self.request.suite, &self.flags.build);
        let (subcommand, words) = match suite {
            Suite::Smoke { load_only: true, .. } => ("build", &[][..]),
            // `--test smoke` would leave out every kernel crate that has no such test.
            Suite::Smoke { .. } => ("test", &["--no-run", "--tests"][..]),
            _ => ("test", &["--no-run"][..]),
        };
        let mut arguments = self.targets.for_cargo();
        arguments.words(words);
        let built = builder.run(subcommand, flags, &arguments)?;
        if suite.is_smoke() || !built.packages.is_empty() {
            built.announce(self.ui)?;
        }
        let mut tests = tests_to_run::describe(builder, &built)?;
        // As for cargo, a flag that selects targets leaves the doctests out.
        if !suite.is_smoke() && self.targets.is_empty() {
            tests.doctests = doctests::find(builder, &built, flags)?;
        }
        Ok((built, tests))
    }

    fn sanitizer(&self, builder: &Builder<'_>) -> Result<Option<PathBuf>> {
        let find = || {
            let provisioner = Provisioner::new(self.ui, self.flags.workspace.is_offline())?;
            provisioner.sanitizer(&builder.in_use.toolkit, Some(&builder.setup.toolkit))
        };
        self.request.suite.is_sanitize().then(find).transpose()
    }

    fn overrides(&self, line_info: LineInfo) -> Overrides {
        Overrides { line_info, ..self.flags.toolkit.overrides_with(&self.flags.build) }
    }
}
