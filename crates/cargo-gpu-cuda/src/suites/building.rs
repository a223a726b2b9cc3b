//! Builds what a suite runs, to run it on this machine or to pack it for a remote.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use gpu_bundle::{Bundle, TestBuild};
use gpu_core::{Error, line_info::LineInfo, machine::Driver};
use gpu_host::{search_path::LIBRARY_PATH, setup::Overrides};
use gpu_runner::{
    Report, Suite, Testbed,
    machine::{Machine, env_flags::resolve_env},
};
use itertools::Itertools;

use super::SuiteRun;
use crate::{
    build::{
        doctests,
        prepared::Prepared,
        project_builder::{BuildableProject, ProjectBuilder},
        tests_to_run,
        verified::VerifiedBuild,
    },
    failure::classify,
    provision::{Provisioner, Strictness},
};

/// Under the log folder, for the runs with line numbers.
const SECOND_LOG_FOLDER: &str = "with-lines";

impl SuiteRun<'_> {
    pub(super) fn build_and_run(&self, report: &mut Report) -> Result<()> {
        let (request, buildable) = (&self.request, &self.open_project()?);
        let env = resolve_env(&buildable.project().policy.env, &self.flags.env);
        let driver = &super::check_gpus(
            request,
            &Machine::new(&self.supervisor, None, env, None)?,
            self.ui,
        )?;
        // Line numbers cost a second compile, so only the sources that have a finding get them.
        let mut sources = BTreeSet::new();
        let result = self.with_testbed(buildable, driver, LineInfo::Nowhere, |testbed, built| {
            let result = gpu_runner::run(request, testbed, report);
            sources = built.sources_defining(&report.functions_without_lines());
            result
        });
        if result.is_err() && !sources.is_empty() && self.supervisor.cancel.check().is_ok() {
            self.ui.status("Locating", format!("the findings in {}", sources.iter().join(", ")));
            let located =
                self.with_testbed(buildable, driver, LineInfo::Sources(sources), |testbed, _| {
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
        let buildable = self.open_project()?;
        // A second build would keep a rented GPU waiting.
        let line_info =
            if self.request.suite.is_sanitize() { LineInfo::Everywhere } else { LineInfo::Nowhere };
        let prepared =
            Prepared::for_bundle(self.ui, buildable.project(), self.overrides(line_info))?;
        let builder = self.builder(&buildable, prepared)?;
        let sanitizer = self.sanitizer(&builder)?;
        let (built, tests) = self.build(&builder)?;
        let (lock, cancel) = (&builder.in_use.lock, &self.supervisor.cancel);
        let bundle = gpu_bundle::pack(tests, lock, sanitizer.as_deref(), cancel)?;
        built.guard.check_unchanged()?;
        Ok((bundle, buildable.output_folder(&self.flags.build)))
    }

    /// Builds, and calls `run` while nothing else may change what was built.
    fn with_testbed(
        &self,
        buildable: &BuildableProject,
        driver: &Driver,
        line_info: LineInfo,
        run: impl FnOnce(&Testbed<'_>, &VerifiedBuild) -> Result<()>,
    ) -> Result<()> {
        let (project, listener) = (buildable.project(), self.ui);
        let mut log_folder = self.log_folder(&buildable.output_folder(&self.flags.build))?;
        log_folder.extend((line_info != LineInfo::Nowhere).then_some(SECOND_LOG_FOLDER));
        let strictness = Strictness::for_project(project);
        let prepared = Prepared::new(listener, project, self.overrides(line_info), strictness)?;
        let builder = self.builder(buildable, prepared)?;
        let env = resolve_env(&project.policy.env, &self.flags.env);
        let mut machine =
            Machine::new(&self.supervisor, Some(&builder.in_use), env, Some(&project.root))?;
        machine.check_libraries(listener)?;
        let sanitizer = self.sanitizer(&builder)?;
        let (built, build) = &self.build(&builder)?;
        machine.variables.prepend(LIBRARY_PATH, built.library_folders.clone())?;
        let (driver, log_folder) = (driver.clone(), &log_folder);
        let users_folder = Some(project.root.as_path());
        let result = run(
            &Testbed { listener, build, machine, driver, sanitizer, log_folder, users_folder },
            built,
        );
        // A pass or a failure of other code says nothing of this build.
        built.guard.check_unchanged()?;
        result
    }

    /// Whether the run has nothing to do with `[build]` and `[test]`.
    fn is_for_cargo(&self, buildable: &BuildableProject) -> bool {
        let has_script =
            buildable.project().policy.test.command.is_some() && !self.request.suite.is_smoke();
        self.request.command.is_none()
            && buildable.workspace().is_some()
            && (!has_script || self.selects_cargos_tests())
    }

    fn selects_cargos_tests(&self) -> bool {
        self.flags.build.selects_packages() || !self.targets.is_empty()
    }

    fn open_project(&self) -> Result<BuildableProject> {
        let buildable = BuildableProject::load(&self.flags.workspace)?;
        buildable.check_cargo_flags(self.selects_cargos_tests())?;
        let has_script =
            self.request.command.is_some() || buildable.project().policy.test.command.is_some();
        match buildable.workspace() {
            Some(workspace) if self.request.suite.is_smoke() => workspace.require_kernels()?,
            None if !has_script && !self.request.suite.is_smoke() => {
                let error = Error::input("the project has no test command");
                return Err(error
                    .hint("write a [test] table with `command`, or pass `--command`")
                    .into());
            }
            _ => {}
        }
        Ok(buildable)
    }

    fn builder<'a>(
        &self,
        buildable: &'a BuildableProject,
        prepared: Prepared<'a>,
    ) -> Result<ProjectBuilder<'a>> {
        match self.request.command {
            Some(_) => buildable.builder(prepared, false),
            None => buildable.builder_with_tests(prepared, self.is_for_cargo(buildable)),
        }
    }

    fn build(&self, builder: &ProjectBuilder<'_>) -> Result<(VerifiedBuild, TestBuild)> {
        let (suite, flags) = (&self.request.suite, &self.flags.build);
        let is_only_command = self.request.command.is_some();
        let (subcommand, words) = match suite {
            _ if is_only_command || suite.is_load_only() => ("build", &[][..]),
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
        let is_for_cargo = !is_only_command && self.selects_cargos_tests();
        let mut tests = tests_to_run::describe(builder, &built, is_for_cargo)?;
        // As for cargo, a flag that selects targets leaves the doctests out.
        let has_doctests = !suite.is_smoke() && !is_only_command && self.targets.is_empty();
        if let Some(cargo) = builder.cargo.as_ref().filter(|_| has_doctests) {
            tests.doctests = doctests::find(cargo, &built, flags)?;
        }
        Ok((built, tests))
    }

    fn sanitizer(&self, builder: &Prepared<'_>) -> Result<Option<PathBuf>> {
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
