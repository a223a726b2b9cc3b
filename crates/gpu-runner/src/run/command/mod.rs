//! Takes a test command through the runner, as one more test program.

mod folder;
mod knock_out;

use std::time::Duration;

use anyhow::Result;
use gpu_bundle::TestProgram;
use gpu_core::{config::Script, machine::Gpu};
use gpu_watch::BinaryFingerprint;
use itertools::Itertools;

use self::folder::TestFolder;
use super::one_test::TestRunner;
use crate::{
    Report, Suite,
    judge::{
        self,
        command::{COMMAND, CommandJudge, CommandRun, MAIN},
        wanted_kernels::WantedKernels,
    },
    listener::RunEvent,
    plan::{
        CommandContext, Mode, PlannedTest, TestKind, Unit, arguments::LibtestArguments, cargo_tests,
    },
    pytest::{self, Journal, Orders},
    report::{NotRun, TestResult},
};

/// PyTorch cuts its tensors out of large blocks, inside which the sanitizer sees no bounds.
const NO_CACHING_ALLOCATOR: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";

pub(super) struct CommandRunner<'a> {
    runner: &'a TestRunner<'a>,
    script: &'a Script,
    arguments: LibtestArguments,
    folder: TestFolder,
    program: TestProgram,
}

/// Which tests a run has.
#[derive(Clone)]
enum Round<'a> {
    First,
    /// With those of the first, or only the ones with these node ids.
    Again(Option<Vec<&'a str>>),
}

impl<'a> CommandRunner<'a> {
    pub(super) fn new(runner: &'a TestRunner<'a>, script: &'a Script) -> Result<Self> {
        let folder = TestFolder::prepare(runner.request, runner.testbed)?;
        let program = TestProgram {
            package: COMMAND.into(),
            kind: COMMAND.into(),
            file: Script::SHELL.into(),
            folder: Some(folder.copy.clone()),
            ..TestProgram::default()
        };
        let arguments = LibtestArguments::parse(&runner.request.arguments);
        Ok(Self { runner, script, arguments, folder, program })
    }

    pub(super) fn run(&self, report: &mut Report) -> Result<()> {
        let (request, testbed) = (self.runner.request, self.runner.testbed);
        let tell = |event| testbed.listener.tell(event);
        tell(RunEvent::Status { verb: "Running", text: self.script.first_line().to_owned() });
        for gpu in cargo_tests::gpus(&testbed.driver.gpus) {
            for mode in cargo_tests::modes(&request.suite) {
                let run = self.execute(&Unit::new(gpu, mode), Round::First, request.timeout)?;
                run.check_started()?;
                for (file, root) in
                    run.journal.junit_files.iter().cartesian_product(testbed.users_folder)
                {
                    self.folder.bring_back(file, root)?;
                }
                for blind_spot in run.execution.launches.iter().flat_map(|all| &all.blind_spots) {
                    tell(RunEvent::Warning(blind_spot.to_string()));
                }
                let (mut results, not_run) = self.judge(&run, gpu);
                if matches!(request.suite, Suite::Test { knock_out: true, .. }) {
                    self.knock_out(&run, gpu, &mut results)?;
                }
                report.add_not_run(&not_run);
                for result in results {
                    tell(RunEvent::TestEnded(report.progress_line(&result)));
                    report.add(result);
                }
            }
        }
        Ok(())
    }

    /// Runs it again wherever a finding lacks its line.
    pub(super) fn add_lines(&self, report: &mut Report) -> Result<()> {
        let (request, testbed) = (self.runner.request, self.runner.testbed);
        let modes = cargo_tests::modes(&request.suite);
        for (gpu, mode) in
            testbed.driver.gpus.iter().flat_map(|gpu| modes.iter().map(move |it| (gpu, *it)))
        {
            let lacks_lines = |result: &&mut TestResult| {
                result.gpu == Some(gpu.index)
                    && result.package == COMMAND
                    && result.tool_without_lines().map(Mode::Sanitized) == Some(mode)
            };
            let lacking = Vec::from_iter(report.results.iter_mut().filter(lacks_lines));
            if lacking.is_empty() {
                continue;
            }
            let run = self.execute(&Unit::new(gpu, mode), Round::Again(None), request.timeout)?;
            let (again, _) = self.judge(&run, gpu);
            for first in lacking {
                let second = again.iter().find(|it| it.test == first.test);
                judge::sanitizer::adopt_if_repeated(
                    first,
                    second.and_then(|it| it.sanitized.clone()),
                );
            }
        }
        Ok(())
    }

    fn judge(&self, run: &CommandRun, gpu: &Gpu) -> (Vec<TestResult>, Vec<NotRun>) {
        let TestRunner { request, testbed, judge, .. } = self.runner;
        let judge = CommandJudge {
            judge,
            wanted: WantedKernels::new(judge.kernels, &request.launches),
            sources: &testbed.build.sources,
            has_filter: !self.arguments.filters.is_empty() || !self.arguments.skips.is_empty(),
            selects_main: self.arguments.selects(MAIN),
            gpu: gpu.index,
        };
        judge.judge(run)
    }

    fn execute(&self, unit: &Unit<'_>, round: Round<'_>, timeout: Duration) -> Result<CommandRun> {
        let (testbed, LibtestArguments { filters, skips, is_exact, .. }) =
            (self.runner.testbed, &self.arguments);
        let journal = self.folder.parent.join("journal");
        let (is_rerun, only) = match round {
            Round::First => (false, None),
            Round::Again(only) => (true, only),
        };
        let orders = Orders {
            journal: journal.clone(),
            filters,
            skips,
            is_exact: *is_exact,
            only,
            is_rerun,
        };
        let users_options = testbed.machine.variables.get(pytest::OPTIONS_VARIABLE);
        let mut variables = Vec::from(orders.place(&self.folder.parent, users_options)?);
        if matches!(unit.mode, Mode::Sanitized(_)) {
            variables.push((NO_CACHING_ALLOCATOR, "1".into()));
        }
        let holders = || testbed.build.modules.iter().flat_map(|module| &module.holders);
        let context = CommandContext {
            variables,
            journal: journal.clone(),
            binaries: holders()
                .map(|it| BinaryFingerprint(it.fingerprint.clone()))
                .unique()
                .collect(),
            binary_names: holders().map(|it| it.file_name.clone()).unique().collect(),
        };
        let test = PlannedTest {
            program: &self.program,
            name: MAIN.into(),
            kind: TestKind::Command(context),
            arguments: self.script.shell_arguments().into(),
            steps: Vec::new(),
        };
        let execution = self.runner.executor.execute(&test, unit, timeout)?;
        let bytes =
            fs_err::read(&journal).map_err(|error| pytest::unreadable(error.to_string()))?;
        Ok(CommandRun { execution, journal: Journal::parse(&bytes)? })
    }
}
