//! What one GPU makes of each container of a file. The tables and the exit status both come from it.

use gpu_core::{arch::Sm, version::Version};

use crate::{
    contents::{Container, FileContents, FileFormat, FilePart},
    extra, gpus,
    request::InspectRequest,
    verdict::GpuVerdict,
};

pub(crate) struct JudgedContainer<'a> {
    pub(crate) part: &'a FilePart,
    pub(crate) container: &'a Container,
    pub(crate) verdict: GpuVerdict,
    /// Whether it is left out of the file's verdict, as code for other GPUs.
    pub(crate) is_extra: bool,
    /// Whether `--allow-partial` leaves it out.
    pub(crate) may_be_extra: bool,
}

/// Judges the containers that have kernels, in the file's order.
pub(crate) fn judge<'a>(
    contents: &'a FileContents,
    gpu: Sm,
    request: &InspectRequest,
) -> Vec<JudgedContainer<'a>> {
    let binaries = contents.parts.chunk_by(|part, next| part.binary == next.binary);
    binaries.flat_map(|parts| judge_binary(parts, gpu, request)).collect()
}

fn judge_binary<'a>(
    parts: &'a [FilePart],
    gpu: Sm,
    request: &InspectRequest,
) -> Vec<JudgedContainer<'a>> {
    let containers = || {
        parts.iter().flat_map(|part| part.with_kernels().map(move |container| (part, container)))
    };
    // Code that only needs a newer driver is still code for this GPU.
    let with_any_driver = |part: &FilePart, container: &Container| {
        GpuVerdict::judge(container, part.format, gpu, None)
    };
    let widest_where = |accepts: &dyn Fn(GpuVerdict) -> bool| {
        let accepted =
            containers().filter(|(part, container)| accepts(with_any_driver(part, container)));
        accepted.map(|(_, container)| extra::breadth(container)).max().unwrap_or(0)
    };
    let is_native = |verdict| matches!(verdict, GpuVerdict::Native { .. });
    let widest = widest_where(&|verdict| request.is_met_by(verdict));
    let is_supported = gpus::last_driver_before(gpu, request.driver).is_none();
    let is_built_for_gpu = widest_where(&is_native) == widest;

    let judge = |(part, container): (&'a FilePart, &'a Container)| {
        // In a library of NVIDIA's that has SASS for this GPU, code with only PTX is for another.
        let is_for_gpu = match with_any_driver(part, container) {
            verdict if part.is_nvidia_library && is_built_for_gpu => is_native(verdict),
            verdict => request.is_met_by(verdict),
        };
        let may_be_extra = !is_for_gpu && extra::may_be_extra(container, widest);
        let is_extra =
            may_be_extra && (part.is_nvidia_library || request.allows_partial(&part.binary));
        let is_library = part.format == FileFormat::SharedLibrary;
        let verdict = match GpuVerdict::judge(container, part.format, gpu, request.driver) {
            GpuVerdict::Unknown | GpuVerdict::WillNotRun
                if is_library && may_be_extra && is_supported =>
            {
                GpuVerdict::Partial
            }
            verdict => verdict,
        };
        JudgedContainer { part, container, verdict, is_extra, may_be_extra }
    };
    containers().map(judge).collect()
}

/// The verdict on those that are not extra. `None` if there is none.
pub(crate) fn combined_verdict(judged: &[JudgedContainer<'_>]) -> Option<GpuVerdict> {
    required(judged).map(|judged| judged.verdict).reduce(GpuVerdict::and)
}

/// The driver that would do without zstd, if it is older than the one in the verdict.
pub(crate) fn driver_without_zstd(
    judged: &[JudgedContainer<'_>],
    gpu: Sm,
    driver: Option<Version>,
) -> Option<Version> {
    let as_stored = combined_verdict(judged)?.driver()?;
    let without_zstd = |judged: &JudgedContainer<'_>| {
        GpuVerdict::judge(&judged.container.without_zstd(), judged.part.format, gpu, driver)
            .driver()
    };
    required(judged).filter_map(without_zstd).max().filter(|driver| *driver < as_stored)
}

pub(crate) fn required<'a, 'b>(
    judged: &'b [JudgedContainer<'a>],
) -> impl Iterator<Item = &'b JudgedContainer<'a>> {
    judged.iter().filter(|judged| !judged.is_extra)
}
