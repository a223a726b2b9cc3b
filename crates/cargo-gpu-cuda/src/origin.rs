//! Where a command's lock and `env` come from: a project, or a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::lock::{Lock, LockedToolkit};
use gpu_host::{store::Store, toolkit::ToolkitRequest};

use crate::{
    bundle::Bundle,
    cli::WorkspaceFlags,
    host::{self, Host},
    project::Project,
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
    Project(Box<Project>),
    Bundle(Box<Bundle>),
    Nowhere,
}

/// An origin's lock as it stands, with the entry that is in use.
pub(crate) struct Pins {
    pub(crate) lock: Lock,
    pub(crate) locked: LockedToolkit,
}

impl Origin {
    pub(crate) fn open(flags: &OriginFlags) -> Result<Self> {
        let has_manifest = |folder: &Path| folder.join("Cargo.toml").is_file();
        if let Some(path) = &flags.bundle {
            return Ok(Self::Bundle(Box::new(Bundle::open(path)?)));
        }
        let here = std::env::current_dir()?;
        let project =
            if flags.workspace.manifest_path.is_some() || here.ancestors().any(has_manifest) {
                Workspace::open(&flags.workspace)?.project
            } else if let Some(root) = here.ancestors().find(|folder| Project::is_at(folder)) {
                Project::without_cargo(root, &flags.workspace)?
            } else {
                return Ok(Self::Nowhere);
            };
        Ok(Self::Project(Box::new(project)))
    }

    /// Reads the lock, and never writes it.
    pub(crate) fn pins(&self, request: &ToolkitRequest) -> Result<Option<Pins>> {
        match self {
            Self::Project(project) => {
                let Some(file) = project.lock()? else { return Ok(None) };
                let locked = request.entry(&file.lock, &Store::locate()?)?.clone();
                Ok(Some(Pins { lock: file.lock, locked }))
            }
            Self::Bundle(bundle) => Ok(Some(bundle.pins()?)),
            Self::Nowhere => Ok(None),
        }
    }

    pub(crate) fn host(&self, pins: Option<&Pins>) -> Result<Host> {
        let configured = match self {
            Self::Project(project) => &project.policy.env,
            Self::Bundle(bundle) => &bundle.suite.env,
            Self::Nowhere => &BTreeMap::new(),
        };
        let pins = pins.map(|pins| (&pins.lock, &pins.locked));
        let root = match self {
            Self::Project(project) => Some(project.root.as_path()),
            _ => None,
        };
        Host::new(pins, host::resolve_env(configured, &[]), root)
    }
}
