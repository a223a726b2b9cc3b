//! The verdict of one test under one tool.

use std::fmt;

use gpu_core::{Error, ending::Ending};
use serde::{Deserialize, Serialize};

use self::SanitizerVerdict::*;
use crate::{
    assertion::locate_assertions,
    finding::{Finding, error_count},
    log::{LogFlaw, SanitizerLog},
    meter::LogLimit,
    render::errors,
    suppression::Suppressions,
    tool::SanitizerTool,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SanitizerVerdict {
    Clean,
    /// Passed, but gave the sanitizer nothing to check.
    NoCuda,
    /// Passed and called CUDA, but launched no kernel.
    NoLaunch,
    Findings,
    Failed,
    Crashed,
    TimedOut,
    UnreadableLog,
    UnsupportedDevice,
    NotStarted,
}

impl SanitizerVerdict {
    /// `log` must no longer hold the findings that were suppressed.
    fn of(ending: Ending, log: &SanitizerLog) -> Self {
        match ending {
            _ if log.unsupported => UnsupportedDevice,
            // A fault in a kernel makes the test fail too, and is the better explanation.
            _ if !log.findings.is_empty() || log.unlisted > 0 => Findings,
            Ending::NeverStarted => NotStarted,
            Ending::TimedOut => TimedOut,
            Ending::Signaled(_) => Crashed,
            Ending::Exited(0) if log.flaw.is_some() => UnreadableLog,
            Ending::Exited(0) if log.used_cuda => Clean,
            Ending::Exited(0) => NoCuda,
            Ending::Exited(_) => Failed,
        }
    }
}

impl fmt::Display for SanitizerVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Clean => "clean",
            NoCuda => "no CUDA",
            NoLaunch => "no launch",
            Findings => "findings",
            Failed => "failed",
            Crashed => "crashed",
            TimedOut => "timed out",
            UnreadableLog => "unreadable log",
            UnsupportedDevice => "unsupported device",
            NotStarted => "not started",
        })
    }
}

/// Whether a test launched a kernel. The sanitizer's log does not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Launched {
    Yes,
    No,
    NotWatched,
}

/// What the caller saw of one test under one tool, apart from the log.
#[derive(Debug, Clone, Copy)]
pub struct SanitizedRun<'a> {
    pub tool: SanitizerTool,
    pub ending: Ending,
    pub launched: Launched,
    /// The limit at which the caller stopped the test, if it did.
    pub stopped: Option<LogLimit>,
    /// What the test printed. It must include stderr.
    pub output: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SanitizerOutcome {
    pub tool: SanitizerTool,
    pub verdict: SanitizerVerdict,
    pub ending: Ending,
    /// The findings that no suppression matched.
    pub findings: Vec<Finding>,
    pub suppressed: Vec<Finding>,
    /// Errors known only by their number, which nothing can suppress.
    pub unlisted: u64,
    pub flaw: Option<LogFlaw>,
    /// Lines of the log, kept if it has a flaw or the sanitizer could not check the test.
    pub raw: Vec<String>,
    /// The limit at which the test was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<LogLimit>,
}

impl SanitizerOutcome {
    pub fn judge(
        tool: SanitizerTool,
        ending: Ending,
        mut log: SanitizerLog,
        accepted: &Suppressions,
    ) -> Self {
        let suppressed = log.findings.extract_if(.., |finding| accepted.cover(tool, finding));
        let suppressed = suppressed.collect();
        let verdict = SanitizerVerdict::of(ending, &log);
        let SanitizerLog { findings, unlisted, flaw, mut raw, .. } = log;
        if flaw.is_none() && !matches!(verdict, UnsupportedDevice | NotStarted) {
            raw.clear();
        }
        Self { tool, verdict, ending, findings, suppressed, unlisted, flaw, raw, stopped: None }
    }

    /// As [`Self::judge`], with all that the caller saw of the run.
    pub fn judge_run(
        run: SanitizedRun<'_>,
        mut log: SanitizerLog,
        accepted: &Suppressions,
    ) -> Self {
        if run.stopped.is_some() && log.ends_in_partial_finding && log.findings.len() > 1 {
            // Half a record would read as a mistake of its own.
            log.findings.pop();
            log.unlisted = log.unlisted.saturating_add(1);
        }
        if run.launched == Launched::Yes && !log.used_cuda {
            log.flaw = log.flaw.or(Some(LogFlaw::MissedLaunch));
        }
        locate_assertions(&mut log.findings, run.output);

        let mut outcome = Self::judge(run.tool, run.ending, log, accepted);
        if let Some(limit) = run.stopped {
            outcome.mark_stopped(limit);
        } else if outcome.verdict == Clean && run.launched == Launched::No {
            outcome.verdict = NoLaunch;
        }
        outcome
    }

    /// The rest of a stopped test went unchecked, so it fails even if each finding is suppressed.
    fn mark_stopped(&mut self, limit: LogLimit) {
        self.stopped = Some(limit);
        if self.verdict == UnsupportedDevice {
            return;
        }
        if self.findings.is_empty() && self.suppressed.is_empty() {
            self.verdict = UnreadableLog;
            return;
        }
        self.verdict = Findings;
        // Stopping the test is what cut the log.
        if matches!(self.flaw, Some(LogFlaw::Cut | LogFlaw::NoSummary)) {
            self.flaw = None;
            self.raw.clear();
        }
    }

    /// Why the test does not pass. `None` if it is clean, or passed with nothing to check.
    pub fn error(&self) -> Option<Error> {
        let tool = self.tool;
        let error = match self.verdict {
            Clean | NoCuda | NoLaunch => return None,
            Findings => self.findings_error(),
            Failed | Crashed => Error::check(describe(self.ending))
                .hint("read the test's output, and see if it passes under `cargo test`"),
            TimedOut => Error::check(describe(self.ending))
                .hint(format!("raise `--timeout`, since {tool} slows kernels down")),
            UnreadableLog => Error::check(format!("{tool} left no complete log of the test"))
                .hint("read the whole log, and check that the disk is not full"),
            UnsupportedDevice => Error::machine(format!("{tool} cannot check this GPU"))
                .hint("use a toolkit that knows this GPU, on a machine that allows GPU debugging"),
            NotStarted => Error::machine(describe(self.ending))
                .hint("check the driver and the GPU with `cargo gpu detect`"),
        };
        // On a GPU that it cannot check, the sanitizer's count means nothing.
        let flaw = self.flaw.filter(|_| self.verdict != UnsupportedDevice);
        let stopped = self.stopped.map(|limit| format!("the test was stopped, since {limit}"));
        Some(error.notes(stopped).notes(flaw.map(|flaw| flaw.to_string())).notes(&self.raw))
    }

    fn findings_error(&self) -> Error {
        let total = error_count(&self.findings).saturating_add(self.unlisted);
        let mut error = Error::check(match self.stopped {
            None => format!("{} found {}", self.tool, errors(total)),
            Some(_) if total == 0 => format!("{} filled its log with suppressed errors", self.tool),
            Some(_) => format!("{} found at least {}", self.tool, errors(total)),
        });
        if self.unlisted > 0 {
            let unlisted = errors(self.unlisted);
            error = error.note(format!("{unlisted} past the limits cannot be shown or suppressed"));
        }
        if self.ending != Ending::Exited(0) && self.stopped.is_none() {
            error = error.note(describe(self.ending));
        }
        error.hint(if self.findings.is_empty() {
            "give the test less work, so that every error is printed"
        } else {
            "fix each finding, or accept it in `[[workspace.metadata.gpu.suppressions]]`"
        })
    }
}

fn describe(ending: Ending) -> String {
    match ending {
        Ending::Exited(code) => format!("the test exited with status {code}"),
        Ending::Signaled(signal) => format!("the test was killed by signal {signal}"),
        Ending::TimedOut => "the test did not finish in time".to_owned(),
        Ending::NeverStarted => "the sanitizer did not start the test".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a clean log after `change`.
    fn verdict(ending: Ending, change: fn(&mut SanitizerLog)) -> SanitizerVerdict {
        let mut log = SanitizerLog::read(&b"========= ERROR SUMMARY: 0 errors\n"[..]).unwrap();
        change(&mut log);
        SanitizerVerdict::of(ending, &log)
    }

    #[test]
    fn a_test_that_passed_is_clean_only_if_its_log_is() {
        let passed = |change| verdict(Ending::Exited(0), change);
        assert_eq!(passed(|_| {}), Clean);
        assert_eq!(passed(|log| log.used_cuda = false), NoCuda);
        assert_eq!(passed(|log| log.flaw = Some(LogFlaw::Cut)), UnreadableLog);
        assert_eq!(passed(|log| log.unlisted = 1), Findings);
        assert_eq!(passed(|log| log.findings.push(Finding::default())), Findings);
    }

    #[test]
    fn a_bad_ending_is_the_verdict_unless_the_log_explains_it() {
        for (ending, expected) in [
            (Ending::Exited(101), Failed),
            (Ending::Signaled(11), Crashed),
            (Ending::TimedOut, TimedOut),
            (Ending::NeverStarted, NotStarted),
        ] {
            assert_eq!(verdict(ending, |_| {}), expected);
            assert_eq!(verdict(ending, |log| log.flaw = Some(LogFlaw::Cut)), expected);
            assert_eq!(verdict(ending, |log| log.unlisted = 1), Findings);
        }
    }

    #[test]
    fn errors_on_an_unsupported_device_are_not_findings() {
        let found = verdict(Ending::Exited(0), |log| (log.unsupported, log.unlisted) = (true, 1));
        assert_eq!(found, UnsupportedDevice);
    }
}
