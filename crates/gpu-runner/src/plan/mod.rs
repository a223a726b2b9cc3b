//! Says which tests to run, on which GPUs and in which ways. It does no IO.

pub(crate) mod arguments;
pub(crate) mod cargo_tests;
pub(crate) mod listing;
pub(crate) mod smoke;

use std::{ffi::OsString, path::PathBuf};

use gpu_bundle::TestProgram;
use gpu_core::{machine::Gpu, vars};
use gpu_sanitizer::SanitizerTool;
use gpu_watch::{BinaryFingerprint, Dropping};

use crate::report::{CodeKind, NotRun, Status};

/// The tests that may run side by side: those of one program, as under `cargo test`.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) tests: Vec<PlannedTest<'a>>,
    /// Runs in their place if a harness other than libtest does not run one of them by its name.
    pub(crate) fallback: Option<PlannedTest<'a>>,
    pub(crate) ignored: usize,
    pub(crate) not_run: Vec<NotRun>,
}

pub(crate) struct PlannedTest<'a> {
    pub(crate) program: &'a TestProgram,
    pub(crate) name: String,
    pub(crate) kind: TestKind,
    pub(crate) arguments: Vec<String>,
    /// They follow each other.
    pub(crate) steps: Vec<Step<'a>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TestKind {
    /// One of a program's tests.
    Single,
    /// The tests that a program lists, in one run.
    AllListed,
    /// A program that lists no test.
    WholeProgram,
    SmokeCase {
        group: Option<String>,
    },
    /// The user's script.
    Command(CommandContext),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CommandContext {
    pub(crate) variables: Vec<(&'static str, OsString)>,
    /// It grows with each test, which starts the time limit afresh.
    pub(crate) journal: PathBuf,
    /// Of the artifacts' libraries and programs that hold kernels.
    pub(crate) binaries: Vec<BinaryFingerprint>,
    pub(crate) binary_names: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step<'a> {
    Run(Unit<'a>),
    /// The status is known without a run.
    Settled {
        gpu: &'a Gpu,
        code: Option<CodeKind>,
        status: Status,
    },
}

/// One start of a test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Unit<'a> {
    /// The GPU that the test has as device 0.
    pub(crate) gpu: &'a Gpu,
    pub(crate) hides_gpus: bool,
    pub(crate) mode: Mode<'a>,
    /// The code that a smoke case is made to use.
    pub(crate) code: Option<CodeKind>,
    /// Variables to set to 1.
    pub(crate) switches: &'static [&'static str],
}

/// With `--no-watch`, no mode has the watcher.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mode<'a> {
    Plain,
    Watched(Dropping<'a>),
    Sanitized(SanitizerTool),
}

impl<'a> Unit<'a> {
    pub(crate) fn new(gpu: &'a Gpu, mode: Mode<'a>) -> Self {
        Self { gpu, hides_gpus: false, mode, code: None, switches: &[] }
    }

    /// Whether its failure would count as proof, so that no neighbour may be the cause.
    pub(crate) fn has_to_run_alone(&self) -> bool {
        matches!(self.mode, Mode::Watched(Dropping::Everything | Dropping::Kernels(_)))
            || self.switches.contains(&vars::SMOKE_CONTROL)
    }
}

impl PlannedTest<'_> {
    pub(crate) fn is_smoke_case(&self) -> bool {
        matches!(self.kind, TestKind::SmokeCase { .. })
    }

    pub(crate) fn command_context(&self) -> Option<&CommandContext> {
        if let TestKind::Command(context) = &self.kind { Some(context) } else { None }
    }

    pub(crate) fn units(&self) -> impl Iterator<Item = &Unit<'_>> {
        self.steps.iter().filter_map(|step| match step {
            Step::Run(unit) => Some(unit),
            Step::Settled { .. } => None,
        })
    }
}
