//! The verdict of one test under one tool.

use std::fmt;

use gpu_core::{Error, ending::Ending};
use serde::{Deserialize, Serialize};

use crate::{Finding, Flaw, Log, Suppressions, Tool, finding::reports, render::errors};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Clean,
    /// Passed, but gave the sanitizer nothing to check.
    NoCuda,
    Findings,
    Failed,
    Crashed,
    TimedOut,
    UnreadableLog,
    UnsupportedDevice,
    NotStarted,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Clean => "clean",
            Self::NoCuda => "no CUDA",
            Self::Findings => "findings",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed out",
            Self::UnreadableLog => "unreadable log",
            Self::UnsupportedDevice => "unsupported device",
            Self::NotStarted => "not started",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub tool: Tool,
    pub verdict: Verdict,
    pub ending: Ending,
    /// Those that no suppression matched.
    pub findings: Vec<Finding>,
    pub suppressed: Vec<Finding>,
    /// Errors known only by their number, which nothing can suppress.
    pub unlisted: u64,
    pub flaw: Option<Flaw>,
    /// Lines of the log, where the findings do not tell the whole story.
    pub raw: Vec<String>,
}

impl Outcome {
    pub fn judge(tool: Tool, ending: Ending, log: Log, suppressions: &Suppressions) -> Self {
        let Log { findings, unlisted, used_cuda, unsupported, flaw, mut raw } = log;
        let (suppressed, findings): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| suppressions.cover(tool, finding));
        let verdict = match ending {
            _ if unsupported => Verdict::UnsupportedDevice,
            // A fault in a kernel makes the test fail too, and is the better explanation.
            _ if !findings.is_empty() || unlisted > 0 => Verdict::Findings,
            Ending::NeverStarted => Verdict::NotStarted,
            Ending::TimedOut => Verdict::TimedOut,
            Ending::Signaled(_) => Verdict::Crashed,
            Ending::Exited(0) if flaw.is_some() => Verdict::UnreadableLog,
            Ending::Exited(0) if used_cuda => Verdict::Clean,
            Ending::Exited(0) => Verdict::NoCuda,
            Ending::Exited(_) => Verdict::Failed,
        };
        if flaw.is_none() && !matches!(verdict, Verdict::UnsupportedDevice | Verdict::NotStarted) {
            raw.clear();
        }
        Self { tool, verdict, ending, findings, suppressed, unlisted, flaw, raw }
    }

    /// Why the test does not pass, to show after its findings. `None` if it is clean or used no
    /// CUDA.
    pub fn error(&self) -> Option<Error> {
        let tool = self.tool;
        let error = match self.verdict {
            Verdict::Clean | Verdict::NoCuda => return None,
            Verdict::Findings => self.findings_error(),
            Verdict::Failed | Verdict::Crashed => Error::check(describe(self.ending))
                .hint("read the test's output, and see if it passes under `cargo test`"),
            Verdict::TimedOut => Error::check(describe(self.ending))
                .hint(format!("raise `--timeout`, since {tool} slows kernels down")),
            Verdict::UnreadableLog => Error::check(format!("{tool} did not vouch for the test"))
                .hint("read the whole log, and check that the disk is not full"),
            Verdict::UnsupportedDevice => Error::machine(format!("{tool} cannot check this GPU"))
                .hint("use a toolkit that knows this GPU, on a machine that allows GPU debugging"),
            Verdict::NotStarted => Error::machine(describe(self.ending))
                .hint("check the driver and the GPU with `cargo gpu detect`"),
        };
        // On a GPU that it cannot check, the sanitizer's count means nothing.
        let flaw = self.flaw.filter(|_| self.verdict != Verdict::UnsupportedDevice);
        Some(error.notes(flaw.map(|flaw| flaw.to_string())).notes(&self.raw))
    }

    fn findings_error(&self) -> Error {
        let total = reports(&self.findings).saturating_add(self.unlisted);
        let mut error = Error::check(format!("{} found {}", self.tool, errors(total)));
        if self.unlisted > 0 {
            let unlisted = errors(self.unlisted);
            error = error.note(format!("{unlisted} past the limits cannot be shown or suppressed"));
        }
        if self.ending != Ending::Exited(0) {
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
