//! The `report` of the JSON document. Its fields are promised.

use gpu_core::ErrorKind;
use gpu_sanitizer::SanitizerVerdict;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Report, TestResult};
use crate::Suite;

impl Report {
    pub fn json(&self) -> Value {
        let each = |view: fn(&TestResult) -> Value| self.results.iter().map(view).collect_vec();
        let cargo_tests = |view, more| {
            let Self { ignored, not_run, is_watched, .. } = self;
            let shared = json!({ "tests": each(view), "ignored": ignored, "not-run": not_run, "watched": is_watched });
            merge(shared, more)
        };
        match self.suite {
            Suite::Smoke { load_only, .. } => json!({
                "driver": self.driver,
                "gpus": self.gpus,
                "loads": self.loads,
                "load-only": load_only,
                "runs": each(smoke_run),
                "lacks-no-code-control": self.results.iter().any(|it| it.lacks_no_code_control),
                "coverage": self.coverage,
                "mpi": self.mpi,
            }),
            Suite::Test { .. } => cargo_tests(test, json!({ "coverage": self.coverage })),
            Suite::Sanitize { .. } => {
                cargo_tests(sanitized_test, json!({ "suppressions": self.suppressions }))
            }
        }
    }
}

impl TestResult {
    /// A test that the sanitizer finds no fault with can fail for a reason that it does not see.
    pub(super) fn sanitizer_verdict(&self) -> Option<SanitizerVerdict> {
        let outcome = &self.sanitized.as_ref()?.outcome;
        Some(match self.status.error().filter(|_| outcome.error().is_none()) {
            Some(error) if error.kind == ErrorKind::Machine => SanitizerVerdict::NotChecked,
            Some(_) => SanitizerVerdict::Failed,
            None => outcome.verdict,
        })
    }
}

fn smoke_run(result: &TestResult) -> Value {
    let TestResult { package, test, group, gpu, code, seconds, status, .. } = result;
    let run = json!({
        "package": package, "case": test, "group": group, "gpu": gpu, "mode": code, "seconds": seconds,
    });
    merge(run, json!(status))
}

fn cargo_test(result: &TestResult) -> Value {
    let TestResult { program, test, gpu, seconds, status, .. } = result;
    json!({
        "program": program, "test": test, "gpu": gpu, "seconds": seconds,
        "error": status.error(), "skipped": result.skip_reason(),
    })
}

fn test(result: &TestResult) -> Value {
    let TestResult { has_launched, kernels, knock_out, .. } = result;
    merge(
        cargo_test(result),
        json!({ "has-launched": has_launched, "kernels": kernels, "knock-out": knock_out }),
    )
}

fn sanitized_test(result: &TestResult) -> Value {
    let sanitized = serde_json::to_value(&result.sanitized).unwrap_or_default();
    merge(merge(cargo_test(result), sanitized), json!({ "verdict": result.sanitizer_verdict() }))
}

fn merge(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
