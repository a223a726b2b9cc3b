//! What `sanitize` ran, and what it found.

use std::{fmt, path::PathBuf};

use gpu_core::{count, join};
use gpu_sanitizer::{Location, SanitizerOutcome, SanitizerVerdict, ShownFinding, SuppressionTally};
use serde::{Deserialize, Serialize};

use crate::{
    ci::{CiCheck, CiFault, CiStatus},
    libtest,
    paths::near,
    sources::CarriedSources,
    suite::NOT_WATCHED,
    table::Table,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SanitizeReport {
    pub(super) tests: Vec<SanitizedTest>,
    pub(super) ignored: usize,
    pub(super) watched: bool,
    pub(super) suppressions: Vec<SuppressionTally>,
}

/// One test under one tool.
#[derive(Serialize, Deserialize)]
pub(super) struct SanitizedTest {
    pub(super) program: String,
    pub(super) test: String,
    /// The GPU that it had as device 0.
    pub(super) gpu: usize,
    pub(super) seconds: f64,
    #[serde(flatten)]
    pub(super) outcome: SanitizerOutcome,
    /// The end of what it printed, if it did not pass.
    pub(super) output: String,
    pub(super) log: Option<PathBuf>,
    /// The findings for people, each cause with its effects and its line of source.
    #[serde(default)]
    pub(super) explained: Vec<CiFault>,
}

impl SanitizedTest {
    pub(super) fn label(&self) -> String {
        format!("{} {} with {}", self.program, self.name(), self.outcome.tool)
    }

    fn name(&self) -> String {
        libtest::name_on(&self.test, self.gpu)
    }

    pub(super) fn functions_without_lines(&self) -> impl Iterator<Item = &str> {
        let frames = self.outcome.findings.iter().filter(|finding| finding.location.is_none());
        frames.flat_map(|finding| &finding.device_stack).map(|frame| frame.function.as_str())
    }

    /// Its findings, and then why it does not pass. Empty if it does.
    fn faults(&self) -> Vec<CiFault> {
        let Some(error) = self.outcome.error() else { return Vec::new() };
        // A bundle from the first release explains nothing.
        let findings = match &self.explained[..] {
            [] => explain(&self.outcome, &CarriedSources::default()),
            explained => explained.to_vec(),
        };
        let log = self.log.iter().map(|log| format!("log: {}", near(log).display()));
        let text = error.note(&self.output).notes(log).to_string();
        findings.into_iter().chain([CiFault { text, location: None }]).collect()
    }

    pub(super) fn ci_check(&self) -> CiCheck {
        CiCheck {
            suite: self.program.clone(),
            name: format!("{} ({})", self.name(), self.outcome.tool),
            seconds: self.seconds,
            status: match self.outcome.verdict {
                SanitizerVerdict::Clean => CiStatus::Passed,
                SanitizerVerdict::NoCuda => CiStatus::Skipped("it made no CUDA call".to_owned()),
                SanitizerVerdict::NoLaunch => CiStatus::Skipped("it launched no kernel".to_owned()),
                _ => CiStatus::Failed(self.faults()),
            },
        }
    }
}

pub(super) fn explain(outcome: &SanitizerOutcome, sources: &CarriedSources) -> Vec<CiFault> {
    let fault = |ShownFinding { text, location }| CiFault {
        text,
        location: location
            .map(|place| Location { file: sources.path_for_ci(&place.file), ..place }),
    };
    outcome.explain(|path| sources.text_of(path)).into_iter().map(fault).collect()
}

impl fmt::Display for SanitizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tests.is_empty() {
            return Ok(());
        }
        for test in &self.tests {
            let faults = join(test.faults().into_iter().map(|fault| fault.text), "\n\n");
            if !faults.is_empty() {
                writeln!(f, "FAILED {}\n\n{faults}\n", test.label())?;
            }
        }
        // Most tests of most workspaces use no CUDA, and would bury those that do.
        let number_of =
            |verdict| self.tests.iter().filter(|test| test.outcome.verdict == verdict).count();
        let idle = [SanitizerVerdict::NoCuda, SanitizerVerdict::NoLaunch];
        let shown: Vec<_> =
            self.tests.iter().filter(|test| !idle.contains(&test.outcome.verdict)).collect();
        let mut table = Table::new(["test", "tool", ">time", "verdict"]);
        for test @ SanitizedTest { program, seconds, outcome, .. } in &shown {
            table.row([
                format!("{program} {}", test.name()),
                outcome.tool.to_string(),
                format!("{seconds:.2} s"),
                outcome.verdict.to_string(),
            ]);
        }
        if !shown.is_empty() {
            writeln!(f, "{table}\n")?;
        }
        let (clean, [no_cuda, no_launch]) =
            (number_of(SanitizerVerdict::Clean), idle.map(number_of));
        let (failed, ignored) = (shown.len() - clean, self.ignored);
        writeln!(
            f,
            "{clean} clean, {failed} failed, {no_cuda} no CUDA, {no_launch} no launch, {ignored} ignored"
        )?;
        if !self.watched {
            writeln!(f, "{NOT_WATCHED}")?;
        }
        for SuppressionTally { suppression, errors } in
            self.suppressions.iter().filter(|tally| tally.errors > 0)
        {
            writeln!(f, "suppressed {}: {}", count(*errors as usize, "error"), suppression.reason)?;
        }
        if let Some(folder) = self.tests.iter().filter_map(|test| test.log.as_ref()?.parent()).min()
        {
            writeln!(f, "logs: {}", near(folder).display())?;
        }
        Ok(())
    }
}
