//! `--check`, and which files `--output` may replace.

use gpu_core::ErrorKind;
use gpu_matrix::{check, is_generated};

use crate::fixtures::Workspace;

#[test]
fn line_endings_and_a_bom_are_ignored() {
    let workflow = Workspace::full().workflow();
    let from_windows = format!("\u{feff}{}", workflow.replace('\n', "\r\n"));
    assert!(is_generated(&from_windows));
    assert_eq!(check("gpu.yml", Some(&from_windows), &workflow), Ok(()));
}

#[test]
fn an_edit_fails_with_a_diff() {
    let workflow = Workspace::plain().workflow();
    let edited = workflow.replace("contents: read", "contents: write");
    let error = check("gpu.yml", Some(&edited), &workflow).unwrap_err();
    assert_eq!(error.kind.exit_code(), 1);
    insta::assert_snapshot!(error);
}

#[test]
fn a_missing_or_foreign_file_fails() {
    let workflow = Workspace::plain().workflow();
    for (found, message) in [(None, "does not exist"), (Some("on: push\n"), "was not written by")] {
        let error = check("gpu.yml", found, &workflow).unwrap_err();
        assert!(error.kind == ErrorKind::Check && error.message.contains(message), "{error}");
    }
}

#[test]
fn a_file_that_only_quotes_the_header_is_not_generated() {
    assert!(!is_generated(""));
    assert!(!is_generated(&format!("# Adapted from:\n{}", Workspace::plain().workflow())));
}
