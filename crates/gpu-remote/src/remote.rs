//! What `--remote` names.

use std::path::Path;

use anyhow::Result;
use gpu_core::{
    config::{RemoteConfig, RemoteName, RunPodConfig},
    did_you_mean,
};
use gpu_process::Supervisor;

use crate::{
    lookup::ConfiguredRemotes,
    pod::{rental, renter::PodRenter},
    shell::RemoteShell,
};

pub struct Remote {
    pub(crate) name: String,
    pub(crate) access: Access,
}

pub(crate) enum Access {
    Standing(RemoteShell),
    Rented { renter: Box<PodRenter>, config: RunPodConfig },
}

impl Remote {
    /// A key of the project's `hosts`, or else an ssh destination. It connects to nothing, but
    /// fails if this machine could not rent the pod.
    pub fn find(name: &str, manifest_path: Option<&Path>, supervisor: &Supervisor) -> Result<Self> {
        let ssh = |destination: &str, advice: &str| {
            let hint =
                format!("check that `ssh {destination} true` works, and run it again{advice}");
            Access::Standing(RemoteShell::ssh(name, destination, Vec::new(), Path::new("."), hint))
        };
        if RemoteName::try_from(name.to_owned()).is_err() {
            return Ok(Self { name: name.to_owned(), access: ssh(name, "") });
        }
        let ConfiguredRemotes { root, hosts } = ConfiguredRemotes::find(manifest_path)?;
        let access = match hosts.get(name) {
            Some(RemoteConfig::Ssh(destination)) => ssh(destination, ""),
            Some(RemoteConfig::Command(words)) => {
                Access::Standing(RemoteShell::command(name, words, &root))
            }
            Some(RemoteConfig::RunPod(config)) => {
                let renter = Box::new(PodRenter::new(&root, supervisor)?);
                rental::check_machine()?;
                Access::Rented { renter, config: config.clone() }
            }
            None if hosts.is_empty() => ssh(name, ""),
            None => {
                let nearest = did_you_mean(name, hosts.keys().map(RemoteName::as_str));
                ssh(name, &format!("; for a name from `hosts`, {nearest}"))
            }
        };
        Ok(Self { name: name.to_owned(), access })
    }
}
