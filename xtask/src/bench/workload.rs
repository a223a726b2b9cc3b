//! What is built, by which tools, and after which changes.

use std::path::Path;

use Scenario::*;

/// cudaforge always passes the last.
pub(super) const FLAGS: [&str; 4] =
    ["--expt-relaxed-constexpr", "-std=c++17", "-O3", "--default-stream=per-thread"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tool {
    Ours,
    Cudaforge,
    /// With Ninja, and perhaps a launcher.
    Cmake(Option<&'static str>),
}

impl Tool {
    pub(super) fn name(self) -> String {
        match self {
            Self::Ours => "cargo gpu".to_owned(),
            Self::Cudaforge => "cudaforge".to_owned(),
            Self::Cmake(launcher) => {
                format!("CMake{}", launcher.map(|it| format!(" + {it}")).unwrap_or_default())
            }
        }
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
pub(super) enum Product {
    Ptx,
    Fatbin,
    Static,
}

impl Product {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Fatbin => "fatbin",
            Self::Static => "static",
        }
    }

    pub(super) fn ending(self) -> &'static str {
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
    OneArchAdded,
}

pub(super) struct Workload {
    pub(super) product: Product,
    /// In the order that a glob gives. The first gets the kernel that edits change.
    pub(super) files: &'static [&'static str],
    pub(super) archs: &'static [u32],
    pub(super) tools: &'static [Tool],
    pub(super) scenarios: &'static [Scenario],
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
const CMAKE: Tool = Tool::Cmake(None);
const SCCACHE: Tool = Tool::Cmake(Some("sccache"));

/// cudaforge makes no fatbin and takes one arch. ccache caches only objects.
pub(super) const PTX: Workload = Workload {
    product: Product::Ptx,
    files: DEVICE_ONLY,
    archs: &[80],
    tools: &[Tool::Ours, Tool::Cudaforge, CMAKE, SCCACHE],
    scenarios: &[Cold, CommentInHeader],
};
pub(super) const FATBIN: Workload = Workload {
    product: Product::Fatbin,
    tools: &[Tool::Ours, CMAKE, SCCACHE],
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
    Workload { archs: &[80, 90], tools: &[Tool::Ours, CMAKE], scenarios: &[Cold], ..FATBIN };
pub(super) const STATIC: Workload = Workload {
    product: Product::Static,
    files: &["mmq_gguf/mmq_quantize", "moe/moe_align", "moe/moe_gguf", "moe/moe_wmma"],
    tools: &[Tool::Ours, Tool::Cudaforge, CMAKE, SCCACHE, Tool::Cmake(Some("ccache"))],
    scenarios: &[Cold],
    ..PTX
};

impl Scenario {
    /// Where the target is a share of our own cold build, the peers would only add minutes.
    pub(super) fn is_for(self, tool: Tool) -> bool {
        match self {
            Cold | CommentInHeader | EditInHeader => true,
            OneArchAdded => tool == Tool::Ours || tool == CMAKE,
            _ => tool == Tool::Ours,
        }
    }

    pub(super) fn expects_no_compiler(self) -> bool {
        !matches!(self, Cold | EditInHeader | OneArchAdded)
    }
}
