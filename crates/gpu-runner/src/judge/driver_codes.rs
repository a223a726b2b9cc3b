//! What the driver's error codes mean for someone who ships kernels.

use gpu_bundle::TestModule;
use gpu_core::{Error, ErrorKind, machine::Gpu};
use gpu_watch::DriverError;

use crate::fit;

const LOOK_CLOSER: &str = "run `cargo gpu sanitize`, which names the line";

struct KnownCode {
    code: i32,
    kind: ErrorKind,
    meaning: &'static str,
    hint: &'static str,
}

#[rustfmt::skip]
const CODES: &[KnownCode] = &[
    KnownCode { code: 2, kind: ErrorKind::Machine, meaning: "the GPU is out of memory", hint: "stop the other programs that use it" },
    KnownCode { code: 34, kind: ErrorKind::Machine, meaning: "libcuda.so is the toolkit's stub", hint: "take the `stubs` folder off LD_LIBRARY_PATH" },
    KnownCode { code: 46, kind: ErrorKind::Machine, meaning: "the GPU is in use by another process alone", hint: "wait for it, or change the GPU's compute mode" },
    KnownCode { code: 200, kind: ErrorKind::Check, meaning: "the driver cannot read the image", hint: "compare the toolkit with the driver in `cargo gpu detect`" },
    KnownCode { code: 209, kind: ErrorKind::Check, meaning: "no image suits the GPU", hint: "add the GPU's arch to the targets; for another library's code under forced JIT, mark the case `no_forced_jit`" },
    KnownCode { code: 218, kind: ErrorKind::Check, meaning: "the JIT compiler refuses the PTX", hint: "build SASS for this GPU, so that ptxas names the line" },
    KnownCode { code: 221, kind: ErrorKind::Machine, meaning: "the driver's JIT compiler is not installed", hint: "install libnvidia-ptxjitcompiler beside libcuda" },
    KnownCode { code: 222, kind: ErrorKind::Machine, meaning: "the PTX is newer than the driver", hint: "update the driver, lock an older toolkit, or build SASS for this GPU" },
    KnownCode { code: 223, kind: ErrorKind::Check, meaning: "only PTX suits the GPU, and this run allows SASS alone", hint: "if the case uses NVRTC or another library's PTX, mark it `no_forced_jit`" },
    KnownCode { code: 500, kind: ErrorKind::Check, meaning: "the image for this GPU has no kernel of that name", hint: "check `extern \"C\"`, and list the kernel in `require`" },
    KnownCode { code: 700, kind: ErrorKind::Check, meaning: "a kernel used an address outside its memory", hint: LOOK_CLOSER },
    KnownCode { code: 701, kind: ErrorKind::Check, meaning: "a block needs more registers or shared memory than the GPU has", hint: "launch smaller blocks; `cargo gpu build` shows the registers" },
    KnownCode { code: 710, kind: ErrorKind::Check, meaning: "an assert in a kernel failed", hint: LOOK_CLOSER },
    KnownCode { code: 716, kind: ErrorKind::Check, meaning: "a kernel used a misaligned address", hint: LOOK_CLOSER },
    KnownCode { code: 719, kind: ErrorKind::Check, meaning: "a kernel trapped", hint: LOOK_CLOSER },
];

/// The codes that are about images, and not about what a kernel did.
const IMAGE_CODES: std::ops::RangeInclusive<i32> = 200..=500;

/// Adds what the code means, or else the code that `error`'s own text names.
pub(crate) fn explain(
    error: Error,
    code: Option<i32>,
    gpu: &Gpu,
    modules: &[&TestModule],
) -> Error {
    let text = error.to_string();
    let is_named = |name| text.contains(&format!("CUDA_ERROR_{name}"));
    let known = match code {
        Some(code) => CODES.iter().find(|known| known.code == code),
        None => CODES.iter().find(|known| DriverError(known.code).name().is_some_and(is_named)),
    };
    let Some(&KnownCode { code, kind, meaning, hint, .. }) = known else {
        return error.notes(code.map(|code| format!("CUDA error {code}")));
    };
    let mut error =
        Error { kind, ..error }.note(format!("CUDA error {code}: {meaning}")).hint(hint);
    if IMAGE_CODES.contains(&code) {
        let mut kinds: Vec<_> = modules.iter().map(|module| fit::holds(module)).collect();
        kinds.dedup();
        error = error.notes(kinds).note(format!(
            "{gpu} needs SASS of its own major, or PTX that is no newer than itself"
        ));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::gpu;

    #[test]
    fn the_drivers_error_decides_whose_fault_a_failure_is() {
        let kind =
            |message: &str, code| explain(Error::check(message), code, &gpu(0, 86), &[]).kind;
        assert_eq!(kind("wrong", Some(700)), ErrorKind::Check);
        assert_eq!(kind("wrong", Some(2)), ErrorKind::Machine);
        assert_eq!(kind("CUDA_ERROR_OUT_OF_MEMORY", None), ErrorKind::Machine);
        assert_eq!(kind("CUDA_ERROR_OUT_OF_MEMORY", Some(700)), ErrorKind::Check);
    }
}
