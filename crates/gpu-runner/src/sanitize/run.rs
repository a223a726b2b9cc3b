//! Runs one test under each tool, and reads the logs.

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use gpu_core::{Error, digest::Digest, ending::Ending, join};
use gpu_host::files;
use gpu_sanitizer::{
    Launched, LogLimit, LogMeter, SanitizedRun, SanitizerCommandLine, SanitizerLog,
    SanitizerOutcome, SanitizerTool, SanitizerVerdict,
};
use gpu_watch::Naming;

use super::{
    report::{self, SanitizedTest},
    verdict,
};
use crate::{
    child::{self, ChildTask},
    libtest::{self, PlannedTest},
    listener::RunEvent,
    process,
    suite::Testbed,
    watch::watcher::CheckedWatcher,
};

pub(super) struct Sanitizer<'a> {
    testbed: &'a Testbed<'a>,
    program: &'a Path,
    tools: Vec<PreparedTool>,
    watcher: Option<CheckedWatcher>,
    log_folder: PathBuf,
}

struct PreparedTool {
    tool: SanitizerTool,
    line: SanitizerCommandLine,
}

impl<'a> Sanitizer<'a> {
    /// Asks the sanitizer which options it has.
    pub(super) fn prepare(
        testbed: &'a Testbed<'a>,
        tools: &[SanitizerTool],
        log_folder: PathBuf,
    ) -> Result<Self> {
        let program = testbed.sanitizer.as_deref().context("there is no sanitizer")?;
        // It names its own libraries in LD_PRELOAD, which has no way to hold these characters.
        if program.to_string_lossy().contains([' ', ':']) {
            let message = format!("compute-sanitizer cannot run from {}", program.display());
            let hint = "move the bundle, TMPDIR or the store to a path with no space or `:`";
            return Err(Error::machine(message).hint(hint).into());
        }
        let mut command = testbed.host.command(program);
        command.arg("--help");
        let help = process::run_for_output(command, gpu_host::env::probe_timeout())?.output;
        let mut prepared = Vec::new();
        for &tool in tools {
            let line = SanitizerCommandLine::new(tool, &help, &testbed.build.sanitizer_args)?;
            for option in &line.unavailable {
                let warning =
                    format!("this compute-sanitizer has no {option}, so {tool} finds less");
                testbed.listener.tell(RunEvent::Warning(warning));
            }
            prepared.push(PreparedTool { tool, line });
        }
        fs_err::create_dir_all(&log_folder)?;
        Ok(Self { testbed, program, tools: prepared, watcher: testbed.watcher()?, log_folder })
    }

    pub(super) fn run_each_tool(&self, test: &PlannedTest<'_>) -> Result<Vec<SanitizedTest>> {
        let mut results = Vec::new();
        for tool in &self.tools {
            let text = format!("{} with {}", test.name, tool.tool);
            let _activity = self.testbed.listener.begin("Running", &text, None);
            let result = self.run(test, tool)?;
            let verdict = result.outcome.verdict;
            results.push(result);
            // The other tools would have nothing to check either.
            if matches!(verdict, SanitizerVerdict::NoCuda | SanitizerVerdict::NoLaunch) {
                break;
            }
        }
        Ok(results)
    }

    /// `None` for a tool that was not prepared.
    pub(super) fn run_one_tool(
        &self,
        test: &PlannedTest<'_>,
        tool: SanitizerTool,
    ) -> Result<Option<SanitizedTest>> {
        let _activity =
            self.testbed.listener.begin("Running", &format!("{} with {tool}", test.name), None);
        let prepared = self.tools.iter().find(|prepared| prepared.tool == tool);
        prepared.map(|prepared| self.run(test, prepared)).transpose()
    }

    fn run(
        &self,
        test: &PlannedTest<'_>,
        PreparedTool { tool, line }: &PreparedTool,
    ) -> Result<SanitizedTest> {
        let Self { testbed, .. } = self;
        let log = self.log_folder.join(log_name(test, *tool));
        files::remove(&log)?;
        let mut command = libtest::command_on(test.gpu, testbed, self.program, test.program);
        // The sanitizer gives `%` a meaning in this name.
        command.args(&line.args).arg("--log-file").arg(log.to_string_lossy().replace('%', "%%"));
        command.arg(std::env::current_exe()?);
        let watch = |watcher: &CheckedWatcher| watcher.watch(&mut command, Naming::NeverAsk);
        let watch_log = self.watcher.as_ref().map(watch).transpose()?;

        let mut words = vec![test.program.file.clone().into()];
        words.extend(test.arguments.iter().map(Into::into));
        let mut growing =
            GrowingLog { path: &log, file: None, meter: line.log_meter(), limit: None };
        let reply = child::ask_until(command, &ChildTask::Wrap(words), testbed.timeout, || {
            growing.is_full()
        })?;

        let stopped = growing.limit;
        let ending = if stopped.is_some() {
            Ending::Signaled(libc::SIGKILL)
        } else {
            verdict::ending_of_test(&reply)
        };
        let launched = match watch_log.map(|log| log.read()).transpose()? {
            None => Launched::NotWatched,
            // A graph that was built node by node may hold kernels, which every tool should check.
            Some(launches) if launches.any() || launches.has_graph => Launched::Yes,
            Some(_) => Launched::No,
        };
        let parsed = match fs_err::File::open(&log) {
            Ok(file) => SanitizerLog::read(BufReader::new(file))?,
            Err(_) => SanitizerLog::read(io::empty())?,
        };
        let run =
            SanitizedRun { tool: *tool, ending, launched, stopped, output: &reply.ended.output };
        let outcome = SanitizerOutcome::judge_run(run, parsed, &testbed.build.suppressions);
        Ok(SanitizedTest {
            program: test.program.name(),
            test: test.name.clone(),
            gpu: test.gpu.index,
            seconds: reply.ended.duration.as_secs_f64(),
            output: if ending == Ending::Exited(0) { String::new() } else { reply.ended.output },
            log: log.exists().then_some(log),
            explained: report::explain(&outcome, &testbed.build.sources),
            outcome,
        })
    }
}

/// The log of a test that is still running.
struct GrowingLog<'a> {
    path: &'a Path,
    file: Option<std::fs::File>,
    meter: LogMeter,
    limit: Option<LogLimit>,
}

impl GrowingLog<'_> {
    /// Reads what is new. A log that cannot be read shows in the verdict, once the test has ended.
    fn is_full(&mut self) -> bool {
        self.file = self.file.take().or_else(|| std::fs::File::open(self.path).ok());
        let mut new_bytes = Vec::new();
        if self.file.as_mut().is_some_and(|file| file.read_to_end(&mut new_bytes).is_ok()) {
            self.limit = self.meter.read(&new_bytes);
        }
        self.limit.is_some()
    }
}

/// Readable, and with a hash so that two tests never share a file.
fn log_name(test: &PlannedTest<'_>, tool: SanitizerTool) -> String {
    let name = format!("{}::{}", test.program.name(), test.name);
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let readable = join(words.filter(|word| !word.is_empty()), "-");
    let hash = Digest::of(format!("{name} {}", test.gpu.index));
    format!("{readable:.120}-{:.6}.{tool}.log", hash.as_str())
}
