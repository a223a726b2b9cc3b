//! `cpu`: the jobs that check and build.

use gpu_core::{
    Error, Result,
    config::{List, Script},
};
use serde::{Deserialize, Serialize};

use super::{
    runner::CiRunner,
    values::{CiTimeout, EnvName, EnvTable, TextLine, check_secrets},
};

/// GitHub retires each named version, and the default image makes the version irrelevant.
const DEFAULT_RUNNER: &str = "ubuntu-latest";
/// Ubuntu 22.04 with compilers. A bundle needs a glibc as new as its builder's, and runtime images
/// are often 22.04.
const DEFAULT_IMAGE: &str = "buildpack-deps:jammy";

#[derive(Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
#[serde(expecting = "a table")]
pub(crate) struct CpuConfig {
    #[serde(skip_serializing)]
    runner: Option<CiRunner>,
    #[serde(skip_serializing)]
    container: Option<TextLine>,
    pub env: EnvTable,
    pub secrets: List<EnvName>,
    pub setup: List<Script>,
    pub install: Option<Script>,
    /// `None` stands for cargo's tests, if there is a cargo workspace.
    pub test: Option<Script>,
    pub features: List<TextLine>,
    pub release: bool,
    pub timeout_minutes: CiTimeout,
}

impl Default for CpuConfig {
    fn default() -> Self {
        Self {
            runner: None,
            container: None,
            env: EnvTable::default(),
            secrets: List::default(),
            setup: List::default(),
            install: None,
            test: None,
            features: List::default(),
            release: false,
            timeout_minutes: CiTimeout(60),
        }
    }
}

impl CpuConfig {
    pub(crate) fn runner(&self) -> CiRunner {
        self.runner.clone().unwrap_or_else(|| CiRunner::labelled([TextLine::fixed(DEFAULT_RUNNER)]))
    }

    /// Whether each job gets a new machine of GitHub's, which has nothing of the user's on it.
    pub(crate) fn has_default_runner(&self) -> bool {
        self.runner.is_none()
    }

    /// A runner that the user chose gets no default image, since it may have no Docker.
    pub(crate) fn container(&self) -> Option<TextLine> {
        let default = self.has_default_runner().then(|| TextLine::fixed(DEFAULT_IMAGE));
        self.container.clone().or(default)
    }

    /// The workflow installs Rust in that image, and in no other.
    pub(crate) fn has_default_image(&self) -> bool {
        self.container().as_deref() == Some(DEFAULT_IMAGE)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.runner().is_remote() {
            return Err(Error::input("the CPU jobs cannot run over ssh or on a remote")
                .hint("give `cpu.runner` labels or a group"));
        }
        check_secrets(&self.secrets, &self.env)
    }
}
