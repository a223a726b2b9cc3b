//! The verdict of one test under one tool.

use std::fmt;

use gpu_core::{Error, ending::Ending};
use serde::{Deserialize, Serialize};

use self::SanitizerVerdict::*;
use crate::{
    assertion::locate_assertions,
    finding::{Finding, error_count},
    gap::CheckGap,
    log::{LogProblem, SanitizerLog},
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
    /// The sanitizer said that it was off, or that it checked only part of the test.
    NotChecked,
}

impl SanitizerVerdict {
    /// `log` must no longer hold the findings that were suppressed.
    fn judge(ending: Ending, log: &SanitizerLog) -> Self {
        match ending {
            _ if log.gap.is_some_and(CheckGap::is_unsupported_device) => UnsupportedDevice,
            // A fault in a kernel makes the test fail too, and is the better explanation.
            _ if !log.findings.is_empty() || log.unlisted > 0 => Findings,
            _ if log.gap.is_some() => NotChecked,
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
            NotChecked => "not checked",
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
    pub flaw: Option<LogProblem>,
    /// Lines of the log, kept if it has a flaw or the sanitizer could not check the test.
    pub raw: Vec<String>,
    /// The limit at which the test was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<LogLimit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<CheckGap>,
}

impl SanitizerOutcome {
    pub fn judge(run: SanitizedRun<'_>, mut log: SanitizerLog, accepted: &Suppressions) -> Self {
        if run.stopped.is_some() && log.ends_in_partial_finding && log.findings.len() > 1 {
            // Half a record would read as a mistake of its own.
            log.findings.pop();
            log.unlisted = log.unlisted.saturating_add(1);
        }
        if run.launched == Launched::Yes && !log.used_cuda && log.gap.is_none() {
            log.flaw = log.flaw.or(Some(LogProblem::MissedLaunch));
        }
        locate_assertions(&mut log.findings, run.output);

        let SanitizedRun { tool, ending, stopped, .. } = run;
        let suppressed = log.findings.extract_if(.., |finding| accepted.matches_any(tool, finding));
        let suppressed = suppressed.collect();
        let verdict = SanitizerVerdict::judge(ending, &log);
        let SanitizerLog { findings, unlisted, flaw, gap, mut raw, .. } = log;
        if flaw.is_none() && gap.is_none() && verdict != NotStarted {
            raw.clear();
        }
        let mut outcome =
            Self { tool, verdict, ending, findings, suppressed, unlisted, flaw, raw, stopped, gap };
        if stopped.is_some() {
            outcome.mark_stopped();
        } else if outcome.verdict == Clean && run.launched == Launched::No {
            outcome.verdict = NoLaunch;
        }
        outcome
    }

    /// The rest of a stopped test went unchecked, so it fails even if each finding is suppressed.
    fn mark_stopped(&mut self) {
        if matches!(self.verdict, UnsupportedDevice | NotChecked) {
            return;
        }
        if self.findings.is_empty() && self.suppressed.is_empty() {
            self.verdict = UnreadableLog;
            return;
        }
        self.verdict = Findings;
        // Stopping the test is what cut the log.
        if matches!(self.flaw, Some(LogProblem::Cut | LogProblem::NoSummary)) {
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
            UnreadableLog => {
                Error::check(format!("cannot tell from its log whether {tool} passed the test"))
                    .hint("read the whole log; if it is cut off, check that the disk is not full")
            }
            UnsupportedDevice | NotChecked => {
                self.gap.unwrap_or(CheckGap::UnsupportedGpu).error(tool)
            }
            NotStarted => Error::machine(describe(self.ending))
                .hint("check the driver and the GPU with `cargo gpu detect`"),
        };
        let stopped = self.stopped.map(|limit| format!("the test was stopped, since {limit}"));
        Some(error.notes(stopped).notes(self.flaw.map(|flaw| flaw.to_string())).notes(&self.raw))
    }

    fn findings_error(&self) -> Error {
        let total = error_count(&self.findings).saturating_add(self.unlisted);
        let mut error = Error::check(match self.stopped {
            None => format!("{} found {}", self.tool, errors(total)),
            Some(_) if total == 0 => {
                format!("{} could not finish, since suppressed errors filled its log", self.tool)
            }
            Some(_) => format!("{} found at least {}", self.tool, errors(total)),
        });
        if self.unlisted > 0 {
            let unlisted = errors(self.unlisted);
            error = error.note(format!(
                "{unlisted} went unlisted because there were too many, and cannot be suppressed"
            ));
        }
        if self.ending != Ending::Exited(0) && self.stopped.is_none() {
            error = error.note(describe(self.ending));
        }
        error.hint(if self.findings.is_empty() {
            "give the test less work, or raise `--print-limit` in `sanitizer-args`"
        } else {
            // The run may be of a bundle, far from the file that has the policy.
            "fix each finding, or accept it in `suppressions`, \
             under `workspace.metadata.gpu` or in gpu.toml"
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
        SanitizerVerdict::judge(ending, &log)
    }

    #[test]
    fn a_test_that_passed_is_clean_only_if_its_log_is() {
        let passed = |change| verdict(Ending::Exited(0), change);
        assert_eq!(passed(|_| {}), Clean);
        assert_eq!(passed(|log| log.used_cuda = false), NoCuda);
        assert_eq!(passed(|log| log.flaw = Some(LogProblem::Cut)), UnreadableLog);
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
            assert_eq!(verdict(ending, |log| log.flaw = Some(LogProblem::Cut)), expected);
            assert_eq!(verdict(ending, |log| log.unlisted = 1), Findings);
        }
    }

    #[test]
    fn errors_on_an_unsupported_device_are_not_findings() {
        let found = verdict(Ending::Exited(0), |log| {
            (log.gap, log.unlisted) = (Some(CheckGap::UnsupportedGpu), 1)
        });
        assert_eq!(found, UnsupportedDevice);
    }
}
