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
        let project = match Project::discover(flags.workspace.manifest_path.as_deref())? {
            Some(Project { is_cargo_workspace: true, .. }) => {
                Workspace::open(&flags.workspace)?.project
            }
            Some(Project { root, .. }) => LoadedProject::without_cargo(&root, &flags.workspace)?,
            None => return Ok(Self::Absent),
        };
        Ok(Self::Project(Box::new(project)))
    }

    /// Reads the lock, and never writes it.
    pub(crate) fn lock_in_use(&self, request: &ToolkitRequest) -> Result<Option<LockInUse>> {
        match self {
            Self::Project(project) => {
                let Some(file) = project.lock()? else { return Ok(None) };
                let toolkit = request.entry(&file.lock, &Store::locate()?)?.clone();
                Ok(Some(LockInUse { lock: file.lock, toolkit }))
            }
            Self::Bundle(bundle) => Ok(Some(bundle.lock_in_use()?)),
            Self::Absent => Ok(None),
        }
    }

    pub(crate) fn expect_faults(&self) -> &[String] {
        match self {
            Self::Project(project) => &project.policy.expect_faults,
            Self::Bundle(bundle) => &bundle.build.expect_faults,
            Self::Absent => &[],
        }
    }

    pub(crate) fn machine(&self, ui: &Ui, lock_in_use: Option<&LockInUse>) -> Result<Machine> {
        let configured = match self {
            Self::Project(project) => &project.policy.env,
            Self::Bundle(bundle) => &bundle.build.env,
            Self::Absent => &BTreeMap::new(),
        };
        let root = match self {
            Self::Project(project) => Some(project.root.as_path()),
            _ => None,
        };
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
