//! A run as CI systems want it: JUnit, and GitHub's annotations and step summary.

use std::{collections::BTreeMap, io::Write, path::Path, time::Duration};

use anyhow::Result;
use gpu_core::{Error, join};
use gpu_host::{env, files};
use gpu_sanitizer::Location;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};

/// GitHub refuses a summary over 1 MiB.
const MOST_SUMMARY_ROWS: usize = 1000;

/// One thing that was checked.
pub struct CiCheck {
    pub suite: String,
    pub name: String,
    pub seconds: f64,
    pub status: CiStatus,
}

pub enum CiStatus {
    Passed,
    Skipped(String),
    Failed(Vec<CiFault>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CiFault {
    pub text: String,
    /// Its place in the source, if that is known.
    pub location: Option<Location>,
}

impl CiStatus {
    pub(crate) fn failed(error: &Error) -> Self {
        Self::Failed(vec![CiFault { text: error.to_string(), location: None }])
    }

    fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

pub struct CiReport {
    suite: &'static str,
    checks: Vec<CiCheck>,
    remark: Option<String>,
}

impl CiReport {
    /// A run can fail with no test to blame, and must not then look green.
    pub fn new(suite: &'static str, mut checks: Vec<CiCheck>, error: Option<&Error>) -> Self {
        if let Some(error) = error
            && !checks.iter().any(|check| check.status.is_failure())
        {
            let status = CiStatus::failed(error);
            checks.push(CiCheck {
                suite: "cargo gpu".into(),
                name: suite.into(),
                seconds: 0.0,
                status,
            });
        }
        Self { suite, checks, remark: None }
    }

    /// Adds text to the step summary.
    pub fn with_remark(self, remark: Option<String>) -> Self {
        Self { remark, ..self }
    }

    /// The lines to print for GitHub. There are none outside its runners.
    pub fn annotations(&self) -> Vec<String> {
        if !env::is_on("GITHUB_ACTIONS") {
            return Vec::new();
        }
        let root = env::path("GITHUB_WORKSPACE").unwrap_or_default();
        self.checks.iter().flat_map(|check| annotations(check, &root)).collect()
    }

    /// Writes GitHub's step summary if it asks for one, and the JUnit file.
    pub fn write(&self, junit: Option<&Path>) -> Result<()> {
        // Markdown shows indented lines as they are.
        let remark = self.remark.iter().flat_map(|remark| remark.lines());
        let remark = String::from_iter(remark.map(|line| format!("    {line}\n")));
        add_to_summary(&(summary(self.suite, &self.checks) + &remark))?;
        if let Some(path) = junit {
            let xml = junit_report(self.suite, &self.checks).to_string()?;
            files::write_atomically(&std::path::absolute(path)?, xml.as_bytes())?;
        }
        Ok(())
    }
}

/// Does nothing outside GitHub Actions.
pub fn add_to_summary(markdown: &str) -> Result<()> {
    if env::is_on("GITHUB_ACTIONS")
        && let Some(path) = env::path("GITHUB_STEP_SUMMARY")
    {
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
        file.write_all(markdown.as_bytes())?;
    }
    Ok(())
}

/// The start of the text's first line, with nothing in it that Markdown would act on.
pub fn markdown_cell(text: &str) -> String {
    let escape = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
    text.lines().next().unwrap_or_default().chars().take(200).map(escape).collect()
}

fn junit_report(command: &str, checks: &[CiCheck]) -> Report {
    let mut suites = BTreeMap::new();
    for check in checks {
        let status = match &check.status {
            CiStatus::Passed => TestCaseStatus::success(),
            CiStatus::Skipped(why) => {
                let mut status = TestCaseStatus::skipped();
                status.set_message(why);
                status
            }
            CiStatus::Failed(faults) => {
                let text = join(faults.iter().map(|fault| &fault.text), "\n\n");
                let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_message(text.lines().next().unwrap_or_default()).set_description(&text);
                status
            }
        };
        let mut case = TestCase::new(&check.name, status);
        case.set_classname(&check.suite)
            .set_time(Duration::try_from_secs_f64(check.seconds).unwrap_or_default());
        suites
            .entry(&check.suite)
            .or_insert_with(|| TestSuite::new(&check.suite))
            .add_test_case(case);
    }
    let mut report = Report::new(format!("cargo gpu {command}"));
    report.add_test_suites(suites.into_values());
    report
}

fn annotations(check: &CiCheck, root: &Path) -> Vec<String> {
    let CiStatus::Failed(faults) = &check.status else { return Vec::new() };
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let annotation = |CiFault { text, location }: &CiFault| {
        let place = location.as_ref().map(|Location { file, line }| {
            let file = Path::new(file).strip_prefix(root).unwrap_or(file.as_ref());
            format!("file={},line={line},", property(&file.to_string_lossy()))
        });
        let title = property(&format!("{} {}", check.suite, check.name));
        format!("::error {}title={title}::{}", place.unwrap_or_default(), data(text))
    };
    faults.iter().map(annotation).collect()
}

fn summary(command: &str, checks: &[CiCheck]) -> String {
    let cell = markdown_cell;
    let mut checks = Vec::from_iter(checks);
    checks.sort_by_key(|check| !check.status.is_failure());
    let rows = checks.iter().take(MOST_SUMMARY_ROWS).map(|check| {
        let result = match &check.status {
            CiStatus::Passed => "passed".to_owned(),
            CiStatus::Skipped(why) => format!("skipped: {}", cell(why)),
            CiStatus::Failed(faults) => {
                format!("**failed**: {}", cell(faults.first().map_or("", |fault| &fault.text)))
            }
        };
        format!(
            "| {} | {} | {result} | {:.2} s |\n",
            cell(&check.suite),
            cell(&check.name),
            check.seconds
        )
    });
    format!(
        "### cargo gpu {command}\n\n| Suite | Test | Result | Time |\n|---|---|---|--:|\n{}\n",
        join(rows, "")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(status: CiStatus) -> CiCheck {
        CiCheck { suite: "demo::smoke".into(), name: "a, b".into(), seconds: 1.0, status }
    }

    #[test]
    fn a_failed_run_has_one_failure_whether_or_not_a_test_is_to_blame() {
        let error = Error::check("stopped");
        for status in [CiStatus::Passed, CiStatus::failed(&error)] {
            let report = CiReport::new("smoke", vec![check(status)], Some(&error));
            assert_eq!(junit_report("smoke", &report.checks).failures, 1);
        }
    }

    #[test]
    fn an_annotation_is_one_line_with_a_path_from_the_repositorys_root() {
        let location = Some(Location { file: "/repo/src/k.cu".into(), line: 2 });
        let status = CiStatus::Failed(vec![CiFault { text: "100%\nwrong".into(), location }]);
        assert_eq!(
            annotations(&check(status), "/repo".as_ref()),
            ["::error file=src/k.cu,line=2,title=demo%3A%3Asmoke a%2C b::100%25%0Awrong"]
        );
    }
}
