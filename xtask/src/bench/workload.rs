//! What is built, by which tools, and after which changes.

use std::path::Path;

use Scenario::*;

/// Every tool gets these. cudaforge adds the last one by itself.
pub(super) const FLAGS: [&str; 4] =
    ["--expt-relaxed-constexpr", "-std=c++17", "-O3", "--default-stream=per-thread"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BuildTool {
    Ours,
    Cudaforge,
    /// With Ninja, and with this compiler launcher if there is one.
    Cmake(Option<&'static str>),
    /// The same CMake project, as the command of `[build]`.
    Wrapped,
}

impl BuildTool {
    pub(super) fn name(self) -> String {
        match self {
            Self::Ours => "cargo gpu".to_owned(),
            Self::Cudaforge => "cudaforge".to_owned(),
            Self::Wrapped => "CMake + cargo gpu".to_owned(),
            Self::Cmake(None) => "CMake".to_owned(),
            Self::Cmake(Some(launcher)) => format!("CMake + {launcher}"),
        }
    }

    pub(super) fn uses_cmake(self) -> bool {
        matches!(self, Self::Cmake(_) | Self::Wrapped)
    }

    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Ours | Self::Wrapped)
    }

    /// The manifest of a crate that builds with it.
    pub(super) fn manifest(self, repository: &Path, config: &str) -> String {
        let dependency = match self {
            Self::Ours => format!("gpu-build.path = {:?}", repository.join("crates/gpu-build")),
            _ => "cudaforge = '=0.1.6'".to_owned(),
        };
        format!(
            "[package]\nname = 'kernels'\nedition = '2024'\n[build-dependencies]\n{dependency}\n\
             [package.metadata.gpu]\n{config}\n[workspace.metadata.gpu]\ntoolkit = [12.9, 13.1]\narchs = [80, 90]\n"
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputKind {
    Ptx,
    Fatbin,
    Static,
}

impl OutputKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Fatbin => "fatbin",
            Self::Static => "static",
        }
    }

    pub(super) fn extension(self) -> &'static str {
        if self == Self::Static { "o" } else { self.name() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scenario {
    Cold,
    NothingChanged,
    Touch,
    CommentInHeader,
    EditInHeader,
    EarlierBranch,
    Clean,
    SecondCheckout,
    DebugToRelease,
    /// In every source.
    EditInHostCode,
    OneArchAdded,
    /// With nothing in the cache, to compare the last one with.
    ColdForBothArchs,
    EditInSource,
    QuickEditInSource,
}

pub(super) struct Workload {
    pub(super) product: OutputKind,
    /// In the order that a glob gives. The first gets the kernel that edits change.
    pub(super) files: &'static [&'static str],
    /// Several of the files include it.
    pub(super) header: &'static str,
    pub(super) archs: &'static [u32],
    pub(super) tools: &'static [BuildTool],
    pub(super) scenarios: &'static [Scenario],
}

impl Workload {
    pub(super) fn sources(&self) -> impl Iterator<Item = String> {
        self.files.iter().map(|name| format!("src/{name}.cu"))
    }
}

const DEVICE_ONLY: &[&str] = &[
    "affine",
    "binary",
    "cast",
    "conv",
    "fill",
    "indexing",
    "quantized",
    "reduce",
    "sort",
    "ternary",
    "unary",
];
const CMAKE: BuildTool = BuildTool::Cmake(None);
const CCACHE: BuildTool = BuildTool::Cmake(Some("ccache"));
pub(super) const SCCACHE: BuildTool = BuildTool::Cmake(Some("sccache"));

/// cudaforge makes no fatbin and takes one arch. ccache caches only objects.
pub(super) const PTX: Workload = Workload {
    product: OutputKind::Ptx,
    files: DEVICE_ONLY,
    header: "src/cuda_utils.cuh",
    archs: &[80],
    tools: &[BuildTool::Ours, BuildTool::Cudaforge, CMAKE, SCCACHE],
    scenarios: &[Cold, CommentInHeader],
};
pub(super) const FATBIN: Workload = Workload {
    product: OutputKind::Fatbin,
    tools: &[BuildTool::Ours, CMAKE, SCCACHE],
    scenarios: &[
        Cold,
        NothingChanged,
        Touch,
        CommentInHeader,
        EditInHeader,
        EarlierBranch,
        Clean,
        SecondCheckout,
        DebugToRelease,
        OneArchAdded,
    ],
    ..PTX
};
/// sccache 0.11 fails on a fatbin for several archs.
pub(super) const TWO_ARCHS: Workload =
    Workload { archs: &[80, 90], tools: &[BuildTool::Ours, CMAKE], scenarios: &[Cold], ..FATBIN };
pub(super) const STATIC: Workload = Workload {
    product: OutputKind::Static,
    files: &["mmq_gguf/mmq_quantize", "moe/moe_align", "moe/moe_gguf", "moe/moe_wmma"],
    tools: &[BuildTool::Ours, BuildTool::Cudaforge, CMAKE, SCCACHE, CCACHE],
    scenarios: &[Cold, EditInHostCode, OneArchAdded, ColdForBothArchs],
    ..PTX
};
/// Unlike most of candle's static library, these do not read `__CUDA_ARCH_LIST__`.
pub(super) const STATIC_PER_ARCH: Workload =
    Workload { files: &["mmvq_gguf", "moe/moe_gguf"], tools: &[BuildTool::Ours, CMAKE], ..STATIC };
pub(super) const UNPORTED: Workload = Workload {
    product: OutputKind::Static,
    files: &["moe/moe_gguf", "mmq_gguf/mmq_quantize", "moe/moe_align", "moe/moe_wmma_gguf"],
    header: "src/moe/gguf.cuh",
    tools: &[BuildTool::Wrapped, CMAKE, SCCACHE, CCACHE],
    scenarios: &[Cold, CommentInHeader, SecondCheckout, OneArchAdded, ColdForBothArchs],
    ..PTX
};
pub(super) const UNPORTED_PER_ARCH: Workload =
    Workload { files: STATIC_PER_ARCH.files, scenarios: &[Cold, OneArchAdded], ..UNPORTED };
pub(super) const QUICK: Workload = Workload {
    files: &["quantized"],
    tools: &[BuildTool::Ours],
    scenarios: &[EditInSource, QuickEditInSource],
    ..FATBIN
};

impl Scenario {
    /// Most scenarios are compared with our own cold build, so the peers would only add minutes.
    pub(super) fn is_for(self, tool: BuildTool, workload: &Workload) -> bool {
        match self {
            _ if tool.is_ours() => true,
            Cold | CommentInHeader | EditInHeader => true,
            OneArchAdded => tool == CMAKE || workload.files == STATIC_PER_ARCH.files,
            _ => false,
        }
    }

    pub(super) fn expects_no_compiler(self) -> bool {
        matches!(
            self,
            NothingChanged
                | Touch
                | CommentInHeader
                | EarlierBranch
                | Clean
                | SecondCheckout
                | DebugToRelease
        )
    }
}
