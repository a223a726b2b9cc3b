//! Gives a build's errors and warnings to GitHub Actions, which shows them beside the code.

use std::path::Path;

use gpu_core::Error;
use gpu_host::env;
use gpu_runner::report::github;

use super::diagnostic::{self, Diagnostic};
use crate::ui::Ui;

/// Does nothing outside GitHub Actions.
pub(super) fn show(ui: &Ui, all: &[Diagnostic]) {
    if !env::is_on("GITHUB_ACTIONS") {
        return;
    }
    // A compiler's paths may have `..` or a link in them, and GitHub compares them as text.
    let real = |path: &Path| path.canonicalize().unwrap_or(path.to_owned());
    let root = real(&env::path("GITHUB_WORKSPACE").unwrap_or_default());
    for Diagnostic { file, line, level, message, .. } in all {
        let (level, file) = (level.to_string(), real(file));
        ui.relay(github::annotation(&level, Some((&file, *line)), &root, "cargo gpu", message));
    }
}

/// The compiler ran in `folder`. An error without a line of its own is put on `fallback`.
pub(super) fn show_error(ui: &Ui, error: &Error, folder: &Path, fallback: &Path) {
    show(ui, &diagnostic::find_in_error(error, folder, fallback, error.to_string()));
}
