//! Puts compute-sanitizer in front of a test, and reads its log.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use gpu_core::{Error, digest::Digest, ending::Ending};
use gpu_host::{env, files};
use gpu_process::{EndedProcess, mailbox::Mailbox};
use gpu_sanitizer::{
    Launched, LogLimit, LogMonitor, SanitizedRun, SanitizerCommandLine, SanitizerLog,
    SanitizerOutcome, SanitizerTool,
};
use gpu_watch::Launches;
use itertools::Itertools;

use crate::{
    Testbed,
    child::{self, ChildTask},
    judge,
    listener::RunEvent,
    plan::{CommandContext, PlannedTest, Unit},
    report::Sanitized,
};

/// By NVIDIA's manual, a value of 0 in one of these turns checks off.
pub(super) const WEAKENING_VARIABLES: [&str; 4] = [
    "NV_COMPUTE_SANITIZER_BINARY_PATCHING",
    "NV_COMPUTE_SANITIZER_MAX_RACECHECK_HAZARDS",
    "NV_COMPUTE_SANITIZER_MAX_RACECHECK_CLUSTER_RECORDS",
    "NV_COMPUTE_SANITIZER_RACECHECK_INDIRECT_BARRIER_TRACKING",
];

pub(super) struct Sanitizer<'a> {
    testbed: &'a Testbed<'a>,
    program: &'a Path,
    lines: Vec<(SanitizerTool, SanitizerCommandLine)>,
}

/// One test under one tool.
pub(super) struct SanitizerRun<'a> {
    testbed: &'a Testbed<'a>,
    tool: SanitizerTool,
    /// The sanitizer starts this program, which starts the test and answers with its ending.
    pub(super) line: Vec<OsString>,
    mailbox: Mailbox,
    pub(super) log: PathBuf,
    open_log: Option<File>,
    meter: LogMonitor,
    stopped: Option<LogLimit>,
}

impl<'a> Sanitizer<'a> {
    /// Asks the sanitizer which options it has.
    pub(super) fn new(testbed: &'a Testbed<'a>, tools: &[SanitizerTool]) -> Result<Self> {
        let Testbed { machine, build, listener, .. } = testbed;
        let program = testbed.sanitizer.as_deref().context("there is no sanitizer")?;
        // It names its own libraries in LD_PRELOAD, which has no way to hold these characters.
        if program.to_string_lossy().contains([' ', ':']) {
            let message = format!("compute-sanitizer cannot run from {}", program.display());
            let hint = "move the bundle, TMPDIR or the store to a path with no space or `:`";
            return Err(Error::machine(message).hint(hint).into());
        }
        let mut command = machine.variables.command(program)?;
        let help = machine.supervisor.run(command.arg("--help"), env::probe_timeout())?.output;
        let mut lines = Vec::new();
        for &tool in tools {
            let line = SanitizerCommandLine::new(tool, &help, &build.sanitizer_args)?;
            for option in &line.unavailable {
                let warning =
                    format!("this compute-sanitizer has no {option}, so {tool} finds less");
                listener.tell(RunEvent::Warning(warning));
            }
            lines.push((tool, line));
        }
        fs_err::create_dir_all(testbed.log_folder)?;
        Ok(Self { testbed, program, lines })
    }

    pub(super) fn prepare(
        &self,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
        tool: SanitizerTool,
        test_line: &[OsString],
    ) -> Result<SanitizerRun<'a>> {
        let own = self.lines.iter().find(|(other, _)| *other == tool);
        let (_, options) = own.context("the plan has a tool that was not asked for")?;
        let log = self.testbed.log_folder.join(log_name(test, unit, tool));
        files::remove(&log)?;
        let mailbox = Mailbox::new(&ChildTask::Wrap(test_line.to_vec()))?;
        let mut line = vec![OsString::from(self.program)];
        line.extend(options.args.iter().map(OsString::from));
        // The sanitizer gives `%` a meaning in this name.
        line.extend(["--log-file".into(), log.to_string_lossy().replace('%', "%%").into()]);
        line.push(std::env::current_exe()?.into());
        line.extend(child::arguments(&mailbox));
        let (testbed, meter) = (self.testbed, options.log_monitor());
        Ok(SanitizerRun { testbed, tool, line, mailbox, log, open_log: None, meter, stopped: None })
    }
}

impl SanitizerRun<'_> {
    /// Reads what is new. A log that cannot be read shows in the verdict, once the test has ended.
    pub(super) fn is_log_full(&mut self) -> bool {
        self.open_log = self.open_log.take().or_else(|| File::open(&self.log).ok());
        let mut new_bytes = Vec::new();
        if self.open_log.as_mut().is_some_and(|file| file.read_to_end(&mut new_bytes).is_ok()) {
            self.stopped = self.meter.read(&new_bytes);
        }
        self.stopped.is_some()
    }

    /// Also gives `process` the test's own ending, in place of the sanitizer's.
    pub(super) fn finish(
        self,
        process: &mut EndedProcess,
        launches: Option<&Launches>,
        command: Option<&CommandContext>,
    ) -> Result<Sanitized> {
        let Self { tool, stopped, log, .. } = self;
        process.ending = match stopped {
            Some(_) => Ending::Signaled(libc::SIGKILL),
            None => judge::sanitizer::own_ending(self.mailbox.answers()?.pop(), process.ending),
        };
        let launched = match launches.map(Launches::any) {
            None => Launched::NotWatched,
            Some(true) => Launched::Yes,
            Some(false) => Launched::No,
        };
        let mut parsed = match File::open(&log) {
            Ok(file) => SanitizerLog::read(BufReader::new(file))?,
            Err(_) => SanitizerLog::read(io::empty())?,
        };
        if let Some(command) = command {
            parsed.discard(|finding| judge::blame::is_noise(finding, &command.binary_names));
        }
        let (ending, output) = (process.ending, &process.output);
        let run = SanitizedRun { tool, ending, launched, stopped, output };
        let build = self.testbed.build;
        let outcome = SanitizerOutcome::judge(run, parsed, &build.suppressions);
        let output = if process.has_succeeded() { String::new() } else { process.excerpt() };
        Ok(Sanitized::new(outcome, output, log.exists().then_some(log), &build.sources))
    }
}

/// Readable, and with a hash so that two tests never share a file.
fn log_name(test: &PlannedTest<'_>, unit: &Unit<'_>, tool: SanitizerTool) -> String {
    let name = format!("{}::{}", test.program.name(), test.name);
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let readable = words.filter(|word| !word.is_empty()).join("-");
    let hash = Digest::new(format!("{name} {}", unit.gpu.index));
    format!("{readable:.120}-{:.6}.{tool}.log", hash.as_str())
}
