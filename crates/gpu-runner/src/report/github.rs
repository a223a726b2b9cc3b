//! The report for GitHub Actions: annotations, and the step summary.

use std::{io::Write, path::Path};

use anyhow::Result;
use gpu_core::Error;
use gpu_host::env;
use gpu_sanitizer::Location;
use itertools::Itertools;

use super::{
    Report,
    checks::{Check, CheckStatus},
    result::Problem,
};

/// GitHub refuses a summary over 1 MiB.
const MOST_SUMMARY_ROWS: usize = 1000;

impl Report {
    /// The lines to print for GitHub. There are none outside its runners.
    pub fn annotations(&self, error: Option<&Error>) -> Vec<String> {
        if !env::is_on("GITHUB_ACTIONS") {
            return Vec::new();
        }
        let root = env::path("GITHUB_WORKSPACE").unwrap_or_default();
        self.checks(error).iter().flat_map(|check| annotations(check, &root)).collect()
    }

    pub fn step_summary(&self, error: Option<&Error>) -> String {
        let checks = self.checks(error).into_iter().sorted_by_key(|check| !check.has_failed());
        let rows = checks.take(MOST_SUMMARY_ROWS).map(summary_row).join("");
        // Markdown shows indented lines as they are.
        let coverage =
            self.coverage.iter().join("").lines().map(|line| format!("    {line}\n")).join("");
        let heading = format!("### cargo gpu {}", self.suite.name());
        format!(
            "{heading}\n\n| Suite | Test | Result | Time |\n|---|---|---|--:|\n{rows}\n{coverage}"
        )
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

/// A workflow command. `level` is `error` or `warning`, and `root` is the repository's.
pub fn annotation(
    level: &str,
    place: Option<(&Path, u32)>,
    root: &Path,
    title: &str,
    text: &str,
) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let place = place.map(|(file, line)| {
        let file = file.strip_prefix(root).unwrap_or(file);
        format!("file={},line={line},", property(&file.to_string_lossy()))
    });
    format!("::{level} {}title={}::{}", place.unwrap_or_default(), property(title), data(text))
}

fn annotations(check: &Check, root: &Path) -> Vec<String> {
    let CheckStatus::Failed(problems) = &check.status else { return Vec::new() };
    let title = format!("{} {}", check.suite, check.name);
    let line = |Problem { text, location }: &Problem| {
        let place = location.as_ref().map(|Location { file, line }| (Path::new(file), *line));
        annotation("error", place, root, &title, text)
    };
    problems.iter().map(line).collect()
}

fn summary_row(Check { suite, name, seconds, status }: Check) -> String {
    let cell = markdown_cell;
    let result = match status {
        CheckStatus::Passed => "passed".to_owned(),
        CheckStatus::Skipped(why) => format!("skipped: {}", cell(&why)),
        CheckStatus::Failed(problems) => {
            format!("**failed**: {}", cell(problems.first().map_or("", |problem| &problem.text)))
        }
    };
    format!("| {} | {} | {result} | {seconds:.2} s |\n", cell(&suite), cell(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_is_one_line_with_a_path_from_the_repositorys_root() {
        let location = Some(Location { file: "/repo/src/k.cu".into(), line: 2 });
        let status = CheckStatus::Failed(vec![Problem { text: "100%\nwrong".into(), location }]);
        let check =
            Check { suite: "demo::smoke".into(), name: "a, b".into(), seconds: 1.0, status };
        assert_eq!(
            annotations(&check, "/repo".as_ref()),
            ["::error file=src/k.cu,line=2,title=demo%3A%3Asmoke a%2C b::100%25%0Awrong"]
        );
    }
}
