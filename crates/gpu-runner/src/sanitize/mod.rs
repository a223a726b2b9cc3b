//! Runs each test under each tool of compute-sanitizer.
//!
//! `libtest` says what to run, `run` runs it, and `verdict` and gpu-sanitizer judge what came of it.

mod report;
mod run;
mod verdict;

use std::{
    collections::BTreeSet,
    io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_sanitizer::SanitizerTool;

pub use self::report::SanitizeReport;
use self::{report::SanitizedTest, run::Sanitizer};
use crate::{
    ci::CiCheck,
    command_line::CommandLine,
    fit,
    libtest::{self, PlannedTest},
    listener::RunEvent,
    suite::{Suite, Testbed},
};

/// Under the target folder, or under the current one when a bundle runs.
const LOG_FOLDER: &str = "sanitizer-logs";

/// Under that, for the runs with line numbers.
const SECOND_LOG_FOLDER: &str = "with-lines";

pub struct SanitizeSuite {
    pub tools: Vec<SanitizerTool>,
    /// For the test programs.
    pub arguments: Vec<String>,
    pub log_folder: Option<PathBuf>,
    /// How many run at once, if the user said so.
    pub test_jobs: Option<NonZeroUsize>,
}

impl Suite for SanitizeSuite {
    type Results = SanitizeReport;

    const NAME: &str = "sanitize";
    const TIMEOUT_SECONDS: u32 = 600;
    const SANITIZES: bool = true;
    const NEEDS_KERNEL_CRATE: bool = false;

    fn run(&self, testbed: &Testbed<'_>, report: &mut SanitizeReport) -> Result<()> {
        let Testbed { listener, build, driver, .. } = testbed;
        // A kernel that cannot load would only show as a test that fails.
        for gpu in &driver.gpus {
            fit::picks(build, gpu, driver.cuda)?;
        }
        let sanitizer =
            Sanitizer::prepare(testbed, &self.tools, self.log_folder(&testbed.output_folder)?)?;
        let selected = libtest::select(testbed, &self.arguments)?;
        (report.ignored, report.watched) = (selected.ignored, testbed.should_watch);

        // The sanitizer's own need for memory is not known, and a finding is never run again.
        let test_jobs = self.test_jobs.or(Some(NonZeroUsize::MIN));
        let side_by_side = selected.side_by_side(testbed, test_jobs, &self.arguments)?;
        let activity = listener.begin("Sanitizing", "", Some(selected.tests.len()));
        selected.run_each(
            &side_by_side,
            &*activity,
            |test| sanitizer.run_each_tool(test),
            |results| {
                for result in results {
                    let text = format!("{}: {}", result.label(), result.outcome.verdict);
                    listener.tell(RunEvent::TestEnded { verb: "Checked", text });
                    report.tests.push(result);
                }
            },
        )?;

        let outcomes = || report.tests.iter().map(|test| &test.outcome);
        report.suppressions = build.suppressions.tally(outcomes());
        for tally in report.suppressions.iter().filter(|tally| tally.errors == 0) {
            let reason = &tally.suppression.reason;
            listener.tell(RunEvent::Warning(format!("a suppression matched nothing: {reason}")));
        }
        Ok(gpu_sanitizer::conclude(outcomes())?)
    }

    fn functions_without_lines(report: &SanitizeReport) -> BTreeSet<&str> {
        report.tests.iter().flat_map(SanitizedTest::functions_without_lines).collect()
    }

    fn add_lines(&self, testbed: &Testbed<'_>, report: &mut SanitizeReport) -> Result<()> {
        let log_folder = self.log_folder(&testbed.output_folder)?.join(SECOND_LOG_FOLDER);
        let sanitizer = Sanitizer::prepare(testbed, &self.tools, log_folder)?;
        let selected = libtest::select(testbed, &self.arguments)?;
        for first in
            report.tests.iter_mut().filter(|test| test.functions_without_lines().count() > 0)
        {
            let is_same = |test: &&PlannedTest<'_>| {
                (&test.program.name(), &test.name, test.gpu.index)
                    == (&first.program, &first.test, first.gpu)
            };
            if let Some(test) = selected.tests.iter().find(is_same)
                && let Some(second) = sanitizer.run_one_tool(test, first.outcome.tool)?
                && verdict::repeats(&first.outcome.findings, &second.outcome.findings)
                && second.outcome.verdict == first.outcome.verdict
            {
                *first = second;
            }
        }
        Ok(())
    }

    fn ci_checks(report: &SanitizeReport) -> Vec<CiCheck> {
        report.tests.iter().map(SanitizedTest::ci_check).collect()
    }

    fn add_remote_arguments(&self, line: &mut CommandLine) {
        line.values("--tool", self.tools.iter().map(ToString::to_string));
        line.values("--test-jobs", self.test_jobs.map(|jobs| jobs.to_string()));
        line.words(["--"]);
        line.words(&self.arguments);
    }

    fn adopt_files(&self, from: &Path, to: &Path, report: &mut SanitizeReport) -> Result<()> {
        let log_folder = self.log_folder(to)?;
        for log in report.tests.iter_mut().filter_map(|test| test.log.as_mut()) {
            let name = log.file_name().unwrap_or_default().to_owned();
            fs_err::create_dir_all(&log_folder)?;
            *log = log_folder.join(&name);
            fs_err::copy(from.join(LOG_FOLDER).join(name), &log)?;
        }
        Ok(())
    }
}

impl SanitizeSuite {
    fn log_folder(&self, output_folder: &Path) -> io::Result<PathBuf> {
        std::path::absolute(self.log_folder.clone().unwrap_or(output_folder.join(LOG_FOLDER)))
    }
}
