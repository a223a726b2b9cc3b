//! Gives nvcc's errors and warnings in the forms that editors read.
//!
//! Cargo leaves all that a build script says out of its JSON, so they are added here.

use std::path::Path;

use gpu_host::files::near;
use serde_json::{Value, json};

use super::{
    annotations,
    diagnostic::{self, Diagnostic},
    verified::CheckedPackage,
};
use crate::{
    cargo::{MessageFormat, ScriptFailure},
    ui::Ui,
    workspace::Workspace,
};

pub(super) fn show_warnings(
    ui: &Ui,
    workspace: &Workspace,
    format: MessageFormat,
    crates: &[CheckedPackage],
) {
    for found in crates.iter().filter(|found| found.is_local) {
        let warnings = diagnostic::find_all(&found.built.warnings, &found.root);
        show(ui, workspace, format, &found.root, &warnings);
        annotations::show(ui, &warnings);
    }
}

pub(super) fn show_failure(
    ui: &Ui,
    workspace: &Workspace,
    format: MessageFormat,
    failure: &ScriptFailure,
) {
    let ScriptFailure { root, error } = failure;
    let manifest = root.join("Cargo.toml");
    let message =
        if format == MessageFormat::Json { error.to_string() } else { error.message.clone() };
    show(ui, workspace, format, root, &diagnostic::find_in_error(error, root, &manifest, message));
    annotations::show_error(ui, error, root, &manifest);
}

fn show(ui: &Ui, workspace: &Workspace, format: MessageFormat, root: &Path, all: &[Diagnostic]) {
    for found in all {
        match format {
            MessageFormat::Human => {}
            MessageFormat::Short => ui.relay(as_line(found)),
            MessageFormat::Json => as_cargo_message(found, workspace, root)
                .into_iter()
                .for_each(|message| ui.result(message)),
        }
    }
}

/// As gcc writes it, which every editor can read.
fn as_line(Diagnostic { file, line, column, level, message }: &Diagnostic) -> String {
    format!("{}:{line}:{column}: {level}: {message}", near(file).display())
}

/// rust-analyzer drops a place in a file that is not Rust. So build.rs is a second place, where the
/// message shows with a link to the first.
fn as_cargo_message(found: &Diagnostic, workspace: &Workspace, root: &Path) -> Option<Value> {
    let members = &workspace.metadata.packages;
    let manifest = root.join("Cargo.toml").canonicalize().ok();
    let own = members.iter().find(|member| member.manifest_path.canonicalize().ok() == manifest);
    let package = own.or(members.first())?;
    let script = package.targets.iter().find(|target| target.is_custom_build());
    let target = script.or(package.targets.first())?;

    let span = |file: &Path, line: u32, column: u32, is_primary: bool| {
        json!({
            "file_name": file.to_string_lossy(), "is_primary": is_primary, "label": found.message,
            "line_start": line, "line_end": line, "column_start": column, "column_end": column + 1,
            "byte_start": 0, "byte_end": 0, "text": [],
        })
    };
    let place = |is_primary| span(&found.file, found.line, found.column, is_primary);
    Some(json!({
        "reason": "compiler-message",
        "package_id": package.id,
        "manifest_path": package.manifest_path,
        "target": target,
        "message": {
            "message": found.message,
            "level": found.level.to_string(),
            "code": null,
            "spans": [place(true), span(target.src_path.as_ref(), 1, 1, true), place(false)],
            "children": [],
            "rendered": as_line(found) + "\n",
        },
    }))
}
