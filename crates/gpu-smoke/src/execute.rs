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
    smoke_protocol::Outcome,
};
use gpu_host::driver::PrimaryContext;

use crate::{Check, case::Body, check::Tally};

/// Holds the primary context of device 0 throughout. If the body's own hold were the last, its
/// release would reset the context, and take with it a fault that nobody had seen yet.
pub(crate) fn on_gpu(body: Body) -> Outcome {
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

pub(crate) fn without_context(body: Body) -> Outcome {
    let check = Check::new();
    match (panic::catch_unwind(AssertUnwindSafe(|| body(&check))), check.finish()) {
        (Ok(Ok(())), Ok(Tally { comparisons, values })) => Outcome::Passed { comparisons, values },
        (_, Err(mismatch)) => failed(mismatch.to_string()),
        (Ok(Err(error)), _) => failed(with_causes(&*error)),
        (Err(payload), _) => failed(format!("panicked: {}", panic_text(&*payload))),
    }
}

pub(crate) fn failed(message: String) -> Outcome {
    Outcome::Failed { message, cuda_error: None }
}

fn driver_failed(step: &str, state: DriverState) -> Outcome {
    let problem = Driver::unusable(state).problem().map(|it| it.to_string()).unwrap_or_default();
    failed(format!("could not {step}: {problem}"))
}

fn with_fault(outcome: Outcome, code: i32) -> Outcome {
    let fault = format!("the synchronise after the case returned CUDA error {code}");
    let message = match outcome {
        Outcome::Passed { .. } => fault,
        Outcome::Failed { message, .. } => format!("{message}\n{fault}"),
    };
    Outcome::Failed { message, cuda_error: Some(code) }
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

    fn outcome(body: fn(&Check) -> crate::Result) -> Outcome {
        without_context(Box::new(body))
    }

    #[test]
    fn a_pass_says_how_much_was_compared() {
        let passed = outcome(|check| Ok(check.exact("x", &[1, 2], &[1, 2])?));
        assert_eq!(passed, Outcome::Passed { comparisons: 1, values: 2 });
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
    fn a_late_fault_fails_a_case_that_had_passed() {
        let outcome = with_fault(Outcome::Passed { comparisons: 1, values: 1 }, 700);
        assert!(matches!(outcome, Outcome::Failed { cuda_error: Some(700), .. }));
    }

    #[test]
    fn a_late_fault_keeps_the_message_of_a_case_that_had_failed() {
        let message = "wrong\nthe synchronise after the case returned CUDA error 719".to_owned();
        let expected = Outcome::Failed { message, cuda_error: Some(719) };
        assert_eq!(with_fault(failed("wrong".into()), 719), expected);
    }
}
