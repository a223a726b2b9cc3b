//! How one run of one test ended.

use std::path::PathBuf;

use gpu_bundle::CarriedSources;
use gpu_core::{Error, machine::Gpu, version::Version};
use gpu_host::files::near;
use gpu_sanitizer::{Location, RenderedFinding, SanitizerOutcome, SanitizerTool, SanitizerVerdict};
use gpu_watch::Launches;
use serde::{Deserialize, Serialize};

use crate::{
    execute::Execution,
    judge::{command::COMMAND, knock_out::KnockOut},
    plan::{PlannedTest, TestKind},
};

#[derive(Serialize, Deserialize)]
pub(crate) struct TestResult {
    pub(crate) package: String,
    pub(crate) program: String,
    pub(crate) test: String,
    pub(crate) group: Option<String>,
    /// The GPU that it had as device 0. `None` for the controls of a smoke case.
    pub(crate) gpu: Option<usize>,
    pub(crate) code: Option<CodeKind>,
    pub(crate) status: Status,
    pub(crate) seconds: f64,
    /// True also for a kernel whose name is not known.
    pub(crate) has_launched: bool,
    /// The symbols that it launched. For cargo's tests, other libraries' too.
    pub(crate) kernels: Vec<String>,
    /// They count for the coverage if it passed.
    #[serde(skip)]
    pub(crate) launches: Vec<Launches>,
    pub(crate) knock_out: Option<KnockOut>,
    pub(crate) sanitized: Option<Sanitized>,
    /// Whether the control in which no code loads was left out.
    pub(crate) lacks_no_code_control: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "outcome")]
pub(crate) enum Status {
    /// A smoke case has compared this many values. For its controls, it failed as it should.
    Passed {
        values: u64,
    },
    Skipped {
        reason: String,
    },
    DriverTooOld {
        needs: Version,
    },
    Failed {
        error: Error,
    },
}

/// Which code a smoke case is made to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CodeKind {
    /// Every module has SASS.
    #[display("SASS")]
    Sass,
    /// The JIT compiler is forced, or is all that there is.
    #[display("JIT")]
    Jit,
    /// Some modules have only PTX, and the driver chooses.
    #[display("SASS+JIT")]
    Mixed,
    /// No GPU is visible, no code can load, or the launches are dropped.
    #[display("control")]
    Control,
}

/// What one tool of the sanitizer made of a test.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sanitized {
    #[serde(flatten)]
    pub(crate) outcome: SanitizerOutcome,
    /// What the test printed, if it did not exit with 0.
    pub(crate) output: String,
    pub(crate) log: Option<PathBuf>,
    /// The findings for people, each cause with its effects and its line of source.
    pub(crate) explained: Vec<Problem>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub(crate) text: String,
    /// Its place in the source, if that is known.
    pub(crate) location: Option<Location>,
}

impl TestResult {
    pub(crate) fn new(
        test: &PlannedTest<'_>,
        gpu: Option<&Gpu>,
        code: Option<CodeKind>,
        status: Status,
    ) -> Self {
        Self {
            package: test.program.package.clone(),
            group: match &test.kind {
                TestKind::SmokeCase { group } => group.clone(),
                _ => None,
            },
            gpu: gpu.map(|gpu| gpu.index),
            code,
            ..Self::named(&test.program.name(), &test.name, status)
        }
    }

    /// One of a command's.
    pub(crate) fn named(program: &str, test: &str, status: Status) -> Self {
        Self {
            package: COMMAND.to_owned(),
            program: program.to_owned(),
            test: test.to_owned(),
            group: None,
            gpu: None,
            code: None,
            status,
            seconds: 0.0,
            has_launched: false,
            kernels: Vec::new(),
            launches: Vec::new(),
            knock_out: None,
            sanitized: None,
            lacks_no_code_control: false,
        }
    }

    pub(crate) fn with(self, Execution { process, launches, sanitized, .. }: &Execution) -> Self {
        Self {
            seconds: process.duration.as_secs_f64(),
            has_launched: launches.iter().any(Launches::any),
            kernels: launches.iter().flat_map(Launches::symbols).map(str::to_owned).collect(),
            launches: launches.iter().cloned().collect(),
            sanitized: sanitized.clone(),
            ..self
        }
    }

    /// The tool that it ran under, if one of its findings lacks a line.
    pub(crate) fn tool_without_lines(&self) -> Option<SanitizerTool> {
        let sanitized = self.sanitized.as_ref()?;
        sanitized.functions_without_lines().next().map(|_| sanitized.outcome.tool)
    }

    /// Why it was skipped, unless that is only because it gave the sanitizer nothing to check.
    pub(super) fn skip_reason(&self) -> Option<&str> {
        use SanitizerVerdict::{NoCuda, NoLaunch};
        self.status
            .skip_reason()
            .filter(|_| !matches!(self.sanitizer_verdict(), Some(NoCuda | NoLaunch)))
    }

    /// The sanitizer's findings, and then why it does not pass. Empty if it does.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let Some(error) = self.status.error() else { return Vec::new() };
        let logs = self.sanitized.iter().flat_map(|sanitized| &sanitized.log);
        let error = error.clone().notes(logs.map(|log| format!("log: {}", near(log).display())));
        let findings = self.sanitized.iter().flat_map(|sanitized| sanitized.explained.clone());
        findings.chain([Problem::from(&error)]).collect()
    }
}

impl Status {
    pub(crate) const PASSED: Self = Self::Passed { values: 0 };

    pub(crate) fn skip_reason(&self) -> Option<&str> {
        if let Self::Skipped { reason } = self { Some(reason) } else { None }
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        match self {
            Self::Failed { error } => Some(error),
            _ => None,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::Failed { error }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self { text: error.to_string(), location: None }
    }
}

impl Sanitized {
    pub(crate) fn new(
        outcome: SanitizerOutcome,
        output: String,
        log: Option<PathBuf>,
        sources: &CarriedSources,
    ) -> Self {
        let problem = |RenderedFinding { text, location }| {
            let for_ci =
                |place: Location| Location { file: sources.path_for_ci(&place.file), ..place };
            Problem { text, location: location.map(for_ci) }
        };
        let explained =
            outcome.explain(|path| sources.text(path)).into_iter().map(problem).collect();
        Self { outcome, output, log, explained }
    }

    pub(crate) fn functions_without_lines(&self) -> impl Iterator<Item = &str> {
        let findings = self.outcome.findings.iter().filter(|finding| finding.location.is_none());
        findings.flat_map(|finding| &finding.device_stack).map(|frame| frame.function.as_str())
    }
}
