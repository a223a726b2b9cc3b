//! The project's `hosts`, found without cargo, which a machine that only sends a bundle may lack.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::config::{RemoteConfig, RemoteName};
use gpu_host::project::Project;

pub struct ConfiguredRemotes {
    /// The project's root, or the current folder if there is no project.
    pub root: PathBuf,
    pub hosts: BTreeMap<RemoteName, RemoteConfig>,
}

impl ConfiguredRemotes {
    pub fn find(manifest_path: Option<&Path>) -> Result<Self> {
        let Some(project) = Project::discover(manifest_path)? else {
            return Ok(Self { root: std::env::current_dir()?, hosts: BTreeMap::new() });
        };
        Ok(Self {
            hosts: project.read_policy_key("hosts")?.unwrap_or_default(),
            root: project.root,
        })
    }

    pub fn has_rented_remote(&self) -> bool {
        self.hosts.values().any(|host| matches!(host, RemoteConfig::RunPod(_)))
    }
}
