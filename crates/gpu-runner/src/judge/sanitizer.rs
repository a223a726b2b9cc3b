//! What the runner decides about a run under the sanitizer. gpu-sanitizer judges its log.

use gpu_core::ending::Ending;
use gpu_sanitizer::{Finding, SanitizerOutcome};

use crate::report::{Sanitized, TestResult};

/// How the test itself ended, which the sanitizer's own exit status does not say.
pub(crate) fn own_ending(answer: Option<Ending>, sanitizers: Ending) -> Ending {
    match (answer, sanitizers) {
        (_, Ending::TimedOut) => Ending::TimedOut,
        (Some(own), _) => own,
        (None, Ending::Signaled(signal)) => Ending::Signaled(signal),
        (None, _) => Ending::NeverStarted,
    }
}

/// Takes the outcome of a second run, with line numbers, if it may stand for the first.
pub(crate) fn adopt_if_repeated(result: &mut TestResult, second: Option<Sanitized>) {
    if let Some((first, second)) = result.sanitized.as_mut().zip(second)
        && repeats(&first.outcome, &second.outcome)
    {
        *first = second;
    }
}

/// Whether a second run may stand for the first. A race, for one, may not come again.
fn repeats(first: &SanitizerOutcome, second: &SanitizerOutcome) -> bool {
    // With line numbers, an inlined function is a frame of its own inside the kernel's.
    let place = |finding: &Finding| {
        (finding.kind, finding.device_stack.last().map(|frame| frame.function.clone()))
    };
    let is_found_again =
        |finding| second.findings.iter().any(|again| place(again) == place(finding));
    first.verdict == second.verdict && first.findings.iter().all(is_found_again)
}

#[cfg(test)]
mod tests {
    use gpu_sanitizer::{FindingKind, SanitizerVerdict};

    use super::*;
    use crate::fixtures::sanitized;

    #[test]
    fn a_second_run_stands_for_the_first_only_if_it_has_all_its_findings() {
        use FindingKind::{InvalidAccess, Race};
        let with = |kinds: &[FindingKind]| SanitizerOutcome {
            findings: kinds.iter().map(|&kind| Finding { kind, ..Finding::default() }).collect(),
            ..sanitized(SanitizerVerdict::Findings).outcome
        };
        assert!(repeats(&with(&[Race]), &with(&[InvalidAccess, Race])));
        assert!(!repeats(&with(&[Race]), &with(&[InvalidAccess])));
        assert!(!repeats(&with(&[]), &sanitized(SanitizerVerdict::Clean).outcome));
    }

    #[test]
    fn the_sanitizers_exit_status_is_never_taken_for_the_tests() {
        use Ending::*;
        assert_eq!(own_ending(Some(Exited(101)), Exited(0)), Exited(101));
        assert_eq!(own_ending(Some(Exited(0)), Exited(255)), Exited(0));
        assert_eq!(own_ending(Some(Exited(0)), TimedOut), TimedOut);
        assert_eq!(own_ending(None, Exited(0)), NeverStarted);
        assert_eq!(own_ending(None, Signaled(9)), Signaled(9));
    }
}
