//! Says why a file fails the check.

use gpu_core::{Error, arch::Sm, image, join, version::Version};

use crate::{
    contents::FileContents,
    gpus,
    judgement::{self, JudgedContainer},
    request::InspectRequest,
    verdict::GpuVerdict,
};

/// An error for each part and GPU that is not known to run it.
pub(crate) fn failures(contents: &FileContents, request: &InspectRequest) -> Vec<Error> {
    if contents.containers_with_kernels() == 0 {
        return vec![no_device_code(contents)];
    }
    let mut errors = request.glibc.map_or(Vec::new(), |it| contents.glibc_errors(it, "`--glibc`"));
    for &gpu in &request.gpus {
        if let Some(last) = gpus::last_driver_before(gpu, request.driver) {
            let message = format!("no driver after {} supports {gpu}", last.as_driver());
            errors.push(
                Error::check(message).hint("lower `--driver`, or take that GPU out of `--for`"),
            );
            continue;
        }
        let judged = judgement::judge(contents, gpu, request);
        let parts = judged.chunk_by(|one, next| std::ptr::eq(one.part, next.part));
        errors.extend(parts.filter_map(|part| failure(part, gpu, request)));
    }
    errors
}

fn no_device_code(contents: &FileContents) -> Error {
    let error = Error::check(format!("`{}` has no device code", contents.name));
    if contents.parts.is_empty() {
        error.hint("name the file that has the kernels, such as a library that this one loads")
    } else {
        error
            .note("it holds CUDA images, but none of them defines a kernel")
            .hint("check which sources were compiled")
    }
}

/// `judged` are the containers of one part.
fn failure(judged: &[JudgedContainer<'_>], gpu: Sm, request: &InspectRequest) -> Option<Error> {
    let worst = judgement::required(judged).max_by_key(|judged| judged.verdict)?;
    let JudgedContainer { part, container, verdict, may_be_extra, .. } = *worst;

    let name = &part.name;
    let card = match gpus::find(gpu) {
        Some(known) => format!("{gpu} ({})", known.cards),
        None => gpu.to_string(),
    };
    let build_hint = format!("build it for {gpu} too, or take that GPU out of `--for`");
    let error = match verdict {
        GpuVerdict::Jit { .. } if request.native => {
            Error::check(format!("`{name}` needs JIT on {card}"))
                .hint(format!("build SASS for {gpu}, or leave out `--native`"))
        }
        GpuVerdict::Native { .. } | GpuVerdict::Jit { .. } => return None,
        GpuVerdict::DriverTooOld { driver } => {
            let error =
                Error::check(format!("`{name}` needs driver {} on {card}", driver.as_driver()));
            match judgement::driver_without_zstd(judged, gpu, request.driver) {
                Some(older) => error
                    .note(format!(
                        "it is compressed with zstd; without that, driver {} would do",
                        older.as_driver()
                    ))
                    .hint("raise `--driver`, or build it without nvcc's `--compress-mode`"),
                None => error.hint(driver_hint(gpu, driver)),
            }
        }
        GpuVerdict::Partial => Error::check(format!(
            "some of the kernels in `{name}` have no code that runs on {card}"
        ))
        .hint(build_hint),
        GpuVerdict::Unknown => Error::check(format!("`{name}` is not known to run on {card}"))
            .note(format!(
                "code that cannot be judged: {}",
                join(container.unknown_reasons(), ", ")
            ))
            .hint(format!("inspect the linked program, or a fatbin with SASS for {gpu}")),
        GpuVerdict::WillNotRun => {
            Error::check(format!("`{name}` lacks code that runs on {card}")).hint(build_hint)
        }
    };

    let holder = match part.containers.len() {
        1 => "it".to_owned(),
        _ => format!("its container at byte {}", container.bytes.start),
    };
    let running = judged.iter().filter(|judged| request.is_met_by(judged.verdict)).count();
    let how = if request.native { " natively" } else { "" };
    let others = (running > 0)
        .then(|| format!("that GPU runs {running} of its {} containers{how}", judged.len()));
    let allow_partial_hint = may_be_extra.then(|| {
        let glob = glob::Pattern::escape(&part.binary.file_name).replace('\'', "?");
        format!("if it uses that code only on other GPUs, pass `--allow-partial '{glob}'`")
    });
    let holds = format!("{holder} holds: {}", image::describe(container.images()));
    Some(error.note(holds).notes(others).notes(allow_partial_hint))
}

fn driver_hint(gpu: Sm, needed: Version) -> String {
    if gpu.first_release() == Some(needed) {
        format!("no older driver supports {gpu}: raise `--driver`, or take it out of `--for`")
    } else {
        format!("raise `--driver`, or ship SASS for {gpu} from a toolkit of that driver's major")
    }
}
