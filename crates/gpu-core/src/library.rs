//! The CUDA libraries that are watched: asked for their version, and guarded against drift.

use std::str::FromStr;

use derive_more::Display;

use crate::{Error, Result, did_you_mean};

/// How to ask a loaded library for its version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum VersionCall {
    /// `size_t f(void)`, which returns a code.
    Returns(&'static str),
    /// `int f(int *code)`.
    WritesCode(&'static str),
    /// `int f(int *major, int *minor)`.
    WritesPair(&'static str),
    /// `int f(int part, int *value)`, for the parts 0, 1 and 2.
    WritesParts(&'static str),
}

impl VersionCall {
    pub fn symbol(self) -> &'static str {
        let (Self::Returns(name)
        | Self::WritesCode(name)
        | Self::WritesPair(name)
        | Self::WritesParts(name)) = self;
        name
    }
}

/// How to learn which CUDA release a library was built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CudaReleaseSource {
    /// `size_t f(void)`, which returns a code such as 12090.
    Returns(&'static str),
    /// Its read-only data has the release after this text.
    TextAfter(&'static str),
    /// It is numbered as the toolkit is.
    OwnVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{key}")]
pub struct Library {
    /// Its key in `libraries`.
    pub key: &'static str,
    pub title: &'static str,
    /// Its file is `lib{stem}.so.{major}`.
    pub stem: &'static str,
    /// Files `lib{stem}{part}.so.{major}` that it loads, and that must be of its own version.
    pub parts: &'static [&'static str],
    pub call: VersionCall,
    pub flavour: CudaReleaseSource,
}

pub const LIBRARIES: &[Library] = &[
    Library {
        key: "cublas",
        title: "cuBLAS",
        stem: "cublas",
        parts: &["Lt"],
        call: VersionCall::WritesParts("cublasGetProperty"),
        flavour: CudaReleaseSource::Returns("cublasGetCudartVersion"),
    },
    Library {
        key: "cudnn",
        title: "cuDNN",
        stem: "cudnn",
        parts: &[
            "_graph",
            "_ops",
            "_cnn",
            "_adv",
            "_heuristic",
            "_engines_precompiled",
            "_engines_runtime_compiled",
            "_engines_tensor_ir",
            "_ext",
        ],
        call: VersionCall::Returns("cudnnGetVersion"),
        flavour: CudaReleaseSource::Returns("cudnnGetCudartVersion"),
    },
    Library {
        key: "nccl",
        title: "NCCL",
        stem: "nccl",
        parts: &[],
        call: VersionCall::WritesCode("ncclGetVersion"),
        flavour: CudaReleaseSource::TextAfter("+cuda"),
    },
    Library {
        key: "nvrtc",
        title: "NVRTC",
        stem: "nvrtc",
        parts: &[],
        call: VersionCall::WritesPair("nvrtcVersion"),
        flavour: CudaReleaseSource::OwnVersion,
    },
];

impl FromStr for Library {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = LIBRARIES.iter().find(|library| library.key.eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            Error::input(format!("`{text}` is not a library whose version can be checked"))
                .hint(did_you_mean(text, LIBRARIES.iter().map(|library| library.key)))
        })
    }
}

serde_as_text!(Library);
