//! Judges how a test program ended. gpu-sanitizer judges its log. This file does no IO.

use gpu_core::ending::Ending;
use gpu_sanitizer::Finding;

use crate::child::ChildReply;

/// How the test itself ended, which the sanitizer's own exit status does not say.
pub(super) fn ending_of_test(reply: &ChildReply<Ending>) -> Ending {
    match (reply.answers.first(), reply.ended.ending) {
        (_, Ending::TimedOut) => Ending::TimedOut,
        (Some(own), _) => *own,
        (None, Ending::Signaled(signal)) => Ending::Signaled(signal),
        (None, _) => Ending::NeverStarted,
    }
}

/// Whether the second run found each mistake of the first. A race, for one, may not come again.
pub(super) fn repeats(first: &[Finding], second: &[Finding]) -> bool {
    // With line numbers, an inlined function is a frame of its own inside the kernel's.
    let place = |finding: &Finding| {
        (finding.kind, finding.device_stack.last().map(|frame| frame.function.clone()))
    };
    first.iter().all(|finding| second.iter().any(|again| place(again) == place(finding)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ended;

    #[test]
    fn a_second_run_stands_for_the_first_only_if_it_has_all_its_findings() {
        use gpu_sanitizer::FindingKind::{InvalidAccess, Race};
        let [access, race] =
            [InvalidAccess, Race].map(|kind| [Finding { kind, ..Finding::default() }]);
        assert!(repeats(&race, &[access.clone(), race.clone()].concat()));
        assert!(!repeats(&race, &access) && !repeats(&race, &[]));
    }

    #[test]
    fn the_sanitizers_exit_status_is_never_taken_for_the_tests() {
        let ending = |own: &[Ending], sanitizers| {
            ending_of_test(&ChildReply { answers: own.to_vec(), ended: ended(sanitizers, "") })
        };
        assert_eq!(ending(&[Ending::Exited(101)], Ending::Exited(0)), Ending::Exited(101));
        assert_eq!(ending(&[Ending::Exited(0)], Ending::Exited(255)), Ending::Exited(0));
        assert_eq!(ending(&[Ending::Exited(0)], Ending::TimedOut), Ending::TimedOut);
        assert_eq!(ending(&[], Ending::Exited(0)), Ending::NeverStarted);
        assert_eq!(ending(&[], Ending::Signaled(9)), Ending::Signaled(9));
    }
}
