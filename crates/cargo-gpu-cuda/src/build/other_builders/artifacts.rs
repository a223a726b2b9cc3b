//! Checks the artifacts of `[build]`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, join_first};
use gpu_host::files::{self, near};
use gpu_wrapper::{device_code, record::Record};
use itertools::Itertools;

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
    let mut matching = matching_files(root, globs, &records)?;
    let modified = |file: &Path| file.metadata().and_then(|it| it.modified()).ok();
    for file in earlier_wheels(&matching, modified) {
        let text = format!("{}, which is left from another version", near(&file).display());
        examiner.prepared.ui.status("Skipping", text);
        matching.retain(|other| *other != file);
    }
    for file in matching {
        let findings =
            examiner.examine(std::slice::from_ref(&file), &records, &section, kernel_crates)?;
        if let Some(code) = findings.unknown.first() {
            return Err(unknown_code_error(code).into());
        }
        if let Some(first) = findings.stale.first().filter(|_| is_last_try) {
            return Err(first.error().into());
        }
        let doubts = findings.maybe_stale.iter().filter(|it| !is_last_try && it.looks_current());
        let stale = Vec::from_iter(findings.stale.iter().chain(doubts));
        if let Some(first) = stale.first() {
            examiner
                .prepared
                .ui
                .status("Stale", format!("{}: {}", near(&file).display(), first.why));
            stale.iter().for_each(|stale| examiner.touch_sources(stale));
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

/// pip leaves the wheels of earlier versions where they are. The version that was written last is
/// this build's.
fn earlier_wheels<T: Ord>(files: &[PathBuf], modified: impl Fn(&Path) -> T) -> Vec<PathBuf> {
    let wheels = Vec::from_iter(files.iter().filter_map(|file| {
        let name = file.file_name()?.to_str()?.strip_suffix(".whl")?;
        let (package, version) = name.split('-').next_tuple()?;
        Some((file, (file.parent(), package), version))
    }));
    let earlier = wheels.iter().filter(|(_, package, version)| {
        let same_package = wheels.iter().filter(|(_, other, _)| other == package);
        same_package.max_by_key(|(file, ..)| modified(file)).is_some_and(|last| last.2 != *version)
    });
    earlier.map(|(file, ..)| file.to_path_buf()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_is_left_out_if_another_version_was_written_after_it() {
        let in_order_of_time = [
            "dist/k-9-cp312-none-any.whl",
            "dist/other-1-cp312-none-any.whl",
            "cu13/k-2+cu13-cp312-none-any.whl",
            "dist/k-2-cp312-none-any.whl",
            "dist/k-2-cp313-none-any.whl",
            "dist/k-3.so",
        ];
        let files = in_order_of_time.map(PathBuf::from);
        let earlier = earlier_wheels(&files, |file| files.iter().position(|it| it == file));
        assert_eq!(earlier, files[..1]);
    }
}
