//! A run as CI systems want it: JUnit, and GitHub's annotations and step summary.

use std::{collections::BTreeMap, io::Write, path::Path, time::Duration};

use anyhow::Result;
use gpu_core::{Error, join};
use gpu_host::{env, files};
use gpu_sanitizer::Location;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::ui::Ui;

/// GitHub refuses a summary over 1 MiB.
const MOST_SUMMARY_ROWS: usize = 1000;

/// One thing that was checked.
pub(crate) struct Item {
    pub(crate) suite: String,
    pub(crate) name: String,
    pub(crate) seconds: f64,
    pub(crate) status: Status,
}

pub(crate) enum Status {
    Passed,
    Skipped(String),
    /// Each fault, with its place in the source if that is known.
    Failed(Vec<(String, Option<Location>)>),
}

pub(super) fn publish(
    ui: &Ui,
    command: &str,
    items: &[Item],
    error: Option<&Error>,
    junit: Option<&Path>,
) -> Result<()> {
    // A run can fail with no test to blame, and must not then look green.
    let has_failure = items.iter().any(|item| matches!(item.status, Status::Failed(_)));
    let whole = error.filter(|_| !has_failure).map(|error| Item {
        suite: "cargo gpu".to_owned(),
        name: command.to_owned(),
        seconds: 0.0,
        status: Status::Failed(vec![(error.to_string(), None)]),
    });
    let items: Vec<_> = items.iter().chain(&whole).collect();
    if env::is_on("GITHUB_ACTIONS") {
        items.iter().flat_map(|item| annotations(item)).for_each(|line| ui.relay(line));
        if let Some(path) = env::path("GITHUB_STEP_SUMMARY") {
            let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
            file.write_all(summary(command, &items).as_bytes())?;
        }
    }
    if let Some(path) = junit {
        files::write_atomically(
            &std::path::absolute(path)?,
            junit_report(command, &items).to_string()?.as_bytes(),
        )?;
    }
    Ok(())
}

fn junit_report(command: &str, items: &[&Item]) -> Report {
    let mut suites = BTreeMap::new();
    for item in items {
        let status = match &item.status {
            Status::Passed => TestCaseStatus::success(),
            Status::Skipped(why) => {
                let mut status = TestCaseStatus::skipped();
                status.set_message(why);
                status
            }
            Status::Failed(faults) => {
                let text = join(faults.iter().map(|fault| &fault.0), "\n\n");
                let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_message(text.lines().next().unwrap_or_default()).set_description(&text);
                status
            }
        };
        let mut case = TestCase::new(&item.name, status);
        case.set_classname(&item.suite)
            .set_time(Duration::try_from_secs_f64(item.seconds).unwrap_or_default());
        suites
            .entry(&item.suite)
            .or_insert_with(|| TestSuite::new(&item.suite))
            .add_test_case(case);
    }
    let mut report = Report::new(format!("cargo gpu {command}"));
    report.add_test_suites(suites.into_values());
    report
}

fn annotations(item: &Item) -> Vec<String> {
    let Status::Failed(faults) = &item.status else { return Vec::new() };
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let root = env::path("GITHUB_WORKSPACE").unwrap_or_default();
    let annotation = |(text, location): &(String, Option<Location>)| {
        let place = location.as_ref().map(|Location { file, line }| {
            let file = Path::new(file).strip_prefix(&root).unwrap_or(file.as_ref());
            format!("file={},line={line},", property(&file.to_string_lossy()))
        });
        let title = property(&format!("{} {}", item.suite, item.name));
        format!("::error {}title={title}::{}", place.unwrap_or_default(), data(text))
    };
    faults.iter().map(annotation).collect()
}

fn summary(command: &str, items: &[&Item]) -> String {
    let cell = |text: &str| {
        let escape =
            |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
        text.lines().next().unwrap_or_default().chars().take(200).map(escape).collect::<String>()
    };
    let mut items = items.to_vec();
    items.sort_by_key(|item| !matches!(item.status, Status::Failed(_)));
    let rows = items.iter().take(MOST_SUMMARY_ROWS).map(|item| {
        let result = match &item.status {
            Status::Passed => "passed".to_owned(),
            Status::Skipped(why) => format!("skipped: {}", cell(why)),
            Status::Failed(faults) => {
                format!("**failed**: {}", cell(faults.first().map_or("", |it| &it.0)))
            }
        };
        format!(
            "| {} | {} | {result} | {:.2} s |\n",
            cell(&item.suite),
            cell(&item.name),
            item.seconds
        )
    });
    format!(
        "### cargo gpu {command}\n\n| Suite | Test | Result | Time |\n|---|---|---|--:|\n{}\n",
        join(rows, "")
    )
}
