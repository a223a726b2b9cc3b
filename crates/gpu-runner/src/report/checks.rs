//! A run as one flat list of checks, which is what CI systems take.

use gpu_core::Error;

use super::{NotRun, Report, Status, TestResult, result::Problem};

pub(super) struct Check {
    pub(super) suite: String,
    pub(super) name: String,
    pub(super) seconds: f64,
    pub(super) status: CheckStatus,
}

pub(super) enum CheckStatus {
    Passed,
    Skipped(String),
    Failed(Vec<Problem>),
}

impl Report {
    /// A run can end with an `error` and no test to blame, and must not then look green.
    pub(super) fn checks(&self, error: Option<&Error>) -> Vec<Check> {
        let check = |suite: &str, name, seconds, status| Check {
            suite: suite.into(),
            name,
            seconds,
            status,
        };
        let failed = |error| CheckStatus::Failed(vec![Problem::from(error)]);
        let mut checks = Vec::new();
        for load in &self.loads {
            let name = format!("GPU {}", self.describe_gpu(Some(load.gpu)));
            checks.push(check("load", name, load.seconds, CheckStatus::Passed));
        }
        for result in &self.results {
            let status = match &result.status {
                Status::Passed { .. } => CheckStatus::Passed,
                Status::Failed { .. } => CheckStatus::Failed(result.problems()),
                Status::Skipped { reason } => CheckStatus::Skipped(reason.clone()),
                Status::DriverTooOld { .. } => CheckStatus::Skipped(result.describe_status()),
            };
            checks.push(check(&result.program, self.check_name(result), result.seconds, status));
        }
        for NotRun { program, test, reason } in &self.not_run {
            checks.push(check(
                program,
                test.clone(),
                0.0,
                CheckStatus::Skipped(format!("not run: {reason}")),
            ));
        }
        if let Some(exchange) = &self.mpi {
            let status = exchange.error.as_ref().map_or(CheckStatus::Passed, failed);
            checks.push(check(
                "mpi",
                format!("halo exchange {}", exchange.route()),
                exchange.seconds,
                status,
            ));
        }
        if let Some(error) = error.filter(|_| !checks.iter().any(Check::has_failed)) {
            checks.push(check("cargo gpu", self.suite.name().into(), 0.0, failed(error)));
        }
        checks
    }

    fn check_name(&self, result: &TestResult) -> String {
        match &result.sanitized {
            _ if self.suite.is_smoke() => self.label(result),
            Some(sanitized) => format!("{} ({})", result.name(), sanitized.outcome.tool),
            None => result.name(),
        }
    }
}

impl Check {
    pub(super) fn has_failed(&self) -> bool {
        matches!(self.status, CheckStatus::Failed(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TEST, report, result};

    #[test]
    fn a_failed_run_has_one_failure_whether_or_not_a_test_is_to_blame() {
        let error = Error::check("stopped");
        for status in [Status::PASSED, error.clone().into()] {
            let checks = report(TEST, [result(status)]).checks(Some(&error));
            assert_eq!(checks.iter().filter(|check| check.has_failed()).count(), 1);
        }
    }
}
