//! What `sanitize` checked, and what it found.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::{count, join};
use gpu_sanitizer::{Finding, Location, SanitizerOutcome, SanitizerVerdict, SuppressionTally};
use serde::{Deserialize, Serialize};

use crate::{
    run::{Item, Status},
    ui::{self, Table},
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(super) tests: Vec<Checked>,
    pub(super) ignored: usize,
    pub(super) suppressions: Vec<SuppressionTally>,
}

/// One test under one tool.
#[derive(Serialize, Deserialize)]
pub(super) struct Checked {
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

impl Checked {
    pub(super) fn name(&self) -> String {
        match self.gpu {
            0 => self.test.clone(),
            gpu => format!("{} on GPU {gpu}", self.test),
        }
    }

    /// Its findings, and then why it does not pass. Empty if it does.
    fn faults(&self) -> Vec<(String, Option<Location>)> {
        let Some(error) = self.outcome.error() else { return Vec::new() };
        let findings = self
            .outcome
            .findings
            .iter()
            .map(|it| (it.render(source_line(it).as_deref()), it.location.clone()));
        let log = self.log.iter().map(|log| format!("log: {}", ui::near(log).display()));
        findings.chain([(error.note(&self.output).notes(log).to_string(), None)]).collect()
    }
}

/// `None` where the source is not, as on a host that has only a bundle.
fn source_line(finding: &Finding) -> Option<String> {
    let Location { file, line } =
        finding.location.as_ref().filter(|it| Path::new(&it.file).is_file())?;
    let text = String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned();
    text.lines().nth((*line as usize).checked_sub(1)?).map(str::to_owned)
}

impl Report {
    /// For logs that came from another host.
    pub(crate) fn move_logs(&mut self, from: &Path, to: &Path) -> Result<()> {
        for log in self.tests.iter_mut().filter_map(|checked| checked.log.as_mut()) {
            let name = log.file_name().unwrap_or_default().to_owned();
            fs_err::create_dir_all(to)?;
            *log = to.join(&name);
            fs_err::copy(from.join(name), &log)?;
        }
        Ok(())
    }

    pub(crate) fn items(&self) -> Vec<Item> {
        let item = |checked: &Checked| Item {
            suite: checked.program.clone(),
            name: format!("{} ({})", checked.name(), checked.outcome.tool),
            seconds: checked.seconds,
            status: match checked.outcome.verdict {
                SanitizerVerdict::Clean => Status::Passed,
                SanitizerVerdict::NoCuda => Status::Skipped("it made no CUDA call".to_owned()),
                _ => Status::Failed(checked.faults()),
            },
        };
        self.tests.iter().map(item).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tests.is_empty() {
            return Ok(());
        }
        for checked in &self.tests {
            let faults = join(checked.faults().into_iter().map(|fault| fault.0), "\n\n");
            if !faults.is_empty() {
                writeln!(
                    f,
                    "FAILED {} {} with {}\n\n{faults}\n",
                    checked.program,
                    checked.name(),
                    checked.outcome.tool
                )?;
            }
        }
        // Most tests of most workspaces use no CUDA, and would bury those that do.
        let (idle, shown): (Vec<_>, Vec<_>) =
            self.tests.iter().partition(|it| it.outcome.verdict == SanitizerVerdict::NoCuda);
        let mut table = Table::new(["test", "tool", ">time", "verdict"]);
        for checked @ Checked { program, seconds, outcome, .. } in &shown {
            table.row([
                format!("{program} {}", checked.name()),
                outcome.tool.to_string(),
                format!("{seconds:.2} s"),
                outcome.verdict.to_string(),
            ]);
        }
        if !shown.is_empty() {
            writeln!(f, "{table}\n")?;
        }
        let clean = shown.iter().filter(|it| it.outcome.verdict == SanitizerVerdict::Clean).count();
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
        let folder = self.tests.iter().find_map(|checked| checked.log.as_ref()?.parent());
        folder.iter().try_for_each(|folder| writeln!(f, "logs: {}", ui::near(folder).display()))
    }
}
