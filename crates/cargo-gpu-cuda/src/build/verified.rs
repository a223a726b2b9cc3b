//! What a build made, once its receipts have been checked.

use std::path::PathBuf;

use cargo_metadata::Artifact;
use gpu_core::{Error, built::BuiltModule, count};

use super::{guard::OutputGuard, receipts::KernelCrate};
use crate::cargo::CompilerRun;

pub(crate) struct VerifiedBuild {
    pub(crate) crates: Vec<KernelCrate>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) library_folders: Vec<PathBuf>,
    pub(crate) jobs: Vec<CompilerRun>,
    pub(crate) guard: OutputGuard,
}

impl VerifiedBuild {
    pub(crate) fn modules(&self) -> impl Iterator<Item = &BuiltModule> {
        self.crates.iter().flat_map(|found| &found.built.modules)
    }

    pub(crate) fn summary(&self) -> String {
        let kernels = count(self.modules().map(|module| module.kernels().len()).sum(), "kernel");
        format!("{kernels} in {}, with cuobjdump", count(self.modules().count(), "module"))
    }

    /// No command takes a build without kernels for a success.
    pub(crate) fn require_kernels(&self) -> Result<(), Error> {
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
