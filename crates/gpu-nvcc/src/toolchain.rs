//! The compilers that a session runs.

use std::path::PathBuf;

use gpu_core::{Error, Result, vars, version::Version};
use gpu_host::{compiler::HostCompiler, env, setup::Setup};

/// The level of NVIDIA's fast compile. The highest gains little more, and inlines nothing.
pub const QUICK_FLAG: &str = "-Ofc=mid";
const QUICK_RELEASE: Version = Version::new(12, 9);

#[derive(Debug, Clone)]
pub struct Toolchain {
    /// The folder that nvcc is started from.
    pub environment: PathBuf,
    pub release: Version,
    pub host_compiler: HostCompiler,
    pub is_quick: bool,
    /// Such as sccache.
    pub compiler_launcher: Option<PathBuf>,
}

impl Toolchain {
    pub fn new(setup: &Setup) -> Self {
        Self {
            environment: setup.environment.root.clone(),
            release: setup.toolkit.release(),
            host_compiler: setup.host_compiler.clone(),
            is_quick: setup.is_quick,
            compiler_launcher: env::path(vars::LAUNCHER),
        }
    }

    /// Fails if `--quick` was asked for, and this build cannot have it.
    pub fn check_quick(&self, is_release: bool) -> Result<()> {
        if self.is_quick && is_release {
            return Err(Error::input(
                "`--quick` makes slower kernels, so a release build cannot use it",
            )
            .hint("leave out `--quick`, or use the dev profile"));
        }
        if self.is_quick && self.release < QUICK_RELEASE {
            return Err(Error::input(format!("`--quick` needs CUDA {QUICK_RELEASE} or newer"))
                .hint("leave it out, or pass `--toolkit` with a newer one"));
        }
        Ok(())
    }
}
