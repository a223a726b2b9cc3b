//! Which of a function's exported forms a caller of `cuGetProcAddress` means.

use std::ffi::c_int;

/// In the flags of a lookup: the caller wants the form with a default stream for each thread.
const PER_THREAD_STREAM: u64 = 2;

/// The CUDA versions from which a wrapped function means its `_v2`, its `_v3` and so on, as
/// cudaTypedefs.h gives them.
fn later_forms(symbol: &str) -> &'static [c_int] {
    match symbol {
        "cuMemAlloc" | "cuMemAllocPitch" | "cuMemcpyDtoH" | "cuMemcpyDtoHAsync" => &[3020],
        "cuArrayCreate" | "cuArray3DCreate" => &[3020],
        "cuCtxCreate" => &[3020, 11_040, 12_050],
        "cuCtxDestroy" => &[4000],
        "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset" | "cuGraphInstantiate" => &[11_000],
        "cuGetProcAddress" | "cuGraphExecUpdate" | "cuGraphAddKernelNode" => &[12_000],
        "cuGraphKernelNodeSetParams" | "cuGraphExecKernelNodeSetParams" => &[12_000],
        "cuGraphAddNode" => &[12_030, 13_040],
        "cuCtxSynchronize" => &[13_000],
        "cuGraphNodeSetParams" => &[13_040],
        _ => &[],
    }
}

/// The names that the function may be exported by, the likeliest first.
pub(crate) fn exported_names(symbol: &str, version: c_int, flags: u64) -> Vec<String> {
    let name = match later_forms(symbol).iter().filter(|since| version >= **since).count() {
        0 => symbol.to_owned(),
        later => format!("{symbol}_v{}", later + 1),
    };
    match flags & PER_THREAD_STREAM {
        0 => vec![name],
        _ => vec![format!("{name}_ptsz"), format!("{name}_ptds"), name],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_and_the_flags_choose_the_form() {
        let created = [2000, 11_030, 11_040, 13_000].map(|it| exported_names("cuCtxCreate", it, 0));
        assert_eq!(
            created.concat(),
            ["cuCtxCreate", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"]
        );
        assert_eq!(
            exported_names("cuMemcpyDtoH", 12_000, PER_THREAD_STREAM),
            ["cuMemcpyDtoH_v2_ptsz", "cuMemcpyDtoH_v2_ptds", "cuMemcpyDtoH_v2"]
        );
    }
}
