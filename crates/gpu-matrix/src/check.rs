//! Tells a generated workflow from any other, and a current one from a stale one.

use gpu_core::{Error, Result};
use similar::TextDiff;

use crate::shell;

/// The start of every generated workflow. It must not change, since users' files have it.
pub(crate) const MARKER: &str = "# Written by `cargo gpu matrix`.";

/// Whether `cargo gpu matrix` wrote this file, and so may write over it.
pub fn is_generated(text: &str) -> bool {
    without_bom(text).starts_with(MARKER)
}

/// Fails with a unified diff unless `on_disk` is `expected`, apart from line endings and a BOM.
/// `on_disk` is `None` if there is no such `file`.
pub fn check(file: &str, on_disk: Option<&str>, expected: &str) -> Result<()> {
    let run = format!("run `cargo gpu matrix --output {}`", shell::quote(file));
    let Some(on_disk) = on_disk else {
        return Err(Error::check(format!("{file} does not exist")).hint(run));
    };
    let (on_disk, expected) = (normalise(on_disk), normalise(expected));
    if on_disk == expected {
        return Ok(());
    }
    let error = if is_generated(&on_disk) {
        Error::check(format!("{file} is out of date")).hint(run)
    } else {
        Error::check(format!("{file} was not written by `cargo gpu matrix`"))
            .hint(format!("move it away, then {run}"))
    };
    let diff = TextDiff::from_lines(&on_disk, &expected);
    Err(error.note(diff.unified_diff().header(file, "generated").to_string()))
}

fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn normalise(text: &str) -> String {
    without_bom(text).lines().flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind;

    use super::*;

    const WORKFLOW: &str = "# Written by `cargo gpu matrix`.\nname: GPU\n";

    #[test]
    fn line_endings_and_a_bom_are_ignored() {
        let from_windows = format!("\u{feff}{}", WORKFLOW.replace('\n', "\r\n"));
        assert!(is_generated(&from_windows));
        assert_eq!(check("gpu.yml", Some(&from_windows), WORKFLOW), Ok(()));
    }

    #[test]
    fn a_missing_or_foreign_file_fails() {
        for (text, message) in [(None, "does not exist"), (Some("on: push\n"), "was not written")] {
            let error = check("gpu.yml", text, WORKFLOW).unwrap_err();
            assert!(error.kind == ErrorKind::Check && error.message.contains(message), "{error}");
        }
    }

    #[test]
    fn a_file_that_only_quotes_the_header_is_not_generated() {
        assert!(!is_generated(""));
        assert!(!is_generated(&format!("# Adapted from:\n{WORKFLOW}")));
    }
}
