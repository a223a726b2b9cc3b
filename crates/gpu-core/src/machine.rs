//! The driver and GPUs of a machine, as they were found.

use std::path::PathBuf;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Error, arch::Sm, version::Version};

/// A GPU that CUDA can see.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("GPU {index} ({name}, {arch})")]
pub struct Gpu {
    /// Its place in CUDA's order.
    pub index: usize,
    pub name: String,
    /// In NVIDIA's form, without the `GPU-` or `MIG-` in front.
    pub uuid: String,
    pub arch: Sm,
    pub memory: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "state", content = "detail")]
pub enum DriverState {
    Ready,
    /// The loader's own words.
    Missing(String),
    Stub,
    NoDevice,
    /// The library is not of the kernel module's version.
    Mismatch,
    /// A forward-compatibility library, on a GPU that does not support one.
    CompatUnsupported,
    Failed(String),
}

impl DriverState {
    /// From what `cuInit` or a later call returned.
    pub fn from_code(code: i32) -> Self {
        match code {
            0 => Self::Ready,
            34 => Self::Stub,
            100 => Self::NoDevice,
            803 => Self::Mismatch,
            804 => Self::CompatUnsupported,
            _ => Self::Failed(format!("returned error {code}")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Driver {
    #[serde(flatten)]
    pub state: DriverState,
    /// The file that `libcuda.so.1` led to.
    pub library: Option<PathBuf>,
    /// The newest CUDA release that it supports.
    pub cuda: Option<Version>,
    /// Empty unless it is ready.
    pub gpus: Vec<Gpu>,
}

impl Driver {
    pub fn unusable(state: DriverState) -> Self {
        Self { state, library: None, cuda: None, gpus: Vec::new() }
    }

    /// Why there is no GPU to use, with the fix. `None` if there is one.
    pub fn problem(&self) -> Option<Error> {
        let (message, hint) = match &self.state {
            DriverState::Ready => return None,
            DriverState::Missing(_) => (
                "no NVIDIA driver is installed".to_owned(),
                "install one; in a container, start it with `--gpus all`",
            ),
            DriverState::Stub => (
                "libcuda is the toolkit's stub, which is only for linking".to_owned(),
                "take the `stubs` folder off LD_LIBRARY_PATH, and remove links to it",
            ),
            DriverState::NoDevice => (
                "the driver sees no GPU".to_owned(),
                "check CUDA_VISIBLE_DEVICES, and that /dev/nvidia0 exists and may be opened",
            ),
            DriverState::Mismatch => (
                "libcuda does not match the loaded kernel driver (error 803)".to_owned(),
                "reboot after a driver update; in a container, remove a `compat` library that is older",
            ),
            DriverState::CompatUnsupported => (
                "libcuda is a compat library, which this GPU does not support (error 804)"
                    .to_owned(),
                "take the `compat` folder off the loader's path, or update the driver",
            ),
            DriverState::Failed(how) => {
                (format!("the driver {how}"), "run `nvidia-smi`, and read the kernel's log")
            }
        };
        let library = self.library.iter().map(|path| format!("loaded: {}", path.display()));
        Some(Error::machine(message).notes(library).hint(hint))
    }
}
