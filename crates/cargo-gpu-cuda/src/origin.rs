//! Where a command's lock and `env` come from: a project, or a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::Error;
use gpu_host::{store::Store, toolkit::ToolkitRequest};
use gpu_runner::{
    bundle::open::Bundle,
    host::{
        machine::{LockInUse, TestHost},
        variables::resolve_env,
    },
};

use crate::{
    flags::WorkspaceFlags,
    project::{GpuProject, POLICY_FILE},
    workspace::Workspace,
};

#[derive(Debug, clap::Args)]
pub(crate) struct OriginFlags {
    /// Use the lock and `env` of this bundle, a file or an unpacked folder
    #[arg(long, value_name = "FILE", conflicts_with_all = ["manifest_path", "toolkit"])]
    pub(crate) bundle: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) workspace: WorkspaceFlags,
}

pub(crate) enum Origin {
    Project(Box<GpuProject>),
    Bundle(Box<Bundle>),
    Nowhere,
}

impl Origin {
    pub(crate) fn open(flags: &OriginFlags) -> Result<Self> {
        let has_manifest = |folder: &Path| folder.join("Cargo.toml").is_file();
        if let Some(path) = &flags.bundle {
            return Ok(Self::Bundle(Box::new(Bundle::open(path)?)));
        }
        let here = std::env::current_dir()?;
        let has_policy_file = |folder: &Path| folder.join(POLICY_FILE).is_file();
        let nearest =
            here.ancestors().find(|folder| has_manifest(folder) || has_policy_file(folder));
        let is_cargos =
            flags.workspace.manifest_path.is_some() || nearest.is_some_and(has_manifest);
        let project = if is_cargos {
            Workspace::open(&flags.workspace)?.project
        } else if let Some(root) = here.ancestors().find(|folder| GpuProject::is_at(folder)) {
            GpuProject::without_cargo(root, &flags.workspace)?
        } else {
            return Ok(Self::Nowhere);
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
            Self::Nowhere => Ok(None),
        }
    }

    pub(crate) fn host(&self, lock_in_use: Option<&LockInUse>) -> Result<TestHost> {
        let configured = match self {
            Self::Project(project) => &project.policy.env,
            Self::Bundle(bundle) => &bundle.build.env,
            Self::Nowhere => &BTreeMap::new(),
        };
        let root = match self {
            Self::Project(project) => Some(project.root.as_path()),
            _ => None,
        };
        TestHost::new(lock_in_use, resolve_env(configured, &[]), root)
    }
}

pub(crate) fn nothing_to_match() -> Error {
    Error::input("there is no workspace, bundle or snapshot to hold this machine against")
        .hint("run it in a workspace, pass `--bundle`, or first run `cargo gpu lock --from-host`")
}
