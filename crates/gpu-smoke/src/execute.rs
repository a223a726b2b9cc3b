//! Runs one case's body, and says what came of it.

use std::{
    any::Any,
    error::Error,
    iter,
    panic::{self, AssertUnwindSafe},
};

use gpu_core::{
    join,
    machine::{Driver, DriverState},
    smoke_protocol::HarnessOutcome,
};
use gpu_host::driver::PrimaryContext;

use crate::{case::CaseBody, check::Check};

/// Retains the primary context of device 0 while the body runs. Otherwise the body could release
/// the last reference, which resets the context and erases a fault that nobody has seen yet.
pub(crate) fn on_gpu(body: CaseBody) -> HarnessOutcome {
    let context = match PrimaryContext::retain(0) {
        Ok(context) => context,
        Err(state) => return driver_failed("get the context of device 0", state),
    };
    let outcome = without_context(body);
    match context.synchronize() {
        Ok(0) => outcome,
        Ok(code) => with_fault(outcome, code),
        Err(state) => driver_failed("synchronise after the case", state),
    }
}

pub(crate) fn without_context(body: CaseBody) -> HarnessOutcome {
    let check = Check::new();
    let returned = panic::catch_unwind(AssertUnwindSafe(|| body(&check)));
    match (check.finish(), returned) {
        (HarnessOutcome::Passed { .. }, Ok(Err(error))) => failed(with_causes(&*error)),
        (HarnessOutcome::Passed { .. }, Err(panic)) => {
            failed(format!("panicked: {}", panic_text(&*panic)))
        }
        // A mismatch comes before an error or a panic, which it may have caused.
        (outcome, _) => outcome,
    }
}

pub(crate) fn failed(message: String) -> HarnessOutcome {
    HarnessOutcome::Failed { message, cuda_error: None }
}

fn driver_failed(step: &str, state: DriverState) -> HarnessOutcome {
    let problem = Driver::unusable(state).problem().map(|problem| problem.to_string());
    failed(format!("could not {step}: {}", problem.unwrap_or_default()))
}

fn with_fault(outcome: HarnessOutcome, code: i32) -> HarnessOutcome {
    let fault = format!("the synchronise after the case returned CUDA error {code}");
    let message = match outcome {
        HarnessOutcome::Passed { .. } => fault,
        HarnessOutcome::Failed { message, .. } => format!("{message}\n{fault}"),
    };
    HarnessOutcome::Failed { message, cuda_error: Some(code) }
}

fn with_causes(error: &dyn Error) -> String {
    join(iter::successors(Some(error), |&error| error.source()), ": ")
}

fn panic_text(payload: &dyn Any) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("with no message")
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    fn outcome(body: fn(&Check) -> crate::case::Result) -> HarnessOutcome {
        without_context(Box::new(body))
    }

    #[test]
    fn a_pass_says_how_much_was_compared() {
        let passed = outcome(|check| Ok(check.exact("x", &[1, 2], &[1, 2])?));
        assert_eq!(passed, HarnessOutcome::Passed { comparisons: 1, values: 2 });
    }

    #[test]
    fn an_error_fails_with_its_causes() {
        let not_text = || CString::from(c"\xff").into_string().unwrap_err();
        let expected = format!("{}: {}", not_text(), not_text().utf8_error());
        assert_eq!(without_context(Box::new(move |_| Err(not_text().into()))), failed(expected));
    }

    #[test]
    fn a_panic_fails_with_its_message() {
        assert_eq!(outcome(|_| panic!("plain")), failed("panicked: plain".into()));
        assert_eq!(outcome(|_| panic!("{:?}", [1])), failed("panicked: [1]".into()));
    }

    #[test]
    fn a_dropped_mismatch_still_fails() {
        let careless = outcome(|check| {
            let _ = check.exact("x", &[1], &[2]);
            Ok(check.exact("y", &[1], &[1])?)
        });
        assert_eq!(careless, failed("x: index 0 is 1, expected 2 (1 of 1 wrong)".into()));
    }

    #[test]
    fn a_mismatch_is_reported_before_a_later_panic() {
        let panicked = outcome(|check| panic!("{:?}", check.exact("x", &[1], &[])));
        assert_eq!(panicked, failed("x: the length is 1, expected 0".into()));
    }

    #[test]
    fn a_late_fault_fails_a_case_that_had_passed() {
        let outcome = with_fault(HarnessOutcome::Passed { comparisons: 1, values: 1 }, 700);
        assert!(matches!(outcome, HarnessOutcome::Failed { cuda_error: Some(700), .. }));
    }

    #[test]
    fn a_late_fault_keeps_the_message_of_a_case_that_had_failed() {
        let message = "wrong\nthe synchronise after the case returned CUDA error 719".to_owned();
        let expected = HarnessOutcome::Failed { message, cuda_error: Some(719) };
        assert_eq!(with_fault(failed("wrong".into()), 719), expected);
    }
}
