//! Checks the artifacts of `[build]`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, join_first};
use gpu_host::files::{self, near};
use gpu_wrapper::{device_code, record::Record};

use super::{
    Examiner, coverage,
    examiner::unknown_code_error,
    modules::{self, Owner},
};
use crate::build::verified::CheckedPackage;

pub(crate) enum ArtifactCheck {
    Current {
        packages: Vec<CheckedPackage>,
        warnings: Vec<String>,
    },
    /// The builder will compile the stale sources when it runs again.
    Stale,
}

pub(crate) fn examine_artifacts(
    examiner: &Examiner<'_>,
    globs: &[String],
    kernel_crates: &[CheckedPackage],
    is_last_try: bool,
) -> Result<ArtifactCheck> {
    let (root, ledger) = (&examiner.prepared.project.root, examiner.wrapping.settings.ledger());
    // The command may run cargo, whose build scripts have sections of their own.
    let records = Vec::from_iter(ledger.sections().flat_map(|section| section.records()));
    let section = ledger.section(None);
    let (mut all, mut is_stale) = (Vec::new(), false);
    for file in matching_files(root, globs, &records)? {
        let findings =
            examiner.examine(std::slice::from_ref(&file), &records, &section, kernel_crates)?;
        if let Some(code) = findings.unknown.first() {
            return Err(unknown_code_error(code).into());
        }
        if let Some(first) = findings.stale.first() {
            if is_last_try {
                return Err(first.error().into());
            }
            examiner
                .prepared
                .ui
                .status("Stale", format!("{}: {}", near(&file).display(), first.why));
            findings.stale.iter().for_each(|stale| stale.touch_sources());
            is_stale = true;
        }
        all.push((file, findings));
    }
    if is_stale {
        return Ok(ArtifactCheck::Stale);
    }

    let (mut packages, mut warnings) = (Vec::new(), Vec::new());
    for (file, findings) in &all {
        let name = file.strip_prefix(root).unwrap_or(file).display().to_string();
        let owner = Owner { name: &name, root, is_local: true, section: &section };
        let package = modules::describe(examiner, &owner, &findings.current)?;
        let crates = kernel_crates.iter().filter(|_| findings.has_kernel_crates_code);
        let held = crates.chain([&package]).flat_map(|package| &package.built.modules);
        if held.clone().next().is_none() {
            return Err(no_kernel_error(examiner, file, &records).into());
        }
        let targets = &examiner.wrapping.settings.targets;
        warnings.extend(coverage::check(&name, &package.built.modules, held, targets)?);
        packages.push(package);
    }

    ledger.create()?;
    section.mark_verified()?;
    // pip compiles in a new folder each time, and deletes it.
    let used = all.iter().flat_map(|(_, findings)| &findings.current);
    let used = Vec::from_iter(
        used.flat_map(|found| [found.record].into_iter().chain(found.parts.clone())),
    );
    for record in section.records().iter().filter(|record| !record.output.exists()) {
        if used.iter().all(|used| used.output != record.output) {
            section.remove(&record.output)?;
        }
    }
    Ok(ArtifactCheck::Current { packages, warnings })
}

fn matching_files(root: &Path, globs: &[String], records: &[Record]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for text in globs {
        let found = files_matching(root, text);
        if found.is_empty() {
            let error = Error::check(format!("the artifact `{text}` matches no file"));
            return Err(error
                .notes(files_with_kernels(root, records))
                .hint("correct `artifacts` in [build], whose globs start at the project's root")
                .into());
        }
        all.extend(found);
    }
    Ok(files::distinct(all))
}

fn files_matching(root: &Path, glob: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(glob);
    let paths = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
    paths.filter(|path| path.is_file()).collect()
}

fn no_kernel_error(examiner: &Examiner<'_>, file: &Path, records: &[Record]) -> Error {
    let error = Error::check(format!("{} holds no kernel", near(file).display()));
    match files_with_kernels(&examiner.prepared.project.root, records) {
        Some(others) => error.note(others).hint("have the builder put them in it, or correct `artifacts` in [build]"),
        None if records.iter().all(|record| record.time < examiner.started) => error
            .note("the command never called nvcc")
            .hint("look for a check that turns CUDA off, such as an import that fails under pip's build isolation"),
        None => error.hint("check the `#if`s around the kernels, and that the builder links their objects"),
    }
}

/// A line that names the libraries, programs and wheels in the project which hold recorded code.
fn files_with_kernels(root: &Path, records: &[Record]) -> Option<String> {
    use std::os::unix::fs::PermissionsExt;
    let could_ship = |file: &PathBuf| {
        let is_program =
            file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0);
        is_program
            || file
                .extension()
                .is_some_and(|ending| ["a", "so", "whl"].iter().any(|it| ending == *it))
    };
    let is_recorded = |code: &_| records.iter().any(|record| record.code.contains(code));
    // The folders that nvcc wrote in, and where pip leaves wheels.
    let tops =
        records.iter().filter_map(|record| record.output.strip_prefix(root).ok()?.iter().next());
    let tops = std::collections::BTreeSet::from_iter(
        tops.map(|top| top.to_string_lossy()).chain(["dist".into()]),
    );
    let candidates = tops
        .iter()
        .flat_map(|top| files_matching(root, &format!("{}/**/*", glob::Pattern::escape(top))));
    let candidates =
        files::distinct(candidates.chain(files_matching(root, "*")).filter(could_ship));
    let holding =
        candidates.iter().filter(|file| device_code::fingerprints(file).iter().any(is_recorded));
    let names =
        join_first(holding.map(|file| file.strip_prefix(root).unwrap_or(file).display()), 5);
    (!names.is_empty()).then(|| format!("these files hold the project's kernels: {names}"))
}
