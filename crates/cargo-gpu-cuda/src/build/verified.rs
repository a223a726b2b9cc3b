//! What a build made, once its receipts have been checked.

use std::{collections::BTreeSet, path::PathBuf};

use cargo_metadata::{Artifact, BuildScript};
use gpu_core::{Error, built::BuiltModule, count, symbol::SymbolName};

use super::{executables::Executable, guard::OutputGuard, receipts::KernelCrate};
use crate::{cargo::CompilerRun, ui::Ui};

pub(crate) struct VerifiedBuild {
    pub(crate) crates: Vec<KernelCrate>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) scripts: Vec<BuildScript>,
    pub(crate) executables: Vec<Executable>,
    pub(crate) library_folders: Vec<PathBuf>,
    pub(crate) jobs: Vec<CompilerRun>,
    pub(crate) guard: OutputGuard,
}

impl VerifiedBuild {
    pub(crate) fn modules(&self) -> impl Iterator<Item = &BuiltModule> {
        self.crates.iter().flat_map(|found| &found.built.modules)
    }

    /// The sources of the modules with a kernel that one of these functions may be.
    pub(crate) fn sources_of(&self, functions: &BTreeSet<&str>) -> BTreeSet<String> {
        let is_named = |symbol: &str| functions.iter().any(|function| names(function, symbol));
        let modules = self.modules().filter(|module| module.kernels().into_iter().any(is_named));
        modules.map(|module| module.source.clone()).collect()
    }

    /// Says what was verified, or fails if that is nothing.
    pub(crate) fn announce(&self, ui: &Ui) -> Result<(), Error> {
        self.require_kernels()?;
        let kernels = self.modules().map(|module| module.kernels().len()).sum();
        let modules = count(self.modules().count(), "module");
        ui.status("Verified", format!("{} in {modules}, with cuobjdump", count(kernels, "kernel")));
        ui.warn_all(nothing_to_launch(kernels, &self.executables));
        Ok(())
    }

    /// No command takes a build without kernels for a success.
    fn require_kernels(&self) -> Result<(), Error> {
        if self.modules().next().is_some() {
            return Ok(());
        }
        let skipped = self.crates.iter().flat_map(|found| &found.built.skipped);
        let hint = if self.crates.is_empty() {
            "select a kernel crate with `-p` or `--workspace`, or turn on its feature"
        } else {
            "add a target or a feature that one of the groups needs"
        };
        Err(Error::check("the build has no kernel in it")
            .notes(
                skipped
                    .map(|group| format!("group `{}` is skipped: {}", group.name, group.reason())),
            )
            .hint(hint))
    }
}

/// The sanitizer writes a function as `void ns::fill<float>`, or leaves it mangled.
fn names(function: &str, symbol: &str) -> bool {
    let mut words = function.split(|c: char| !c.is_alphanumeric() && c != '_');
    function == symbol || words.any(|word| word == SymbolName::of(symbol).bare())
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
    fn a_kernel_is_known_however_the_sanitizer_spells_it() {
        let symbol = "_ZN2ns4fillIfEEvPT_";
        assert!(
            names("void ns::fill<float>", symbol) && names(symbol, symbol) && names("fill", "fill")
        );
        assert!(!names("fill_rows", symbol));
    }

    #[test]
    fn one_program_with_a_module_is_enough_and_a_library_needs_none() {
        let program = |modules| Executable { path: PathBuf::new(), modules };
        assert_eq!(nothing_to_launch(1, &[]), None);
        assert_eq!(nothing_to_launch(1, &[program(vec![]), program(vec!["a/b".into()])]), None);
        assert!(nothing_to_launch(1, &[program(vec![])]).unwrap().starts_with("no program"));
        assert!(nothing_to_launch(0, &[]).unwrap().contains("only host code"));
    }
}
