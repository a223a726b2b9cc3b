//! What the outcomes of all tests add up to: the verdict of the run, and each suppression's tally.

use std::collections::BTreeMap;

use gpu_core::{Error, ErrorKind, Result, join};
use serde::{Deserialize, Serialize};

use crate::{
    finding::error_count,
    outcome::{SanitizerOutcome, SanitizerVerdict},
    suppression::{Suppression, Suppressions},
};

/// Succeeds only if no test went wrong and at least one was clean under each tool.
pub fn conclude<'a>(outcomes: impl IntoIterator<Item = &'a SanitizerOutcome>) -> Result<()> {
    let outcomes: Vec<_> = outcomes.into_iter().collect();
    if outcomes.is_empty() {
        return Err(Error::check("no test matched, so nothing was checked")
            .hint("check the filter and the selected packages; doctests are left out"));
    }
    let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.error()).collect();
    // A failed check comes first, since CI may retry a failure of the machine somewhere else.
    let worst = errors.iter().find(|error| error.kind == ErrorKind::Check).or(errors.first());
    if let Some(worst) = worst {
        let message = format!("{} of {} test runs did not pass", errors.len(), outcomes.len());
        return Err(Error { message, notes: vec![count_verdicts(&outcomes)], ..worst.clone() });
    }
    for tool in outcomes.iter().map(|outcome| outcome.tool) {
        let gave = |verdict| {
            outcomes.iter().any(|outcome| outcome.tool == tool && outcome.verdict == verdict)
        };
        if !gave(SanitizerVerdict::Clean) {
            let message = if gave(SanitizerVerdict::NoLaunch) {
                format!("no test launched a kernel, so {tool} checked none")
            } else {
                format!("no test used CUDA, so {tool} checked nothing")
            };
            return Err(Error::check(message)
                .hint("select tests that launch kernels, and the features that enable them"));
        }
    }
    Ok(())
}

/// `clean: 3, findings: 1`.
fn count_verdicts(outcomes: &[&SanitizerOutcome]) -> String {
    let mut counts = BTreeMap::<SanitizerVerdict, usize>::new();
    for outcome in outcomes {
        *counts.entry(outcome.verdict).or_default() += 1;
    }
    join(counts.iter().map(|(verdict, count)| format!("{verdict}: {count}")), ", ")
}

/// How many errors one suppression hid in a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuppressionTally {
    pub suppression: Suppression,
    pub errors: u64,
}

impl Suppressions {
    /// Leaves out a suppression whose tool did not run, as it had no chance to match.
    pub fn tally<'a>(
        &self,
        outcomes: impl IntoIterator<Item = &'a SanitizerOutcome>,
    ) -> Vec<SuppressionTally> {
        let outcomes: Vec<_> = outcomes.into_iter().collect();
        let mut tallies = Vec::new();
        for suppression in &self.0 {
            let mut runs = outcomes.clone();
            runs.retain(|run| suppression.applies_to(run.tool));
            if !runs.is_empty() {
                let findings = runs.iter().flat_map(|run| &run.suppressed);
                let errors = error_count(findings.filter(|finding| suppression.matches(finding)));
                tallies.push(SuppressionTally { suppression: suppression.clone(), errors });
            }
        }
        tallies
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::ending::Ending;
    use insta::assert_snapshot;

    use super::{SanitizerVerdict::*, *};
    use crate::{finding::Finding, tool::SanitizerTool};

    fn outcome(verdict: SanitizerVerdict) -> SanitizerOutcome {
        SanitizerOutcome {
            tool: SanitizerTool::Memcheck,
            verdict,
            ending: Ending::Exited(0),
            findings: if verdict == Findings { vec![Finding::default()] } else { Vec::new() },
            suppressed: Vec::new(),
            unlisted: 0,
            flaw: None,
            raw: Vec::new(),
            stopped: None,
        }
    }

    fn exit_code(outcomes: &[SanitizerOutcome]) -> u8 {
        conclude(outcomes).map_or_else(|error| error.kind.exit_code(), |()| 0)
    }

    #[test]
    fn a_run_succeeds_only_if_each_tool_checked_something() {
        assert_eq!(exit_code(&[NoCuda, Clean].map(outcome)), 0);
        assert_eq!(exit_code(&[]), 1);
        let idle_tool = SanitizerOutcome { tool: SanitizerTool::Racecheck, ..outcome(NoCuda) };
        assert_eq!(exit_code(&[outcome(Clean), idle_tool]), 1);
        assert_snapshot!(conclude(&[outcome(NoCuda)]).unwrap_err(), @"
        no test used CUDA, so memcheck checked nothing
          hint: select tests that launch kernels, and the features that enable them
        ");
    }

    #[test]
    fn a_run_in_which_no_test_launched_fails() {
        assert_eq!(exit_code(&[NoLaunch, Clean].map(outcome)), 0);
        assert_eq!(exit_code(&[NoLaunch, NoCuda].map(outcome)), 1);
        assert_snapshot!(conclude(&[NoCuda, NoLaunch].map(outcome)).unwrap_err(), @"
        no test launched a kernel, so memcheck checked none
          hint: select tests that launch kernels, and the features that enable them
        ");
    }

    #[test]
    fn one_bad_verdict_fails_the_run() {
        for verdict in [Findings, Failed, Crashed, TimedOut, UnreadableLog] {
            assert_eq!(exit_code(&[Clean, verdict].map(outcome)), 1, "{verdict}");
        }
    }

    #[test]
    fn the_machine_is_blamed_only_if_no_check_failed() {
        assert_eq!(exit_code(&[Clean, UnsupportedDevice].map(outcome)), 3);
        assert_eq!(exit_code(&[outcome(NotStarted)]), 3);
        let mixed = [Clean, UnsupportedDevice, Findings].map(outcome);
        assert_eq!(exit_code(&mixed), 1);
        assert_snapshot!(conclude(&mixed).unwrap_err(), @"
        2 of 3 test runs did not pass
          clean: 1, findings: 1, unsupported device: 1
          hint: fix each finding, or accept it in `[[workspace.metadata.gpu.suppressions]]`
        ");
    }
}
