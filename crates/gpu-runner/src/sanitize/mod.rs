//! Runs each test under each tool of compute-sanitizer.
//!
//! `plan` says what to run, this file runs it, and `verdict` and gpu-sanitizer judge what came of it.

mod plan;
mod report;
mod verdict;

use std::{
    io::{self, BufReader},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use gpu_core::{Error, ending::Ending, join, machine::Gpu};
use gpu_host::files;
use gpu_sanitizer::{SanitizerLog, SanitizerOutcome, SanitizerTool};

pub use self::report::SanitizeReport;
use self::{
    plan::{PlannedTest, TestListing},
    report::SanitizedTest,
};
use crate::{
    child::{self, ChildTask},
    ci::CiCheck,
    command_line::CommandLine,
    fit,
    listener::RunEvent,
    process,
    suite::{Suite, Testbed},
    test_build::TestProgram,
};

/// Under the target folder, or under the current one when a bundle runs.
const LOG_FOLDER: &str = "sanitizer-logs";

pub struct SanitizeSuite {
    pub tools: Vec<SanitizerTool>,
    /// For the test programs.
    pub arguments: Vec<String>,
    pub log_folder: Option<PathBuf>,
}

impl Suite for SanitizeSuite {
    type Results = SanitizeReport;

    const NAME: &str = "sanitize";
    const TIMEOUT_SECONDS: u32 = 600;
    const SANITIZES: bool = true;

    fn run(&self, testbed: &Testbed<'_>, report: &mut SanitizeReport) -> Result<()> {
        let Testbed { listener, build, driver, .. } = testbed;
        // A kernel that cannot load would only show as a test that fails.
        for gpu in &driver.gpus {
            fit::picks(build, gpu, driver.cuda)?;
        }
        let sanitizer = testbed.sanitizer.as_ref().context("there is no sanitizer")?;
        // It names its own libraries in LD_PRELOAD, which has no way to hold these characters.
        if sanitizer.to_string_lossy().contains([' ', ':']) {
            let message = format!("compute-sanitizer cannot run from {}", sanitizer.display());
            let hint = "move the bundle, TMPDIR or the store to a path with no space or `:`";
            return Err(Error::machine(message).hint(hint).into());
        }
        let note = "doctests are left out, since cargo builds no program for them";
        listener.tell(RunEvent::Note(note.into()));
        let tests = self.plan(testbed, report)?;
        let log_folder = self.log_folder(&testbed.output_folder)?;
        fs_err::create_dir_all(&log_folder)?;

        let activity = listener.begin("Sanitizing", "", Some(tests.len() * self.tools.len()));
        for test in &tests {
            for &tool in &self.tools {
                activity.advance(report.tests.len(), format!("{} with {tool}", test.name));
                let result = run_test(testbed, sanitizer, test, tool, &log_folder)?;
                let text = format!("{}: {}", result.label(), result.outcome.verdict);
                listener.tell(RunEvent::TestEnded { verb: "Checked", text });
                report.tests.push(result);
            }
        }

        let outcomes = || report.tests.iter().map(|test| &test.outcome);
        report.suppressions = build.suppressions.tally(outcomes());
        for tally in report.suppressions.iter().filter(|tally| tally.errors == 0) {
            let reason = &tally.suppression.reason;
            listener.tell(RunEvent::Warning(format!("a suppression matched nothing: {reason}")));
        }
        Ok(gpu_sanitizer::conclude(outcomes())?)
    }

    fn ci_checks(report: &SanitizeReport) -> Vec<CiCheck> {
        report.tests.iter().map(SanitizedTest::ci_check).collect()
    }

    fn add_remote_arguments(&self, line: &mut CommandLine) {
        line.values("--tool", self.tools.iter().map(ToString::to_string));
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

    /// Also counts the ignored tests in `report`.
    fn plan<'a>(
        &self,
        testbed: &'a Testbed<'_>,
        report: &mut SanitizeReport,
    ) -> Result<Vec<PlannedTest<'a>>> {
        let _activity = testbed.listener.begin("Listing", "tests", None);
        let mut tests = Vec::new();
        for gpu in plan::gpus(&testbed.driver.gpus) {
            for program in &testbed.build.programs {
                let listing = self.list(testbed, program, gpu)?;
                if let TestListing::Libtest { ignored, .. } = &listing {
                    report.ignored += ignored.len();
                }
                tests.extend(plan::tests(program, gpu, &listing, &self.arguments));
            }
        }
        Ok(tests)
    }

    fn list(&self, testbed: &Testbed<'_>, program: &TestProgram, gpu: &Gpu) -> Result<TestListing> {
        // Cargo does not say which harness a program has, and libtest and its mimics all have this flag.
        if memchr::memmem::find(&fs_err::read(&program.file)?, b"include-ignored").is_none() {
            return Ok(TestListing::OwnMain);
        }
        let ask = |flags: &[&str]| -> Result<Vec<String>> {
            let mut command = command_on(gpu, testbed, &program.file, program);
            command.args(["--list", "--format=terse"]).args(flags).args(&self.arguments);
            let ended = process::run_keeping(command, testbed.timeout, u64::MAX)?;
            Ok(verdict::of_listing(&ended, &program.name())?)
        };
        let names = ask(&[])?;
        let runs_all = names.is_empty() || plan::runs_ignored_tests(&self.arguments);
        let ignored = if runs_all { Vec::new() } else { ask(&["--ignored"])? };
        Ok(TestListing::Libtest { names, ignored })
    }
}

/// `program`, set up for a test that gets `gpu` as device 0. The others stay visible after it.
fn command_on(gpu: &Gpu, testbed: &Testbed<'_>, program: &Path, test: &TestProgram) -> Command {
    let mut command = testbed.command(program, test);
    if gpu.index > 0 {
        let others = testbed.driver.gpus.iter().filter(|other| *other != gpu);
        let entries = [gpu].into_iter().chain(others).map(|gpu| testbed.host.selecting(gpu));
        command.env("CUDA_VISIBLE_DEVICES", join(entries, ","));
    }
    command
}

fn run_test(
    testbed: &Testbed<'_>,
    sanitizer: &Path,
    test: &PlannedTest<'_>,
    tool: SanitizerTool,
    log_folder: &Path,
) -> Result<SanitizedTest> {
    let log = log_folder.join(test.log_name(tool));
    files::remove(&log)?;
    let mut command = command_on(test.gpu, testbed, sanitizer, test.program);
    // The sanitizer gives `%` a meaning in this name.
    command.args(tool.args()).arg("--log-file").arg(log.to_string_lossy().replace('%', "%%"));
    command.arg(std::env::current_exe()?);
    let mut line = vec![test.program.file.clone().into()];
    line.extend(test.arguments.iter().map(Into::into));
    let reply = child::ask(command, &ChildTask::Wrap(line), testbed.timeout)?;
    let ending = verdict::ending_of_test(&reply);
    let parsed = match fs_err::File::open(&log) {
        Ok(file) => SanitizerLog::read(BufReader::new(file))?,
        Err(_) => SanitizerLog::read(io::empty())?,
    };
    Ok(SanitizedTest {
        program: test.program.name(),
        test: test.name.clone(),
        gpu: test.gpu.index,
        seconds: reply.ended.duration.as_secs_f64(),
        output: if ending == Ending::Exited(0) { String::new() } else { reply.ended.output },
        log: log.exists().then_some(log),
        outcome: SanitizerOutcome::judge(tool, ending, parsed, &testbed.build.suppressions),
    })
}
