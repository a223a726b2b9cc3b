//! What a build made, once it has been checked.

use std::{collections::BTreeSet, path::PathBuf};

use cargo_metadata::{Artifact, BuildScript};
use gpu_cache::record::ResultName;
use gpu_core::{
    Error,
    built::{BuiltKernels, BuiltModule},
    count,
    machine::Driver,
    old_driver,
    symbol::is_same_function,
    target_selection::Selection,
};

use gpu_host::files::near;

use super::{executables::Executable, guard::OutputGuard, output_folders::OutputFolders};
use crate::{cargo::CompilerRun, ui::Ui};

/// The kernels of a kernel crate, of a crate with another builder, or of an artifact of `[build]`.
pub(crate) struct CheckedPackage {
    pub(crate) name: String,
    /// Whether it is on this machine's disk, and not from a registry or a repository.
    pub(crate) is_local: bool,
    /// Where its modules' sources start.
    pub(crate) root: PathBuf,
    pub(crate) built: BuiltKernels,
    /// The sources and headers that the compiler read from the package.
    pub(crate) sources: Vec<PathBuf>,
    /// What its build took from the cache, or put there.
    pub(crate) results: Vec<ResultName>,
    /// Deleting it makes the next build compile the kernels again.
    pub(crate) stamp: PathBuf,
}

/// A package that has CUDA sources and a build script, and got no kernel from them.
#[derive(derive_more::Display)]
#[display("`{name}` has {}, and its build script made no kernel", near(first_source).display())]
pub(crate) struct UncompiledPackage {
    pub(crate) name: String,
    pub(crate) first_source: PathBuf,
}

pub(crate) struct VerifiedBuild {
    pub(crate) selection: Selection,
    pub(crate) packages: Vec<CheckedPackage>,
    pub(crate) uncompiled: Vec<UncompiledPackage>,
    /// The artifacts of `[build]`, from the project's root.
    pub(crate) shipped_files: Vec<PathBuf>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) scripts: Vec<BuildScript>,
    pub(crate) executables: Vec<Executable>,
    pub(crate) library_folders: Vec<PathBuf>,
    pub(crate) folders: OutputFolders,
    pub(crate) jobs: Vec<CompilerRun>,
    pub(crate) guard: OutputGuard,
}

impl VerifiedBuild {
    pub(crate) fn modules(&self) -> impl Iterator<Item = &BuiltModule> {
        self.packages.iter().flat_map(|found| &found.built.modules)
    }

    /// The sources of the modules with a kernel that one of these functions may be.
    pub(crate) fn sources_defining(&self, functions: &BTreeSet<&str>) -> BTreeSet<String> {
        let is_named =
            |symbol: &str| functions.iter().any(|function| is_same_function(function, symbol));
        let modules = self.modules().filter(|module| module.kernels().into_iter().any(is_named));
        modules.map(|module| module.source.clone()).collect()
    }

    /// Says what was verified, or fails if that is nothing.
    pub(crate) fn announce(&self, ui: &Ui) -> Result<(), Error> {
        self.require_kernels()?;
        let kernels = self.modules().map(|module| module.kernels().len()).sum();
        let modules = count(self.modules().count(), "module");
        for CheckedPackage { name, built, .. } in &self.packages {
            if let Some(toolkit) = built.prebuilt_with {
                ui.status(
                    "Prebuilt",
                    format!("{name}, as its author compiled and verified it with CUDA {toolkit}"),
                );
            }
        }
        ui.status("Verified", format!("{} in {modules}, with cuobjdump", count(kernels, "kernel")));
        ui.warn_all(&self.uncompiled);
        ui.warn_all(nothing_to_launch(kernels, &self.executables));
        Ok(())
    }

    /// Fails if a program holds a module that the driver is too old for, on every GPU that the
    /// module is meant for. The program could only fail, or fall back to the CPU.
    pub(crate) fn check_driver(&self, driver: &Driver) -> Result<(), Error> {
        for CheckedPackage { name, built, .. } in &self.packages {
            for module in &built.modules {
                let full_name = format!("{name}/{}", module.name);
                let is_held =
                    self.executables.iter().any(|program| program.modules.contains(&full_name));
                let gpus = driver.gpus.iter().filter(|gpu| is_held && module.gate.admits(gpu.arch));
                let errors: Option<Vec<_>> =
                    gpus.map(|gpu| old_driver::on_gpu(module, gpu, driver)).collect();
                if let Some(error) = errors.into_iter().flatten().next() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// No command takes a build without kernels for a success.
    fn require_kernels(&self) -> Result<(), Error> {
        if self.packages.iter().any(|found| !found.built.is_empty()) {
            return Ok(());
        }
        if !self.uncompiled.is_empty() {
            let error = Error::check("the build has no kernel in it");
            return Err(error.notes(self.uncompiled.iter().map(ToString::to_string)).hint(
                "turn on the feature that builds them; the script has to link its library, and to \
                 take nvcc from PATH, NVCC or CUDA_HOME",
            ));
        }
        let skipped = self.packages.iter().flat_map(|found| &found.built.skipped);
        let hint = if self.packages.is_empty() {
            "select a kernel crate with `-p` or `--workspace`, or turn on its feature"
        } else {
            "pass an `--arch` or `--features` that one of these groups needs"
        };
        Err(Error::check("the build has no kernel in it")
            .notes(
                skipped
                    .map(|group| format!("group `{}` is skipped: {}", group.name, group.reason())),
            )
            .hint(hint))
    }
}

/// A warning for a build that is right as far as it goes, and that can launch nothing.
fn nothing_to_launch(kernels: usize, programs: &[Executable]) -> Option<&'static str> {
    if kernels == 0 {
        // gpu-build has already failed a fatbin or PTX crate that has none.
        Some("the build has only host code, and no kernel; check the `#if`s around the kernels")
    } else if !programs.is_empty() && programs.iter().all(|program| program.modules.is_empty()) {
        Some("no program that was built holds a module; the linker drops those that no code uses")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_program_with_a_module_is_enough_and_a_library_needs_none() {
        let program = |modules| Executable { path: PathBuf::new(), modules };
        assert_eq!(nothing_to_launch(1, &[]), None);
        assert_eq!(nothing_to_launch(1, &[program(vec![]), program(vec!["a/b".into()])]), None);
        assert!(nothing_to_launch(1, &[program(vec![])]).unwrap().starts_with("no program"));
        assert!(nothing_to_launch(0, &[]).unwrap().contains("only host code"));
    }
}
