//! Says why a file fails the check.

use std::collections::BTreeSet;

use gpu_core::{Error, arch::Sm, image, join, version::Version};

use crate::{
    contents::{Container, FileContents, FilePart},
    gpus,
    request::InspectRequest,
    verdict::GpuVerdict,
};

/// An error for each part and GPU that is not known to run it.
pub(crate) fn failures(contents: &FileContents, request: &InspectRequest) -> Vec<Error> {
    if contents.containers_with_kernels() == 0 {
        return vec![no_device_code(contents)];
    }
    let mut errors = Vec::new();
    for &gpu in &request.gpus {
        errors.extend(contents.parts.iter().filter_map(|part| failure(part, gpu, request.driver)));
    }
    errors
}

fn no_device_code(contents: &FileContents) -> Error {
    let error = Error::check(format!("`{}` has no device code", contents.name));
    if contents.parts.is_empty() {
        error.hint("name the file that has the kernels; a program must keep them in `.nv_fatbin`")
    } else {
        error.note("its images define no kernel").hint("check which sources were compiled")
    }
}

fn failure(part: &FilePart, gpu: Sm, driver: Option<Version>) -> Option<Error> {
    let judge = |container: &Container| GpuVerdict::of(container, part.format, gpu, driver);
    let worst = part.with_kernels().max_by_key(|container| judge(container))?;

    let name = &part.name;
    let card = match gpus::find(gpu) {
        Some(known) => format!("{gpu} ({})", known.cards),
        None => gpu.to_string(),
    };
    let error = match judge(worst) {
        GpuVerdict::Native { .. } | GpuVerdict::Jit { .. } => return None,
        GpuVerdict::DriverTooOld { driver } => {
            Error::check(format!("`{name}` needs driver {} on {card}", driver.as_driver()))
                .hint(driver_hint(gpu, driver))
        }
        GpuVerdict::Unknown => Error::check(format!("`{name}` is not known to run on {card}"))
            .note(format!("in doubt: {}", join(worst.doubts(), ", ")))
            .hint(format!("inspect the linked program, or a fatbin with SASS for {gpu}")),
        GpuVerdict::WillNotRun => Error::check(format!("`{name}` lacks code that runs on {card}"))
            .hint(format!("build it for {gpu} too, or take that GPU out of `--for`")),
    };

    let images: BTreeSet<_> = worst.entries.iter().filter_map(|entry| entry.image()).collect();
    let holder = match part.containers.len() {
        1 => "it".to_owned(),
        _ => format!("its container at byte {}", worst.bytes.start),
    };
    let all = part.with_kernels().count();
    let running = part.with_kernels().filter(|container| judge(container).runs()).count();
    let others = (running > 0).then(|| format!("that GPU runs {running} of its {all} containers"));
    Some(error.note(format!("{holder} holds: {}", image::describe(images))).notes(others))
}

fn driver_hint(gpu: Sm, needed: Version) -> String {
    if gpu.first_release() == Some(needed) {
        format!("no older driver supports {gpu}: raise `--driver`, or take it out of `--for`")
    } else {
        format!("raise `--driver`, or ship SASS for {gpu} from a toolkit of that driver's major")
    }
}
