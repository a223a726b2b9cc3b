//! What `sanitize` test, and what it found.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use gpu_core::{count, join};
use gpu_sanitizer::{Finding, Location, SanitizerOutcome, SanitizerVerdict, SuppressionTally};
use serde::{Deserialize, Serialize};

use crate::{
    ci::{CiCheck, CiFault, CiStatus},
    paths::near,
    table::Table,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SanitizeReport {
    pub(super) tests: Vec<SanitizedTest>,
    pub(super) ignored: usize,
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
}

impl SanitizedTest {
    pub(super) fn label(&self) -> String {
        format!("{} {} with {}", self.program, self.name(), self.outcome.tool)
    }

    fn name(&self) -> String {
        match self.gpu {
            0 => self.test.clone(),
            gpu => format!("{} on GPU {gpu}", self.test),
        }
    }

    /// Its findings, and then why it does not pass. Empty if it does.
    fn faults(&self) -> Vec<CiFault> {
        let Some(error) = self.outcome.error() else { return Vec::new() };
        let findings = self.outcome.findings.iter().map(|finding| CiFault {
            text: finding.render(source_line(finding).as_deref()),
            location: finding.location.clone(),
        });
        let log = self.log.iter().map(|log| format!("log: {}", near(log).display()));
        let text = error.note(&self.output).notes(log).to_string();
        findings.chain([CiFault { text, location: None }]).collect()
    }

    pub(super) fn ci_check(&self) -> CiCheck {
        CiCheck {
            suite: self.program.clone(),
            name: format!("{} ({})", self.name(), self.outcome.tool),
            seconds: self.seconds,
            status: match self.outcome.verdict {
                SanitizerVerdict::Clean => CiStatus::Passed,
                SanitizerVerdict::NoCuda => CiStatus::Skipped("it made no CUDA call".to_owned()),
                _ => CiStatus::Failed(self.faults()),
            },
        }
    }
}

/// `None` where the source is not, as on a host that has only a bundle.
fn source_line(finding: &Finding) -> Option<String> {
    let Location { file, line } =
        finding.location.as_ref().filter(|place| Path::new(&place.file).is_file())?;
    let text = String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned();
    text.lines().nth((*line as usize).checked_sub(1)?).map(str::to_owned)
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
        let (idle, shown): (Vec<_>, Vec<_>) =
            self.tests.iter().partition(|test| test.outcome.verdict == SanitizerVerdict::NoCuda);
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
        let clean =
            shown.iter().filter(|test| test.outcome.verdict == SanitizerVerdict::Clean).count();
        writeln!(
            f,
            "{clean} clean, {} failed, {} no CUDA, {} ignored",
            shown.len() - clean,
            idle.len(),
            self.ignored
        )?;
        for SuppressionTally { suppression, errors } in
            self.suppressions.iter().filter(|tally| tally.errors > 0)
        {
            writeln!(f, "suppressed {}: {}", count(*errors as usize, "error"), suppression.reason)?;
        }
        if let Some(folder) = self.tests.iter().find_map(|test| test.log.as_ref()?.parent()) {
            writeln!(f, "logs: {}", near(folder).display())?;
        }
        Ok(())
    }
}
