//! One nvcc call as data: its sources, targets, flags and output.

use gpu_core::{config::Output, image::Image};

use crate::flags::Flags;

/// Everything on the command line that decides what the output holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NvccCall {
    /// What messages call the output.
    pub name: String,
    /// Absolute, or relative to the folder that nvcc runs in. With `parts`, that of the first.
    pub source: String,
    /// One `-gencode` each, in the order that the output has them.
    pub images: Vec<Image>,
    pub flags: Flags,
    pub output: Output,
    /// Whether the caller wants the kernels' [declarations](crate::declarations) too.
    pub keeps_declarations: bool,
    /// With `-rdc`, a call for each source. This one then links their device code.
    pub parts: Vec<NvccCall>,
}

impl NvccCall {
    /// The calls that compile one source each: its parts, or itself if it has none.
    pub fn source_calls(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }
}
