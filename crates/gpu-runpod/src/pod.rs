//! A pod, as the API describes it.

use std::time::SystemTime;

use serde::Deserialize;

/// Only what identifies a pod is required, so that an odd one elsewhere in the account does no harm.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub id: String,
    pub name: String,
    pub status: String,
    /// In dollars an hour.
    pub cost: Option<f64>,
    /// The newest CUDA release that the machine's driver supports.
    pub cuda_version: Option<String>,
    created_at: Option<String>,
    gpu: Option<PodGpu>,
    ssh: Option<SshRoutes>,
}

#[derive(Debug, Clone, Deserialize)]
struct PodGpu {
    id: String,
}

/// The other route, `proxy`, carries only an interactive shell.
#[derive(Debug, Clone, Deserialize)]
struct SshRoutes {
    direct: Option<SshAddress>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct SshAddress {
    pub host: String,
    pub port: u16,
    pub username: String,
}

impl Pod {
    pub fn gpu_type(&self) -> Option<&str> {
        Some(&self.gpu.as_ref()?.id)
    }

    pub fn created(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(self.created_at.as_ref()?).ok()
    }

    /// `None` until it runs and has a public port.
    pub fn ssh_address(&self) -> Option<&SshAddress> {
        self.ssh.as_ref()?.direct.as_ref().filter(|_| self.status == "RUNNING")
    }

    /// Whether it will not run again by itself.
    pub fn has_stopped(&self) -> bool {
        ["EXITED", "ERROR", "TERMINATED"].contains(&self.status.as_str())
    }
}
