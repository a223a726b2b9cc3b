//! How the CPU jobs get `cargo gpu`.

use gpu_core::{digest::Digest, join};
use serde::Serialize;

use crate::{config::CpuConfig, shell};

/// Where a runner can get the same tool as the one that writes the workflow.
#[derive(Debug, Clone)]
pub struct ToolSource {
    /// What to put after `cargo install`.
    pub install: Vec<String>,
    /// The address of the folder that has this release's prebuilt programs.
    pub prebuilt: Option<String>,
    /// Whether `install` names a folder or a repository on this machine.
    pub is_local: bool,
}

impl ToolSource {
    /// Where the release workflow of `repository` puts the prebuilt programs of `version`.
    pub fn release_folder(repository: &str, version: &str) -> String {
        format!("{repository}/releases/download/v{version}")
    }
}

/// The step that puts the tool on `PATH`.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum InstallStep {
    /// The workspace's cargo alias runs the tool, so there is no step.
    Alias,
    /// `cpu.install`.
    Script,
    /// The source is on the user's machine, and the runner is GitHub's. The step says so and fails.
    Unreachable,
    /// The source may change under its name, so what it gives is not cached.
    Local { arguments: String },
    /// `id` changes with whatever would give another program. It names the folder and the cache.
    Cached { arguments: String, prebuilt: Option<String>, id: String },
}

impl InstallStep {
    pub(super) fn from_source(source: &ToolSource, cpu: &CpuConfig) -> Self {
        let arguments = join(source.install.iter().map(|word| shell::quote(word)), " ");
        if source.is_local && cpu.has_default_runner() && cpu.has_default_image() {
            return Self::Unreachable;
        }
        if source.is_local {
            return Self::Local { arguments };
        }
        let system = cpu.container().map_or(cpu.runner().to_string(), |image| image.to_string());
        let id = Digest::from_parts([arguments.clone(), system]).short().to_owned();
        Self::Cached { arguments, prebuilt: source.prebuilt.clone(), id }
    }
}
