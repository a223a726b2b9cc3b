//! Divides the outcome of a run among the tests that were in it.

use gpu_core::ending::Ending;

use crate::{
    finding::Finding,
    outcome::{SanitizerOutcome, SanitizerVerdict},
};

impl SanitizerOutcome {
    /// Whether the log lists every error of the run, so that a test with none in it is clean.
    pub fn is_whole(&self) -> bool {
        self.flaw.is_none() && self.gap.is_none() && self.unlisted == 0 && self.stopped.is_none()
    }

    /// The findings, with only those of their errors that `is_chosen` by their place in the log.
    pub fn findings_where(&self, is_chosen: impl Fn(&Finding, u64) -> bool) -> Vec<Finding> {
        let part = |finding: &Finding| {
            let mut part = finding.clone();
            part.log_offsets.retain(|offset| is_chosen(finding, *offset));
            part.count = part.log_offsets.len() as u64;
            (part.count > 0).then_some(part)
        };
        self.findings.iter().filter_map(part).collect()
    }

    /// That of one test, which has this `verdict` unless it has findings.
    pub fn share(&self, findings: Vec<Finding>, verdict: SanitizerVerdict) -> Self {
        Self {
            tool: self.tool,
            verdict: if findings.is_empty() { verdict } else { SanitizerVerdict::Findings },
            ending: Ending::Exited(0),
            findings,
            suppressed: Vec::new(),
            unlisted: 0,
            flaw: None,
            raw: Vec::new(),
            stopped: None,
            gap: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Launched, SanitizedRun, SanitizerLog, SanitizerTool};

    #[test]
    fn the_errors_of_one_finding_can_go_to_different_tests() {
        let text = include_str!("../tests/it/logs/out-of-bounds.log");
        let (tool, ending) = (SanitizerTool::Memcheck, Ending::Exited(0));
        let run = SanitizedRun { tool, ending, launched: Launched::Yes, stopped: None, output: "" };
        let log = SanitizerLog::read(text.as_bytes()).unwrap();
        let whole = SanitizerOutcome::judge(run, log, &Default::default());
        let last = text.rfind("========= Invalid").unwrap() as u64;
        assert_eq!(whole.findings_where(|_, offset| offset < last)[0].count, 2);
        assert_eq!(whole.findings_where(|_, offset| offset == last)[0].count, 1);
        assert!(whole.is_whole() && whole.findings_where(|_, offset| offset > last).is_empty());
    }
}
