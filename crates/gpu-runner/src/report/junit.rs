//! The report as JUnit's XML.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use gpu_core::Error;
use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, checks::CheckStatus};

impl Report {
    /// `error` is what the run ended with.
    pub fn junit(&self, error: Option<&Error>) -> Result<String> {
        let mut suites = BTreeMap::new();
        for check in self.checks(error) {
            let mut case = TestCase::new(&check.name, case_status(&check.status));
            case.set_classname(&check.suite);
            case.set_time(Duration::try_from_secs_f64(check.seconds).unwrap_or_default());
            suites
                .entry(check.suite)
                .or_insert_with_key(|name| TestSuite::new(name))
                .add_test_case(case);
        }
        let mut report = quick_junit::Report::new(format!("cargo gpu {}", self.suite.name()));
        report.add_test_suites(suites.into_values());
        // XML allows neither of these, and quick-junit takes out only the control characters.
        Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
    }
}

fn case_status(status: &CheckStatus) -> TestCaseStatus {
    match status {
        CheckStatus::Passed => TestCaseStatus::success(),
        CheckStatus::Skipped(why) => {
            let mut status = TestCaseStatus::skipped();
            status.set_message(why);
            status
        }
        CheckStatus::Failed(problems) => {
            let text = problems.iter().map(|problem| &problem.text).join("\n\n");
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_message(text.lines().next().unwrap_or_default()).set_description(&text);
            status
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TEST, report};

    #[test]
    fn it_holds_no_character_that_xml_forbids() {
        let xml =
            report(TEST, []).junit(Some(&Error::check("a\u{ffff}\u{fffe}\u{0}\u{1}b"))).unwrap();
        assert!(xml.contains(">a\u{fffd}\u{fffd}b<") && xml.contains("failures=\"1\""), "{xml}");
    }
}
