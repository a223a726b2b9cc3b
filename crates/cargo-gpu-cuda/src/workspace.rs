//! The cargo workspace that a command works on.

use std::path::PathBuf;

use anyhow::Result;
use cargo_metadata::{Metadata, Package};
use gpu_core::{
    Error,
    config::{Kernels, Policy},
};
use gpu_host::lockfile;

use crate::{
    cargo,
    flags::{BuildFlags, WorkspaceFlags},
    project::LoadedProject,
};

pub(crate) struct Workspace {
    pub(crate) project: LoadedProject,
    /// Of the members alone.
    pub(crate) metadata: Metadata,
}

impl Workspace {
    pub(crate) fn open(flags: &WorkspaceFlags) -> Result<Self> {
        let metadata = cargo::metadata(flags, &["--no-deps"])?;
        let project = LoadedProject {
            root: metadata.workspace_root.clone().into(),
            output_folder: metadata.target_directory.clone().into(),
            policy: Policy::default(),
            flags: flags.clone(),
        };
        let mut workspace = Self { project, metadata };
        workspace.project.policy = workspace.read_manifest(Policy::from_manifest)?;
        Ok(workspace)
    }

    /// Gives `read` the text and the name of the root manifest.
    pub(crate) fn read_manifest<T>(
        &self,
        read: impl FnOnce(&str, &str) -> Result<T, Error>,
    ) -> Result<T> {
        let manifest = self.metadata.workspace_root.join("Cargo.toml");
        Ok(read(&lockfile::read_text(manifest.as_ref())?, manifest.as_str())?)
    }

    pub(crate) fn target_folder(&self, flags: &BuildFlags) -> PathBuf {
        flags.target_dir.as_ref().unwrap_or(&self.project.output_folder).clone()
    }

    pub(crate) fn kernel_members(&self) -> impl Iterator<Item = &Package> {
        self.metadata.packages.iter().filter(|package| is_kernel_crate(package))
    }

    /// Whether a member or a dependency is a kernel crate. A member's config is checked on the
    /// way, so that a typing error costs no download.
    pub(crate) fn has_kernels(&self) -> Result<bool> {
        for Package { manifest_path: file, .. } in self.kernel_members() {
            Kernels::from_manifest(&lockfile::read_text(file.as_ref())?, file.as_str())?;
        }
        let cargo_lock = std::fs::read_to_string(self.metadata.workspace_root.join("Cargo.lock"));
        Ok(self.kernel_members().next().is_some()
            || cargo_lock.is_ok_and(|text| text.contains("name = \"gpu-build\""))
            || cargo::metadata(&self.project.flags, &["--all-features"])?
                .packages
                .iter()
                .any(is_kernel_crate))
    }

    pub(crate) fn require_kernels(&self) -> Result<()> {
        if self.has_kernels()? {
            return Ok(());
        }
        let error = Error::input("neither this workspace nor a dependency of it is a kernel crate");
        Err(error.hint("run `cargo gpu init` in the crate that should have the kernels").into())
    }
}

fn is_kernel_crate(package: &Package) -> bool {
    package.metadata.get("gpu").is_some()
}
