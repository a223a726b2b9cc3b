//! NVIDIA's libraries by their everyday names: the package of each, and the files that it has.
//!
//! `libraries` also takes any package that is not listed here. The list only gives short names,
//! chooses the headers that every new lock has, and turns a missing file into a hint.

/// How much of a library every new lock has without being asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Included {
    Nothing,
    /// Its headers, and the stub to link against.
    Headers,
    /// All of it, since it is small.
    Whole,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KnownLibrary {
    /// Its key in `libraries`.
    pub name: &'static str,
    /// The conda package that holds its headers and brings the rest along.
    pub package: &'static str,
    pub included: Included,
    /// One of its headers, which shows whether a toolkit has the library.
    pub main_header: &'static str,
    /// What the names of its headers and libraries start with, after any `lib`.
    prefixes: &'static [&'static str],
}

const fn row(
    name: &'static str,
    package: &'static str,
    included: Included,
    main_header: &'static str,
    prefixes: &'static [&'static str],
) -> KnownLibrary {
    KnownLibrary { name, package, included, main_header, prefixes }
}

#[rustfmt::skip]
pub const KNOWN_LIBRARIES: &[KnownLibrary] = {
    use Included::{Headers, Nothing, Whole};
    &[
        row("cublas",      "libcublas-dev",      Headers, "cublas_v2.h",         &["cublas", "nvblas"]),
        row("cublasmp",    "libcublasmp-dev",    Nothing, "cublasmp.h",          &["cublasmp"]),
        row("cudnn",       "cudnn",              Nothing, "cudnn.h",             &["cudnn"]),
        row("cudss",       "libcudss-dev",       Nothing, "cudss.h",             &["cudss"]),
        row("cufft",       "libcufft-dev",       Headers, "cufft.h",             &["cufft", "cudalibxt"]),
        row("cufftmp",     "libcufftmp-dev",     Nothing, "cufftmp",             &["cufftmp"]),
        row("cufile",      "libcufile-dev",      Nothing, "cufile.h",            &["cufile"]),
        row("cuobjclient", "libcuobjclient-dev", Nothing, "cuobjclient.h",       &["cuobj"]),
        row("cupti",       "cuda-cupti-dev",     Nothing, "cupti.h",             &["cupti", "nvperf"]),
        row("curand",      "libcurand-dev",      Headers, "curand_kernel.h",     &["curand"]),
        row("cusolver",    "libcusolver-dev",    Headers, "cusolverDn.h",        &["cusolver"]),
        row("cusolvermp",  "libcusolvermp-dev",  Nothing, "cusolverMp.h",        &["cusolvermp"]),
        row("cusparse",    "libcusparse-dev",    Headers, "cusparse.h",          &["cusparse"]),
        row("cusparselt",  "cusparselt",         Nothing, "cusparseLt.h",        &["cusparselt"]),
        row("custatevec",  "custatevec",         Nothing, "custatevec.h",        &["custatevec"]),
        row("cutensor",    "cutensor",           Nothing, "cutensor.h",          &["cutensor"]),
        row("cutensornet", "cutensornet",        Nothing, "cutensornet.h",       &["cutensornet"]),
        row("cutlass",     "cutlass",            Nothing, "cutlass",             &["cutlass", "cute/"]),
        row("cuxxfilt",    "cuda-cuxxfilt",      Whole,   "nv_decode.h",         &["nv_decode", "cufilt"]),
        row("mathdx",      "libmathdx-dev",      Nothing, "libmathdx.h",         &["mathdx"]),
        row("nccl",        "nccl",               Nothing, "nccl.h",              &["nccl"]),
        row("npp",         "libnpp-dev",         Nothing, "npp.h",               &["npp"]),
        row("nvcomp",      "libnvcomp-dev",      Nothing, "nvcomp.h",            &["nvcomp"]),
        row("nvfatbin",    "libnvfatbin-dev",    Nothing, "nvFatbin.h",          &["nvfatbin"]),
        row("nvjitlink",   "libnvjitlink-dev",   Nothing, "nvJitLink.h",         &["nvjitlink"]),
        row("nvjpeg",      "libnvjpeg-dev",      Nothing, "nvjpeg.h",            &["nvjpeg"]),
        row("nvjpeg2k",    "libnvjpeg2k-dev",    Nothing, "nvjpeg2k.h",          &["nvjpeg2k"]),
        row("nvml",        "cuda-nvml-dev",      Whole,   "nvml.h",              &["nvml", "nvidia-ml"]),
        row("nvrtc",       "cuda-nvrtc-dev",     Headers, "nvrtc.h",             &["nvrtc"]),
        row("nvshmem",     "libnvshmem-dev",     Nothing, "nvshmem.h",           &["nvshmem"]),
        row("nvtiff",      "libnvtiff-dev",      Nothing, "nvtiff.h",            &["nvtiff"]),
        row("nvtx",        "cuda-nvtx-dev",      Whole,   "nvtx3",               &["nvtx3", "nvtoolsext"]),
        row("opencl",      "cuda-opencl-dev",    Nothing, "CL",                  &["cl/", "opencl"]),
        row("profiler",    "cuda-profiler-api",  Whole,   "cuda_profiler_api.h", &["cuda_profiler_api", "cudaprofiler.h"]),
    ]
};

/// The package with the stub of `libcuda.so`, which lets a program link without a driver.
pub const DRIVER_STUB_PACKAGE: &str = "cuda-driver-dev";

impl KnownLibrary {
    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN_LIBRARIES.iter().find(|library| library.name == name)
    }

    /// The library that has a file such as `cute/tensor.hpp` or `libcublasLt.so.12`.
    pub fn from_file(file: &str) -> Option<&'static Self> {
        let file = format!("{}/", file.to_ascii_lowercase());
        let name = file.strip_prefix("lib").unwrap_or(&file);
        let longest_match = |library: &Self| {
            let matching = library.prefixes.iter().filter(|prefix| name.starts_with(**prefix));
            matching.map(|prefix| prefix.len()).max()
        };
        let owners = KNOWN_LIBRARIES.iter().filter(|library| longest_match(library).is_some());
        owners.max_by_key(|library| longest_match(library))
    }

    /// For a header whose name is like this library's: whether it could not be a user's own, as
    /// `cublas_utils.h` could.
    pub(crate) fn surely_has(&self, header: &str) -> bool {
        let start = header.split('/').next().unwrap_or(header);
        let is_folder = |prefix: &&str| prefix.trim_end_matches('/') == start;
        start == self.main_header || self.prefixes.iter().any(is_folder)
    }

    /// The hint for a build or a program that lacks this library.
    pub fn how_to_pin(&self) -> String {
        format!("add `libraries.{} = \"*\"` to [workspace.metadata.gpu]", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(file: &str) -> Option<&str> {
        KnownLibrary::from_file(file).map(|library| library.name)
    }

    #[test]
    fn a_file_belongs_to_the_library_with_the_longest_matching_name() {
        assert_eq!(owner("cusparse.h"), Some("cusparse"));
        assert_eq!(owner("cusparseLt.h"), Some("cusparselt"));
        assert_eq!(owner("libcublasLt.so.12"), Some("cublas"));
        assert_eq!(owner("cute/tensor.hpp"), Some("cutlass"));
        assert_eq!(owner("cute"), Some("cutlass"));
        assert_eq!(owner("cutensor.h"), Some("cutensor"));
    }

    #[test]
    fn the_compilers_own_files_belong_to_no_library() {
        for file in ["cub", "cuda.h", "cudaProfilerTypedefs.h", "libcudart.so", "libculibos.a"] {
            assert_eq!(owner(file), None, "{file}");
        }
    }

    #[test]
    fn each_library_owns_its_main_header() {
        for library in KNOWN_LIBRARIES {
            assert_eq!(owner(library.main_header), Some(library.name));
        }
    }
}
