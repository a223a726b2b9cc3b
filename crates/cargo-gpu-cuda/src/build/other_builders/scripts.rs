//! Checks the build scripts that compile CUDA by other means than gpu-build.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cargo_metadata::BuildScript;
use gpu_core::{Error, digest::Digest};
use gpu_host::files;
use gpu_wrapper::{device_code, ledger::Section, record::Record};
use memchr::memmem;

use super::{
    Examiner, coverage,
    examiner::{Findings, StaleCode, unknown_code_error},
    failures,
    modules::{self, Owner},
};
use crate::{
    build::{
        receipts::{calls_gpu_build, is_local, package_name},
        verified::{CheckedPackage, UncompiledPackage},
    },
    cargo::CargoOutputs,
    cuda_sources,
};

pub(crate) struct ScriptExaminer<'a> {
    examiner: &'a Examiner<'a>,
    /// The packages whose scripts have had their second try.
    retried: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct ScriptFindings {
    /// The packages to clean. If there are any, the rest says nothing yet.
    pub(crate) stale: BTreeSet<String>,
    pub(crate) packages: Vec<CheckedPackage>,
    pub(crate) uncompiled: Vec<UncompiledPackage>,
    pub(crate) warnings: Vec<String>,
}

/// A script that has called nvcc, or whose package has something for it to compile.
struct CudaScript<'a> {
    message: &'a BuildScript,
    name: &'a str,
    root: &'a Path,
    is_local: bool,
    section: Section,
    records: Vec<Record>,
    first_source: Option<PathBuf>,
    /// Whether it has just run in an empty `OUT_DIR`, so that another run would give the same.
    is_fresh: bool,
}

enum Verdict {
    Kernels(Box<CheckedPackage>),
    NoKernels,
    /// Holds the reason.
    RunAgain(String),
}

impl<'a> ScriptExaminer<'a> {
    pub(crate) fn new(examiner: &'a Examiner<'a>) -> Self {
        Self { examiner, retried: BTreeSet::new() }
    }

    pub(crate) fn examine(
        &mut self,
        outputs: &CargoOutputs,
        kernel_crates: &[CheckedPackage],
    ) -> Result<ScriptFindings> {
        let scripts = outputs.scripts.iter().filter_map(|script| self.cuda_script(script, outputs));
        let scripts = Vec::from_iter(scripts);
        let mut findings = ScriptFindings::default();
        let (mut with_kernels, mut without, mut to_run_again) =
            (Vec::new(), Vec::new(), Vec::new());
        for script in &scripts {
            match self.judge(script, outputs, kernel_crates, &mut findings.warnings)? {
                Verdict::Kernels(package) => with_kernels.push((script, *package)),
                Verdict::NoKernels if calls_gpu_build(script.message) => {}
                Verdict::NoKernels => without.push(script),
                Verdict::RunAgain(why) => to_run_again.push((script, why)),
            }
        }

        // Many a dependency has CUDA behind a feature that is off, and takes long to build again.
        let has_no_kernels =
            kernel_crates.is_empty() && with_kernels.is_empty() && to_run_again.is_empty();
        for script in
            without.into_iter().filter(|it| it.is_local || has_no_kernels || !it.records.is_empty())
        {
            let times = script.records.iter().filter(|record| !record.code.is_empty());
            let state = format!(
                "no kernels {}",
                serde_json::to_string(&times.map(|record| record.time).max())?
            );
            if !self.is_settled(script, &state)? {
                to_run_again.push((script, "its build script made no kernel".to_owned()));
            } else if let Some(first_source) = script.first_source.clone() {
                findings
                    .uncompiled
                    .push(UncompiledPackage { name: script.name.to_owned(), first_source });
            }
        }

        let packages = kernel_crates.iter().chain(with_kernels.iter().map(|(_, package)| package));
        let all = packages.flat_map(|package| &package.built.modules);
        let targets = &self.examiner.wrapping.settings.targets;
        let is_complete = to_run_again.is_empty();
        for (script, package) in with_kernels.iter().filter(|_| is_complete) {
            let owner = format!("`{}`", script.name);
            match coverage::check(&owner, &package.built.modules, all.clone(), targets) {
                Ok(warnings) => findings
                    .warnings
                    .extend(warnings.iter().map(|it| format!("{}: {it}", script.name))),
                Err(error) if script.is_fresh => return Err(error.into()),
                Err(error) => to_run_again.push((script, error.message)),
            }
        }

        for (script, why) in to_run_again {
            self.examiner.prepared.ui.status("Stale", format!("{}: {why}", script.name));
            forget_out_dir(script)?;
            findings.stale.insert(script.name.to_owned());
        }
        self.retried.extend(findings.stale.clone());
        for (script, package) in with_kernels.into_iter().filter(|_| findings.stale.is_empty()) {
            script.section.mark_verified()?;
            findings.packages.push(package);
        }
        Ok(findings)
    }

    fn cuda_script<'o>(
        &self,
        message: &'o BuildScript,
        outputs: &'o CargoOutputs,
    ) -> Option<CudaScript<'o>> {
        let own = outputs.artifacts.iter().find(|it| it.package_id == message.package_id)?;
        let (manifest, out_dir) = (own.manifest_path.as_std_path(), message.out_dir.as_std_path());
        let (root, name) = (manifest.parent()?, package_name(&message.package_id));
        let section = self.examiner.wrapping.settings.ledger().section(Some(out_dir));
        let (records, is_local) = (section.records(), is_local(&message.package_id));
        let search = || Ok(cuda_sources::for_library(root).into_iter().next());
        let first_source = match (calls_gpu_build(message), is_local) {
            (true, _) => Ok(None),
            (false, true) => search(),
            // A fetched package never changes, and may have thousands of files.
            (false, false) => {
                self.examiner.prepared.setup.store.remembered(&[manifest.into()], search)
            }
        };
        let first_source = first_source.ok().flatten().map(|source| root.join(source));
        let created = out_dir.metadata().and_then(|folder| folder.created());
        let is_fresh =
            self.retried.contains(name) || created.is_ok_and(|time| time >= self.examiner.started);
        let script =
            CudaScript { message, name, root, is_local, section, records, first_source, is_fresh };
        (script.first_source.is_some() || !script.records.is_empty()).then_some(script)
    }

    fn judge(
        &self,
        script: &CudaScript<'_>,
        outputs: &CargoOutputs,
        kernel_crates: &[CheckedPackage],
        warnings: &mut Vec<String>,
    ) -> Result<Verdict> {
        let CudaScript { name, root, is_local, section, records, .. } = script;
        let project = &self.examiner.prepared.project.root;
        let own_root = if root.starts_with(project) { project } else { *root };
        if let Some(failed) = failures::own_failures(self.examiner, records, own_root).next() {
            let error = failures::error(failed);
            match failed.time >= self.examiner.started {
                _ if !is_local => warnings
                    .push(format!("{name}: {}, and its build script went on", error.message)),
                true => {
                    return Err(failures::report(self.examiner, failed)
                        .note(format!("the build script of `{name}` went on without it"))
                        .into());
                }
                false => return Ok(Verdict::RunAgain(format!("its last run {}", error.message))),
            }
        }

        let bare_files = bare_outputs(records);
        let files = [linked_libraries(script, project), bare_files.clone()].concat();
        let own_crate = kernel_crates.iter().position(|package| package.name == *name);
        let own_crate = own_crate.map_or(&[][..], |index| &kernel_crates[index..=index]);
        let Findings { current, stale, maybe_stale, unknown, .. } =
            self.examiner.examine(&files, records, section, own_crate)?;
        let run_again = |stale: &[StaleCode<'_>], why: &str| {
            let outside =
                stale.iter().filter(|it| !it.record.output.starts_with(&script.message.out_dir));
            outside.for_each(|stale| self.examiner.touch_sources(stale));
            Ok(Verdict::RunAgain(why.to_owned()))
        };
        if let Some(first) = stale.first() {
            if self.retried.contains(*name) {
                return Err(first.error().into());
            }
            return run_again(&stale, &first.why);
        }

        let unknown_error = unknown.first().map(unknown_code_error);
        let unused =
            Vec::from_iter(bare_files.iter().filter(|file| !is_embedded(file, script, outputs)));
        let doubts = unknown.iter().map(|code| code.fingerprint.digest.to_string());
        let outputs = unused.iter().copied().chain(maybe_stale.iter().map(|it| &it.record.output));
        let doubts = Vec::from_iter(doubts.chain(outputs.map(|file| stamped(file))));
        if let Some(first) = maybe_stale.first()
            && !self.is_settled(script, &doubts.concat())?
        {
            return run_again(&maybe_stale, &first.why);
        }
        match unknown_error {
            Some(error) if *is_local && script.is_fresh => return Err(error.into()),
            Some(Error { message, .. })
                if *is_local || !self.is_settled(script, &doubts.concat())? =>
            {
                return Ok(Verdict::RunAgain(message));
            }
            // Its user cannot mend it, and it may well be a library that the script downloads.
            Some(error) => {
                warnings.push(format!("{name}: {}, so they are not verified", error.message))
            }
            None if !unused.is_empty() && !self.is_settled(script, &doubts.concat())? => {
                return Ok(Verdict::RunAgain(
                    "it may no longer use what nvcc compiled for it".to_owned(),
                ));
            }
            None => {}
        }

        let owner = Owner { name, root, is_local: *is_local, section };
        let package = modules::describe(self.examiner, &owner, &current)?;
        Ok(match package.built.modules.is_empty() {
            true if unknown.is_empty() => Verdict::NoKernels,
            _ => Verdict::Kernels(Box::new(package)),
        })
    }

    /// Whether a fresh run of the script, now or in an earlier build, has ended in this state.
    fn is_settled(&self, script: &CudaScript<'_>, state: &str) -> Result<bool> {
        let environment = self.examiner.wrapping.setup.environment.name();
        let state = Digest::from_parts([&environment, state]);
        if script.is_fresh {
            self.examiner.wrapping.settings.ledger().create()?;
            script.section.accept(&state)?;
        }
        Ok(script.section.has_accepted(&state))
    }
}

/// Cleaning the package will delete these outputs.
fn forget_out_dir(script: &CudaScript<'_>) -> Result<()> {
    let goes = |record: &&Record| {
        record.failure.is_some() || record.output.starts_with(&script.message.out_dir)
    };
    Ok(script
        .records
        .iter()
        .filter(goes)
        .try_for_each(|record| script.section.remove(&record.output))?)
}

/// The PTX, cubins and fatbins, which the crate embeds or loads by itself.
fn bare_outputs(records: &[Record]) -> Vec<PathBuf> {
    let bare = records.iter().filter(|record| {
        !record.code.is_empty() && record.command_line().mode.is_device_code_only()
    });
    bare.map(|record| record.output.clone()).filter(|file| file.is_file()).collect()
}

/// Those that the script has cargo link, and may have built.
fn linked_libraries(script: &CudaScript<'_>, project: &Path) -> Vec<PathBuf> {
    let without_kind =
        |entry: &str| entry.split_once('=').map_or(entry, |(_kind, rest)| rest).to_owned();
    let places = [script.message.out_dir.as_std_path(), script.root, project];
    let folders = script
        .message
        .linked_paths
        .iter()
        .map(|entry| script.root.join(without_kind(entry.as_str())));
    let folders = Vec::from_iter(
        folders.filter(|folder| places.iter().any(|place| folder.starts_with(place))),
    );
    let mut found = Vec::new();
    for entry in &script.message.linked_libs {
        let name = without_kind(entry.as_str());
        let name = name.rsplit(':').next().unwrap_or_default();
        for file in [format!("lib{name}.a"), format!("lib{name}.so"), name.to_owned()] {
            found.extend(
                folders.iter().map(|folder| folder.join(&file)).find(|file| file.is_file()),
            );
        }
    }
    // A linker script, such as `libc.so`, is no file that could hold device code.
    found.retain(|file| {
        gpu_inspect::read_file(file).is_ok_and(|contents| !contents.parts.is_empty())
    });
    files::distinct(found)
}

/// Whether a file that rustc made of the package holds this one. A script that has run again under
/// plain cargo may have fallen back to something else, and left the old file where it was.
fn is_embedded(file: &Path, script: &CudaScript<'_>, outputs: &CargoOutputs) -> bool {
    let bytes = std::fs::read(file).unwrap_or_default();
    let needle = if bytes.is_ascii() { device_code::ptx_body(&bytes) } else { &bytes };
    let own = outputs.artifacts.iter().filter(|it| it.package_id == script.message.package_id);
    let mut made = own.filter(|it| !it.target.is_custom_build()).flat_map(|it| &it.filenames);
    let holds_it = |file| {
        crate::build::executables::map(file)
            .is_ok_and(|bytes| memmem::find(&bytes, needle).is_some())
    };
    outputs.failure.is_some() || made.any(|file| holds_it(file.as_std_path()))
}

fn stamped(file: &Path) -> String {
    format!(
        "{} {}",
        file.display(),
        file.metadata().map(|it| files::stamp(&it)).unwrap_or_default()
    )
}
