//! Says why a file fails the check.

use std::collections::BTreeSet;

use gpu_core::{Error, arch::Sm, image, join, version::Version};

use crate::{Contents, Part, Request, Verdict, gpus};

/// An error for each part and GPU that is not known to run it.
pub(crate) fn failures(contents: &Contents, request: &Request) -> Vec<Error> {
    if contents.containers_with_kernels() == 0 {
        return vec![no_device_code(contents)];
    }
    let on = |&gpu| contents.parts.iter().filter_map(move |it| failure(it, gpu, request.driver));
    request.gpus.iter().flat_map(on).collect()
}

fn no_device_code(contents: &Contents) -> Error {
    let error = Error::check(format!("`{}` has no device code", contents.name));
    if contents.parts.is_empty() {
        error.hint("name the file that has the kernels; a program must keep them in `.nv_fatbin`")
    } else {
        error.note("its images define no kernel").hint("check which sources were compiled")
    }
}

fn failure(part: &Part, gpu: Sm, driver: Option<Version>) -> Option<Error> {
    let (running, lacking): (Vec<_>, Vec<_>) =
        Verdict::each(part, gpu, driver).partition(|(verdict, _)| verdict.runs());
    let &(verdict, worst) = lacking.iter().max_by_key(|(verdict, _)| verdict)?;

    let name = &part.name;
    let card = match gpus::generation_and_cards(gpu) {
        Some((_, cards)) => format!("{gpu} ({cards})"),
        None => gpu.to_string(),
    };
    let error = match verdict {
        Verdict::DriverTooOld { driver } => {
            Error::check(format!("`{name}` needs driver {} on {card}", driver.as_driver()))
                .hint(driver_hint(gpu, driver))
        }
        Verdict::Unknown => Error::check(format!("`{name}` is not known to run on {card}"))
            .note(format!("in doubt: {}", join(worst.doubts(), ", ")))
            .hint(format!("inspect the linked program, or a fatbin with SASS for {gpu}")),
        _ => Error::check(format!("`{name}` lacks code that runs on {card}"))
            .hint(format!("build it for {gpu} too, or take that GPU out of `--for`")),
    };

    let images: BTreeSet<_> = worst.entries.iter().filter_map(|entry| entry.image()).collect();
    let holder = match part.containers.len() {
        1 => "it".to_owned(),
        _ => format!("its container at byte {}", worst.bytes.start),
    };
    let others = (!running.is_empty()).then(|| {
        let all = running.len() + lacking.len();
        format!("that GPU runs {} of its {all} containers", running.len())
    });
    Some(error.note(format!("{holder} holds: {}", image::describe(images))).notes(others))
}

fn driver_hint(gpu: Sm, needed: Version) -> String {
    if gpu.first_release() == Some(needed) {
        format!("no older driver supports {gpu}: raise `--driver`, or take it out of `--for`")
    } else {
        format!("raise `--driver`, or ship SASS for {gpu} from a toolkit of that driver's major")
    }
}
