//! Where a command's lock and `env` come from: a project, or a bundle.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use gpu_bundle::{Bundle, LockInUse};
use gpu_core::Error;
use gpu_host::{project::Project, store::Store, toolkit::ToolkitRequest};
use gpu_process::Supervisor;
use gpu_runner::machine::{Machine, env_flags::resolve_env};

use crate::{flags::WorkspaceFlags, project::LoadedProject, ui::Ui, workspace::Workspace};

#[derive(Debug, clap::Args)]
pub(crate) struct LockSourceFlags {
    /// Take gpu.lock and the `env` table from this file of `build --bundle`, or its unpacked folder
    #[arg(long, value_name = "FILE", conflicts_with_all = ["manifest_path", "toolkit"])]
    pub(crate) bundle: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) workspace: WorkspaceFlags,
}

pub(crate) enum LockSource {
    Workspace(Box<Workspace>),
    /// One without cargo.
    Project(Box<LoadedProject>),
    Bundle(Box<Bundle>),
    /// The command runs outside any project, and without `--bundle`.
    Absent,
}

impl LockSource {
    pub(crate) fn open(flags: &LockSourceFlags, ui: &Ui) -> Result<Self> {
        if let Some(path) = &flags.bundle {
            return Ok(Self::Bundle(Box::new(Bundle::open(path, &ui.cancel)?)));
        }
        Ok(match Project::discover(flags.workspace.manifest_path.as_deref())? {
            Some(Project { is_cargo_workspace: true, .. }) => {
                Self::Workspace(Box::new(Workspace::open(&flags.workspace)?))
            }
            Some(Project { root, .. }) => {
                Self::Project(Box::new(LoadedProject::without_cargo(&root, &flags.workspace)?))
            }
            None => Self::Absent,
        })
    }

    pub(crate) fn project(&self) -> Option<&LoadedProject> {
        match self {
            Self::Workspace(workspace) => Some(&workspace.project),
            Self::Project(project) => Some(project),
            Self::Bundle(_) | Self::Absent => None,
        }
    }

    /// Reads the lock, and never writes it.
    pub(crate) fn lock_in_use(&self, request: &ToolkitRequest) -> Result<Option<LockInUse>> {
        if let Self::Bundle(bundle) = self {
            return Ok(Some(bundle.lock_in_use()?));
        }
        let Some(file) = self.project().map(LoadedProject::lock).transpose()?.flatten() else {
            return Ok(None);
        };
        let toolkit = request.entry(&file.lock, &Store::locate()?)?.clone();
        Ok(Some(LockInUse { lock: file.lock, toolkit }))
    }

    pub(crate) fn expect_faults(&self) -> &[String] {
        match self {
            Self::Bundle(bundle) => &bundle.build.expect_faults,
            _ => self.project().map_or(&[], |project| &project.policy.expect_faults),
        }
    }

    pub(crate) fn machine(&self, ui: &Ui, lock_in_use: Option<&LockInUse>) -> Result<Machine> {
        let none = BTreeMap::new();
        let configured = match self {
            Self::Bundle(bundle) => &bundle.build.env,
            _ => self.project().map_or(&none, |project| &project.policy.env),
        };
        let root = self.project().map(|project| project.root.as_path());
        Machine::new(
            &Supervisor::new(ui.cancel.clone()),
            lock_in_use,
            resolve_env(configured, &[]),
            root,
        )
    }
}

pub(crate) fn nothing_to_compare_with() -> Error {
    Error::input("there is no workspace, bundle or snapshot to compare this machine with")
        .hint("run it in a workspace, pass `--bundle`, or first run `cargo gpu lock --from-host`")
}
