//! Tells a generated workflow from any other, and a current one from a stale one.

use gpu_core::{Error, Result};
use similar::TextDiff;

use crate::shell;

/// Starts every generated workflow. Files in users' repositories depend on it.
pub(crate) const MARKER: &str = "# Written by `cargo gpu matrix`.";

/// Whether `cargo gpu matrix` wrote this file, and so may write over it.
pub fn is_generated(text: &str) -> bool {
    without_bom(text).starts_with(MARKER)
}

/// Fails with a unified diff unless `found` is `expected`, apart from line endings and a BOM.
/// `found` is `None` if there is no such `file`.
pub fn check(file: &str, found: Option<&str>, expected: &str) -> Result<()> {
    let run = format!("run `cargo gpu matrix --output {}`", shell::quote(file));
    let Some(found) = found else {
        return Err(Error::check(format!("{file} does not exist")).hint(run));
    };
    let (found, expected) = (normalise(found), normalise(expected));
    if found == expected {
        return Ok(());
    }
    let error = if is_generated(&found) {
        Error::check(format!("{file} is out of date")).hint(run)
    } else {
        Error::check(format!("{file} was not written by `cargo gpu matrix`"))
            .hint(format!("move it away, then {run}"))
    };
    let diff = TextDiff::from_lines(&found, &expected);
    Err(error.note(diff.unified_diff().header(file, "generated").to_string()))
}

fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn normalise(text: &str) -> String {
    without_bom(text).lines().flat_map(|line| [line, "\n"]).collect()
}
