//! Recognises NVIDIA's own shared libraries by their dynamic tables. A file name says nothing.

/// These define a symbol version of their own name, such as `libcublas.so.12`.
#[rustfmt::skip]
const VERSIONED_LIBRARIES: &[&str] = &[
    "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusolverMg", "cusparse", "nvjpeg",
    "cudnn_adv", "cudnn_cnn", "cudnn_graph", "cudnn_heuristic", "cudnn_ops",
    "cudnn_engines_precompiled", "cudnn_engines_runtime_compiled",
    "nppc", "nppial", "nppicc", "nppidei", "nppif", "nppig", "nppim", "nppist", "nppisu", "nppitc",
    "npps", "nvJitLink", "nvrtc", "nvrtc-builtins",
];

/// `read_exports` gives the defined dynamic symbols, which include the names of symbol versions.
///
/// A library that links one of NVIDIA's statically may export its functions, but has a soname and
/// exports of its own.
pub(super) fn is_nvidia_library<'a>(
    soname: &str,
    read_exports: impl FnOnce() -> Option<Vec<&'a str>>,
) -> bool {
    let is_known = |name: &&str| *name == "nccl" || VERSIONED_LIBRARIES.contains(name);
    let Some(name) = library_name(soname).filter(is_known) else { return false };
    let exports = read_exports().unwrap_or_default();
    if name == "nccl" {
        // NCCL has no symbol versions. Linkers add symbols such as `_end`.
        let is_own = |symbol: &&str| {
            symbol.starts_with("nccl")
                || symbol.starts_with("pnccl")
                || ["_init", "_fini", "_end", "_edata", "__bss_start"].contains(symbol)
        };
        return exports.contains(&"ncclGetVersion") && exports.iter().all(is_own);
    }
    let version = format!("lib{name}.so.");
    exports.iter().any(|symbol| symbol.starts_with(&version))
}

/// Whether this is the soname of a library that comes with the driver.
pub(crate) fn is_driver(soname: &str) -> bool {
    matches!(library_name(soname), Some("cuda" | "nvidia-ml"))
}

/// Whether this is the soname of one of NVIDIA's other libraries.
pub(crate) fn is_cuda_library(soname: &str) -> bool {
    let others = ["cudart", "cudnn", "cufftw", "cufile", "cupti", "cusparseLt", "cutensor", "nccl"];
    library_name(soname).is_some_and(|it| VERSIONED_LIBRARIES.contains(&it) || others.contains(&it))
}

/// `cublas`, from `libcublas.so.12` or from auditwheel's `libcublas-1a2b3c4d.so.12`.
fn library_name(soname: &str) -> Option<&str> {
    let (name, _) = soname.strip_prefix("lib")?.split_once(".so.")?;
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some(name.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_needs_both_nvidias_soname_and_nvidias_exports() {
        for (soname, exports, expected) in [
            ("libcublas.so.12", "cublasCreate_v2 libcublas.so.12", true),
            ("libcublasLt-1a2b3c4d.so.13", "cublasLtCreate libcublasLt.so.13", true),
            ("libnccl.so.2", "ncclGetVersion pncclGetVersion _end", true),
            ("libcublas.so.12", "cublasCreate_v2 my_gemm", false),
            ("libcublas_utils.so.1", "libcublas_utils.so.1", false),
            ("libapp.so.1", "cublasCreate_v2 libcublas.so.12", false),
            ("libapp.so.1", "ncclGetVersion", false),
            ("libnccl.so.2", "ncclGetVersion my_reduce", false),
            ("libnccl.so.2", "nccl_helper", false),
        ] {
            let found = is_nvidia_library(soname, || Some(exports.split(' ').collect()));
            assert_eq!(found, expected, "{soname} {exports}");
        }
    }
}
