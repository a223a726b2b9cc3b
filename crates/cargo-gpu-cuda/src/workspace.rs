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
    cargo, cuda_sources,
    flags::{BuildFlags, WorkspaceFlags},
    project::LoadedProject,
};

/// Crates that do nothing but compile CUDA.
pub(crate) const CUDA_BUILDERS: [&str; 2] = ["cudaforge", "bindgen_cuda"];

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
        workspace.project.policy = workspace.project.read_policy_file(Policy::from_manifest)?;
        Ok(workspace)
    }

    pub(crate) fn target_folder(&self, flags: &BuildFlags) -> PathBuf {
        flags.target_dir.as_ref().unwrap_or(&self.project.output_folder).clone()
    }

    pub(crate) fn kernel_members(&self) -> impl Iterator<Item = &Package> {
        self.metadata.packages.iter().filter(|package| is_kernel_crate(package))
    }

    /// Whether a member or a dependency is a kernel crate.
    pub(crate) fn has_kernel_crates(&self) -> Result<bool> {
        Ok(self.kernel_members().next().is_some()
            || match self.locks_any(&["gpu-build"]) {
                Some(answer) => answer,
                None => self.all_packages()?.iter().any(is_kernel_crate),
            })
    }

    /// Whether cargo needs the variables through which other builders find the toolkit and the
    /// targets. Build scripts track those, so a workspace of kernel crates goes without.
    pub(crate) fn has_other_builders(&self) -> Result<bool> {
        let mut others = self.metadata.packages.iter().filter(|package| !is_kernel_crate(package));
        Ok(!self.has_kernel_crates()?
            || self.project.policy.build.is_some()
            || self.locks_any(&CUDA_BUILDERS) == Some(true)
            || others.any(has_script_and_cuda))
    }

    /// Refuses a workspace in which nothing could compile a kernel. A member's config is checked on
    /// the way, so that a typing error costs no download.
    pub(crate) fn require_kernels(&self) -> Result<()> {
        for Package { manifest_path: file, .. } in self.kernel_members() {
            Kernels::from_manifest(&lockfile::read_text(file.as_ref())?, file.as_str())?;
        }
        let could_compile =
            |package: &Package| is_kernel_crate(package) || has_script_and_cuda(package);
        if self
            .metadata
            .packages
            .iter()
            .any(|package| is_kernel_crate(package) || has_script(package))
            || self.locks_any(&[&CUDA_BUILDERS[..], &["gpu-build", "cc", "cmake"]].concat())
                == Some(true)
            || self.all_packages()?.iter().any(could_compile)
        {
            return Ok(());
        }
        let error = Error::input("neither this workspace nor a dependency of it compiles CUDA");
        Err(error.hint("run `cargo gpu init` in the crate that should have the kernels").into())
    }

    /// Whether Cargo.lock has one of these packages. `None` if there is no such file yet.
    fn locks_any(&self, names: &[&str]) -> Option<bool> {
        let text = std::fs::read_to_string(self.metadata.workspace_root.join("Cargo.lock")).ok()?;
        Some(names.iter().any(|name| text.contains(&format!("name = \"{name}\""))))
    }

    fn all_packages(&self) -> Result<Vec<Package>> {
        Ok(cargo::metadata(&self.project.flags, &["--all-features"])?.packages)
    }
}

pub(crate) fn has_script(package: &Package) -> bool {
    package.targets.iter().any(|target| target.is_custom_build())
}

fn has_script_and_cuda(package: &Package) -> bool {
    let folder = package.manifest_path.parent().unwrap_or(&package.manifest_path);
    has_script(package) && !cuda_sources::for_library(folder.as_ref()).is_empty()
}

fn is_kernel_crate(package: &Package) -> bool {
    package.metadata.get("gpu").is_some()
}
