//! Builds a project by whichever means it has: cargo, the command of `[build]`, or both.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::BuildCommand};
use gpu_host::project::{MANIFEST, POLICY_FILE, Project};

use super::{build_command, builder::Builder, prepared::Prepared, verified::VerifiedBuild};
use crate::{
    cargo::CommandLine,
    flags::{BuildFlags, WorkspaceFlags},
    project::LoadedProject,
    workspace::Workspace,
};

pub(crate) enum BuildableProject {
    Cargo(Box<Workspace>),
    WithoutCargo(Box<LoadedProject>),
}

#[derive(derive_more::Deref)]
pub(crate) struct ProjectBuilder<'a> {
    #[deref]
    prepared: Prepared<'a>,
    pub(crate) cargo: Option<Builder<'a>>,
    command: Option<&'a BuildCommand>,
}

impl BuildableProject {
    /// It need not have anything to build.
    pub(crate) fn load(flags: &WorkspaceFlags) -> Result<Self> {
        // Cargo has better words for a manifest that cannot be read.
        match Project::discover(flags.manifest_path.as_deref()) {
            Ok(Some(Project { root, is_cargo_workspace: false })) => {
                Ok(Self::WithoutCargo(Box::new(LoadedProject::without_cargo(&root, flags)?)))
            }
            Ok(None) => Err(Error::input(
                "this folder is in no project: there is no Cargo.toml or gpu.toml",
            )
            .hint("run `cargo gpu init` in the project's root, or pass `--manifest-path`")
            .into()),
            _ => Ok(Self::Cargo(Box::new(Workspace::open(flags)?))),
        }
    }

    /// `is_for_cargo` says whether a flag asks for something that only cargo builds.
    pub(crate) fn open(flags: &WorkspaceFlags, is_for_cargo: bool) -> Result<Self> {
        let found = Self::load(flags)?;
        let has_command = found.project().policy.build.is_some();
        match found.workspace() {
            Some(workspace) if is_for_cargo || !has_command => workspace.require_kernels()?,
            None if !has_command => {
                let error =
                    Error::input(format!("the project has no [build] table in {POLICY_FILE}"));
                return Err(error
                    .hint("run `cargo gpu init`, or write one with `command` and `artifacts`")
                    .into());
            }
            _ => found.check_cargo_flags(is_for_cargo)?,
        }
        Ok(found)
    }

    /// The file or folder from which [`Self::open_copy`] finds the same project, and in a
    /// workspace the same package.
    pub(crate) fn entry_point(&self) -> Result<PathBuf> {
        let project = self.project();
        let current = std::env::current_dir()?;
        let nearest = current.ancestors().map(|it| it.join(MANIFEST)).find(|it| it.is_file());
        let manifest = project.flags.manifest_path.clone().or(nearest);
        Ok(manifest.filter(|_| self.workspace().is_some()).unwrap_or(project.root.clone()))
    }

    /// Opens another checkout, in which `entry_point` stands for this one's.
    pub(crate) fn open_copy(&self, entry_point: &Path, is_for_cargo: bool) -> Result<Self> {
        let mut flags = self.project().flags.clone();
        if self.workspace().is_some() {
            flags.manifest_path = Some(entry_point.to_owned());
            return Self::open(&flags, is_for_cargo);
        }
        Ok(Self::WithoutCargo(Box::new(LoadedProject::without_cargo(entry_point, &flags)?)))
    }

    pub(crate) fn check_cargo_flags(&self, is_for_cargo: bool) -> Result<(), Error> {
        if is_for_cargo && self.workspace().is_none() {
            let error = Error::input(
                "a flag asks for something of cargo's, and this project has no Cargo.toml",
            );
            return Err(error.hint("leave it out; `command` in [build] says what is built"));
        }
        Ok(())
    }

    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        if let Self::Cargo(workspace) = self { Some(workspace) } else { None }
    }

    /// Cargo's target folder, or what stands for it.
    pub(crate) fn output_folder(&self, flags: &BuildFlags) -> PathBuf {
        flags.target_dir.as_ref().unwrap_or(&self.project().output_folder).clone()
    }

    pub(crate) fn project(&self) -> &LoadedProject {
        match self {
            Self::Cargo(workspace) => &workspace.project,
            Self::WithoutCargo(project) => project,
        }
    }

    /// With `is_for_cargo`, the command of `[build]` is left out.
    pub(crate) fn builder<'a>(
        &'a self,
        prepared: Prepared<'a>,
        is_for_cargo: bool,
    ) -> Result<ProjectBuilder<'a>> {
        let command = self.project().policy.build.as_ref().filter(|_| !is_for_cargo);
        let cargo = match self {
            Self::Cargo(workspace) if command.is_none() || workspace.has_kernel_crates()? => {
                Some(Builder::new(prepared.clone(), workspace)?)
            }
            _ => None,
        };
        Ok(ProjectBuilder { prepared, cargo, command })
    }

    /// As [`Self::builder`], but cargo also runs where it has only tests to build.
    pub(crate) fn builder_with_tests<'a>(
        &'a self,
        prepared: Prepared<'a>,
        is_for_cargo: bool,
    ) -> Result<ProjectBuilder<'a>> {
        let cargo = self.workspace().map(|it| Builder::new(prepared.clone(), it)).transpose()?;
        let command = self.project().policy.build.as_ref().filter(|_| !is_for_cargo);
        Ok(ProjectBuilder { prepared, cargo, command })
    }
}

impl ProjectBuilder<'_> {
    pub(crate) fn run(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        more: &CommandLine,
    ) -> Result<VerifiedBuild> {
        if self.cargo.is_none() {
            flags.refuse_cargos_own()?;
        }
        let by_cargo =
            self.cargo.as_ref().map(|cargo| cargo.run(subcommand, flags, more)).transpose()?;
        match self.command {
            Some(command) => build_command::run(self, command, by_cargo),
            None => by_cargo.map_or_else(|| build_command::nothing_built(self), Ok),
        }
    }
}
