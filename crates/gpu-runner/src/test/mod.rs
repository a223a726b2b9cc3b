//! Runs ordinary tests on a GPU, and sees which kernels each of them launches.
//!
//! `libtest` says what to run, this file runs it, and `verdict` judges what came of it.

mod report;
mod verdict;

use std::{num::NonZeroUsize, process::Command};

use anyhow::Result;
use gpu_core::ending::Ending;
use gpu_watch::{Dropping, Launches};

pub use self::report::TestReport;
use self::report::TestRun;
use crate::{
    ci::CiCheck,
    command_line::CommandLine,
    libtest::{self, PlannedTest},
    listener::RunEvent,
    process,
    side_by_side::{self, SideBySide},
    suite::{Suite, Testbed},
    watch::{
        coverage::KernelCoverage,
        knock_out::{self, DroppedRun},
        watcher::{CheckedWatcher, WatchedRun},
    },
};

pub struct TestSuite {
    /// For the test programs.
    pub arguments: Vec<String>,
    /// The percentage of the built kernels that the tests must launch.
    pub least_coverage: Option<u8>,
    pub knocks_out: bool,
    /// How many run at once, if the user said so.
    pub test_jobs: Option<NonZeroUsize>,
}

impl Suite for TestSuite {
    type Results = TestReport;

    const NAME: &str = "test";
    const TIMEOUT_SECONDS: u32 = 600;
    const SANITIZES: bool = false;
    const NEEDS_KERNEL_CRATE: bool = false;

    fn run(&self, testbed: &Testbed<'_>, report: &mut TestReport) -> Result<()> {
        let mut coverage = KernelCoverage::of(testbed.build, &testbed.driver)?;
        verdict::of_request(self.least_coverage, &coverage)?;
        let watcher = testbed.watcher()?;
        let selected = libtest::select(testbed, &self.arguments)?;
        (report.ignored, report.watched) = (selected.ignored, watcher.is_some());

        let side_by_side = selected.side_by_side(testbed, self.test_jobs, &self.arguments)?;
        let activity = testbed.listener.begin("Testing", "", Some(selected.tests.len()));
        selected.run_each(
            &side_by_side,
            &*activity,
            |test| self.run_one(testbed, &side_by_side, watcher.as_ref(), test),
            |(run, launches)| {
                if run.error.is_none() {
                    coverage.add(&launches);
                }
                let text = format!("{}: {}", run.label(), run.result());
                testbed.listener.tell(RunEvent::TestEnded { verb: "Test", text });
                report.tests.push(run);
            },
        )?;
        if report.tests.iter().any(|test| test.error.is_some()) {
            side_by_side.note_neighbours();
        }
        report.coverage = watcher.map(|_| coverage);
        Ok(verdict::of_suite(report, self.least_coverage)?)
    }

    fn ci_checks(report: &TestReport) -> Vec<CiCheck> {
        report.tests.iter().map(TestRun::ci_check).collect()
    }

    fn ci_remark(report: &TestReport) -> Option<String> {
        report.coverage.as_ref().map(ToString::to_string)
    }

    fn add_remote_arguments(&self, line: &mut CommandLine) {
        line.values("--coverage", self.least_coverage.map(|percent| percent.to_string()));
        line.switch("--knock-out", self.knocks_out);
        side_by_side::add_remote_arguments(self.test_jobs, line);
        line.words(["--"]);
        line.words(&self.arguments);
    }
}

impl TestSuite {
    fn run_one(
        &self,
        testbed: &Testbed<'_>,
        side_by_side: &SideBySide<'_>,
        watcher: Option<&CheckedWatcher>,
        test: &PlannedTest<'_>,
    ) -> Result<(TestRun, Launches)> {
        let start = |dropping: Dropping<'_>, timeout| {
            let run = || match watcher {
                Some(watcher) => watcher.run(command(testbed, test), dropping, timeout),
                None => Ok(WatchedRun {
                    ended: process::run(command(testbed, test), timeout)?,
                    launches: Launches::default(),
                }),
            };
            side_by_side
                .watched(&test.name, dropping, run, |run| verdict::lacked_memory(&run.ended))
        };
        let WatchedRun { ended, launches } = start(Dropping::Nothing, testbed.timeout)?;
        let symbols = launches.droppable();
        let (mut error, mut knock_out) = (verdict::of_test(&ended), None);
        if self.knocks_out && error.is_none() && launches.any() {
            let timeout = knock_out::timeout_after(ended.duration);
            let result = knock_out::knock_out(Dropping::Everything, &symbols, |dropping| {
                let run = start(dropping, timeout)?;
                Ok(DroppedRun {
                    has_passed: run.ended.ending == Ending::Exited(0),
                    has_dropped: run.launches.has_dropped,
                })
            })?;
            (error, knock_out) = (result.error(&symbols), Some(result));
        }
        let run = TestRun {
            program: test.program.name(),
            test: test.name.clone(),
            gpu: test.gpu.index,
            seconds: ended.duration.as_secs_f64(),
            has_launched: launches.any(),
            kernels: launches.symbols().into_iter().map(str::to_owned).collect(),
            knock_out,
            error,
        };
        Ok((run, launches))
    }
}

fn command(testbed: &Testbed<'_>, test: &PlannedTest<'_>) -> Command {
    let mut command = libtest::command_on(test.gpu, testbed, &test.program.file, test.program);
    command.args(&test.arguments);
    command
}
