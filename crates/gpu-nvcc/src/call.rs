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
    pub language: Language,
    /// One `-gencode` each, in the order that the output has them. Host code has none.
    pub images: Vec<Image>,
    pub flags: Flags,
    pub output: Output,
    /// Whether the caller wants [declarations](crate::declarations) too: those of an object's
    /// functions, or else those of the kernels.
    pub keeps_declarations: bool,
    pub bare_ptx: BarePtx,
    pub origin: CallOrigin,
    /// With `-rdc`, a call for each source. This one then links their device code.
    pub parts: Vec<NvccCall>,
}

/// What a source is compiled as. All but CUDA is host code, which becomes an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Cuda,
    C,
    Cxx,
}

impl Language {
    /// For `-x`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cu",
            Self::C => "c",
            Self::Cxx => "c++",
        }
    }
}

/// What ptxas does with the PTX that has no SASS beside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BarePtx {
    Unchecked,
    /// It looks for errors, without the time that optimising takes.
    Checked,
    /// It makes the SASS that a driver would, and reports its figures.
    Assembled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallOrigin {
    /// A kernel crate's manifest. An object is position-independent, no path reaches nvcc's shell,
    /// and cuobjdump reads the result.
    Manifest,
    /// Another builder's command line. nvcc gets its words as they were written, and the result
    /// and the warnings are those of that line.
    CommandLine,
}

impl NvccCall {
    pub(crate) fn is_from_manifest(&self) -> bool {
        self.origin == CallOrigin::Manifest
    }

    pub fn is_host_code(&self) -> bool {
        self.language != Language::Cuda
    }

    pub(crate) fn keeps_kernel_declarations(&self) -> bool {
        self.keeps_declarations && self.output != Output::Static
    }

    pub(crate) fn keeps_function_declarations(&self) -> bool {
        self.keeps_declarations && self.output == Output::Static
    }

    /// The calls that compile one source each: its parts, or itself if it has none.
    pub fn source_calls(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }
}
