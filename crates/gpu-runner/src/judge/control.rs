//! Whether a smoke case that has passed needs its GPU and its kernels.

use gpu_core::{Error, ending::Ending, smoke_protocol::HarnessOutcome};
use gpu_watch::Launches;

use super::test_verdict::{Verdict, unfinished};
use crate::{execute::Execution, plan::smoke::Control};

#[derive(Debug)]
pub(crate) enum ControlVerdict {
    /// The case failed with the error that the control causes.
    Refused,
    /// It failed in another way. This is its error if it also fails without the control.
    InDoubt(Error),
    Wrong(Error),
}

pub(crate) fn judge(
    control: &Control<'_>,
    Execution { process, case, .. }: &Execution,
) -> ControlVerdict {
    let Control { condition, refusals, .. } = control;
    let failure = match (case, process.ending) {
        (Some(HarnessOutcome::Passed { .. }), _) => {
            let error = Error::check(format!("it passes {condition}, so it tests a CPU fallback"));
            return ControlVerdict::Wrong(
                error.hint("call the launcher itself, and let its error fail the case"),
            );
        }
        (_, Ending::TimedOut) => return ControlVerdict::Wrong(unfinished(process)),
        (Some(HarnessOutcome::Failed { message, .. }), _) => message.clone(),
        (None, _) => format!("it {process}\n{}", process.excerpt()),
    };
    if refusals.iter().any(|refusal| failure.contains(refusal)) {
        return ControlVerdict::Refused;
    }
    ControlVerdict::InDoubt(
        Error::check(format!(
            "it fails {condition}, but for another reason, so that proves nothing"
        ))
        .note(failure)
        .hint("have the case open the GPU itself, and give the same result each time it runs"),
    )
}

/// The case must pass again while it is watched, and must launch something.
pub(crate) fn check_watched(verdict: Verdict, launches: &Launches) -> Result<(), Error> {
    match verdict {
        Verdict::Failed(error) => Err(Error {
            message: format!("it passed, and then failed while it was watched: {}", error.message),
            hint: error
                .hint
                .or(Some("if it does not fail by chance, pass `--no-watch`".to_owned())),
            ..error
        }),
        _ if launches.any() => Ok(()),
        _ => Err(Error::check("it passes without launching a kernel")
            .hint("call the launcher itself, and not code that can work on the CPU")),
    }
}

#[cfg(test)]
mod tests {
    use super::{ControlVerdict::*, *};
    use crate::{
        fixtures::{compared, execution, gpu},
        plan::smoke::controls,
    };

    #[test]
    fn only_the_controls_own_error_is_proof_by_itself() {
        let gpu = gpu(0, 86);
        let hidden = controls(&gpu, false).next().unwrap();
        let control = |case, ending| judge(&hidden, &Execution { case, ..execution(ending, "") });
        let failed = |message: &str| {
            let said = HarnessOutcome::Failed { message: message.into(), cuda_error: None };
            control(Some(said), Ending::Exited(101))
        };
        assert!(matches!(failed("CUDA_ERROR_NO_DEVICE"), Refused));
        assert!(matches!(failed("address in use"), InDoubt(_)));
        assert!(matches!(control(None, Ending::Signaled(6)), InDoubt(_)));
        assert!(matches!(control(None, Ending::TimedOut), Wrong(_)));
        assert!(matches!(control(compared(1), Ending::Exited(1)), Wrong(_)));
    }

    #[test]
    fn a_watched_case_needs_a_pass_and_a_launch() {
        let one = Launches { kernels: [Default::default()].into(), ..Launches::default() };
        assert_eq!(check_watched(Verdict::Passed { values: 1 }, &one), Ok(()));
        assert!(check_watched(Verdict::Passed { values: 1 }, &Launches::default()).is_err());
        assert!(check_watched(Verdict::Failed(Error::check("")), &one).is_err());
    }
}
