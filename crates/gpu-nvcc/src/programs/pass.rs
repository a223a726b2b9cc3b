//! How much of a source one nvcc call compiles.

use gpu_core::arch::Arch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourcePass {
    /// To the call's whole artifact.
    Whole,
    /// To PTX for this arch.
    Device(Arch),
    /// To that PTX, and to an object with the host code.
    DeviceAndHost(Arch),
}

impl SourcePass {
    pub(crate) fn arch(self) -> Option<Arch> {
        match self {
            Self::Whole => None,
            Self::Device(arch) | Self::DeviceAndHost(arch) => Some(arch),
        }
    }
}
