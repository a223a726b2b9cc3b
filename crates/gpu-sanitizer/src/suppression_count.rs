//! How many errors each suppression hid in a run.

use serde::{Deserialize, Serialize};

use crate::{
    finding::error_count,
    outcome::SanitizerOutcome,
    suppression::{Suppression, Suppressions, is_nccl_probe},
};

/// How many errors one suppression hid in a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuppressionCount {
    pub suppression: Suppression,
    pub errors: u64,
}

impl Suppressions {
    /// Leaves out a suppression whose tool did not run, as it had no chance to match. The last
    /// tally is that of NCCL's probes, if there were any.
    pub fn tally<'a>(
        &self,
        outcomes: impl IntoIterator<Item = &'a SanitizerOutcome>,
    ) -> Vec<SuppressionCount> {
        let outcomes: Vec<_> = outcomes.into_iter().collect();
        let mut tallies = Vec::new();
        for suppression in &self.0 {
            let mut runs = outcomes.clone();
            runs.retain(|run| suppression.applies_to(run.tool));
            if !runs.is_empty() {
                let findings = runs.iter().flat_map(|run| &run.suppressed);
                let errors = error_count(findings.filter(|finding| suppression.matches(finding)));
                tallies.push(SuppressionCount { suppression: suppression.clone(), errors });
            }
        }
        let suppressed = outcomes.iter().flat_map(|run| &run.suppressed);
        let errors = error_count(suppressed.filter(|finding| is_nccl_probe(finding)));
        if errors > 0 {
            tallies.push(SuppressionCount { suppression: Suppression::for_nccl_probes(), errors });
        }
        tallies
    }
}
