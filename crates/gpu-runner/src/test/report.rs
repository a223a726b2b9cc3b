//! What `test` ran, and what each test launched.

use std::fmt;

use gpu_core::Error;
use serde::{Deserialize, Serialize};

use crate::{
    ci::{CiCheck, CiStatus},
    libtest,
    suite::NOT_WATCHED,
    table::Table,
    watch::{coverage::KernelCoverage, knock_out::KnockOut, names},
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TestReport {
    pub(super) tests: Vec<TestRun>,
    pub(super) ignored: usize,
    pub(super) watched: bool,
    /// Of the tests that passed. `None` if launches were not watched.
    pub(super) coverage: Option<KernelCoverage>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TestRun {
    pub(super) program: String,
    pub(super) test: String,
    /// The GPU that it had as device 0.
    pub(super) gpu: usize,
    pub(super) seconds: f64,
    /// True also for a graph, and for a kernel whose name is not known.
    pub(super) has_launched: bool,
    /// The symbols that it launched, other libraries' too.
    pub(super) kernels: Vec<String>,
    pub(super) knock_out: Option<KnockOut>,
    /// `None` if it passed.
    pub(super) error: Option<Error>,
}

impl TestRun {
    pub(super) fn label(&self) -> String {
        format!("{} {}", self.program, libtest::name_on(&self.test, self.gpu))
    }

    pub(super) fn result(&self) -> &'static str {
        match (&self.error, &self.knock_out) {
            (None, None) => "ok",
            (None, Some(_)) => "ok, needs its kernels",
            (Some(_), _) => "FAILED",
        }
    }

    pub(super) fn ci_check(&self) -> CiCheck {
        CiCheck {
            suite: self.program.clone(),
            name: libtest::name_on(&self.test, self.gpu),
            seconds: self.seconds,
            status: self.error.as_ref().map_or(CiStatus::Passed, CiStatus::failed),
        }
    }

    fn launches(&self) -> String {
        match names::some_of(self.kernels.iter().map(String::as_str), 4) {
            names if names.is_empty() && self.has_launched => {
                "a graph, or an unnamed kernel".to_owned()
            }
            names => names,
        }
    }
}

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tests.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(["test", ">time", "result", "launched"]);
        // Most tests of most workspaces launch nothing, and would bury those that do.
        let (shown, idle): (Vec<_>, Vec<_>) = self
            .tests
            .iter()
            .partition(|test| test.has_launched || test.error.is_some() || !self.watched);
        for test in &shown {
            if let Some(error) = &test.error {
                writeln!(f, "FAILED {}: {error}\n", test.label())?;
            }
            table.row([
                test.label(),
                format!("{:.2} s", test.seconds),
                test.result().to_owned(),
                test.launches(),
            ]);
        }
        if !shown.is_empty() {
            writeln!(f, "{table}\n")?;
        }
        let failed = shown.iter().filter(|test| test.error.is_some()).count();
        let (passed, ignored) = (shown.len() - failed, self.ignored);
        if !self.watched {
            return writeln!(
                f,
                "{passed} passed, {failed} failed, {ignored} ignored\n{NOT_WATCHED}"
            );
        }
        writeln!(
            f,
            "{passed} passed with a launch, {} passed without, {failed} failed, {ignored} ignored",
            idle.len()
        )?;
        self.coverage.iter().try_for_each(|coverage| write!(f, "{coverage}"))
    }
}
