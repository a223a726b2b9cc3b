//! Where a command's lock and `env` come from: a workspace, or a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::lock::{Lock, LockedToolkit};
use gpu_host::{store::Store, toolkit::Request};

use crate::{
    bundle::Bundle,
    cli::WorkspaceFlags,
    host::{self, Host},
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
    Workspace(Box<Workspace>),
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
        Ok(match &flags.bundle {
            Some(path) => Self::Bundle(Box::new(Bundle::open(path)?)),
            None if flags.workspace.manifest_path.is_some()
                || std::env::current_dir()?.ancestors().any(has_manifest) =>
            {
                Self::Workspace(Box::new(Workspace::open(&flags.workspace)?))
            }
            None => Self::Nowhere,
        })
    }

    /// Reads the lock, and never writes it.
    pub(crate) fn pins(&self, request: &Request) -> Result<Option<Pins>> {
        match self {
            Self::Workspace(workspace) => {
                let Some(file) = workspace.lock()? else { return Ok(None) };
                let locked = request.entry(&file.lock, &Store::locate()?)?.clone();
                Ok(Some(Pins { lock: file.lock, locked }))
            }
            Self::Bundle(bundle) => Ok(Some(bundle.pins()?)),
            Self::Nowhere => Ok(None),
        }
    }

    pub(crate) fn host(&self, pins: Option<&Pins>) -> Result<Host> {
        let configured = match self {
            Self::Workspace(workspace) => &workspace.policy.env,
            Self::Bundle(bundle) => &bundle.suite.env,
            Self::Nowhere => &BTreeMap::new(),
        };
        Host::new(pins.map(|it| (&it.lock, &it.locked)), host::resolve_env(configured, &[]))
    }
}
