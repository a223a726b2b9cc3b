//! What the driver's error codes mean for someone who ships kernels.

use gpu_core::{Error, ErrorKind, machine::Gpu};

use crate::{fit, test_build::TestModule};

const LOOK_CLOSER: &str = "run `cargo gpu sanitize`, which names the line";

struct KnownCode {
    code: i32,
    /// As bindings print it, after `CUDA_ERROR_`.
    name: &'static str,
    kind: ErrorKind,
    meaning: &'static str,
    hint: &'static str,
}

#[rustfmt::skip]
const CODES: &[KnownCode] = &[
    KnownCode { code: 2, name: "OUT_OF_MEMORY", kind: ErrorKind::Machine, meaning: "the GPU is out of memory", hint: "stop the other programs that use it" },
    KnownCode { code: 34, name: "STUB_LIBRARY", kind: ErrorKind::Machine, meaning: "libcuda.so is the toolkit's stub", hint: "take the `stubs` folder off LD_LIBRARY_PATH" },
    KnownCode { code: 46, name: "DEVICE_UNAVAILABLE", kind: ErrorKind::Machine, meaning: "the GPU is in use by another process alone", hint: "wait for it, or change the GPU's compute mode" },
    KnownCode { code: 200, name: "INVALID_IMAGE", kind: ErrorKind::Check, meaning: "the driver cannot read the image", hint: "compare the toolkit with the driver in `cargo gpu detect`" },
    KnownCode { code: 209, name: "NO_BINARY_FOR_GPU", kind: ErrorKind::Check, meaning: "no image suits the GPU", hint: "add the GPU's arch to the targets; for another library's code under forced JIT, mark the case `no_forced_jit`" },
    KnownCode { code: 218, name: "INVALID_PTX", kind: ErrorKind::Check, meaning: "the JIT compiler refuses the PTX", hint: "build SASS for this GPU, so that ptxas names the line" },
    KnownCode { code: 221, name: "JIT_COMPILER_NOT_FOUND", kind: ErrorKind::Machine, meaning: "the driver's JIT compiler is not installed", hint: "install libnvidia-ptxjitcompiler beside libcuda" },
    KnownCode { code: 222, name: "UNSUPPORTED_PTX_VERSION", kind: ErrorKind::Machine, meaning: "the PTX is newer than the driver", hint: "update the driver, lock an older toolkit, or build SASS for this GPU" },
    KnownCode { code: 223, name: "JIT_COMPILATION_DISABLED", kind: ErrorKind::Check, meaning: "only PTX suits the GPU, and this run allows SASS alone", hint: "if the case uses NVRTC or another library's PTX, mark it `no_forced_jit`" },
    KnownCode { code: 500, name: "NOT_FOUND", kind: ErrorKind::Check, meaning: "the image for this GPU has no kernel of that name", hint: "check `extern \"C\"`, and list the kernel in `require`" },
    KnownCode { code: 700, name: "ILLEGAL_ADDRESS", kind: ErrorKind::Check, meaning: "a kernel used an address outside its memory", hint: LOOK_CLOSER },
    KnownCode { code: 701, name: "LAUNCH_OUT_OF_RESOURCES", kind: ErrorKind::Check, meaning: "a block needs more registers or shared memory than the GPU has", hint: "launch smaller blocks; `cargo gpu build` shows the registers" },
    KnownCode { code: 710, name: "ASSERT", kind: ErrorKind::Check, meaning: "an assert in a kernel failed", hint: LOOK_CLOSER },
    KnownCode { code: 716, name: "MISALIGNED_ADDRESS", kind: ErrorKind::Check, meaning: "a kernel used a misaligned address", hint: LOOK_CLOSER },
    KnownCode { code: 719, name: "LAUNCH_FAILED", kind: ErrorKind::Check, meaning: "a kernel trapped", hint: LOOK_CLOSER },
];

/// The codes that are about images, and not about what a kernel did.
const IMAGE_CODES: std::ops::RangeInclusive<i32> = 200..=500;

/// Adds what the code means, or else the code that `error`'s own text names.
pub(super) fn driver_error(
    error: Error,
    code: Option<i32>,
    gpu: &Gpu,
    modules: &[&TestModule],
) -> Error {
    let is_named = |name| error.to_string().contains(&format!("CUDA_ERROR_{name}"));
    let known = match code {
        Some(code) => CODES.iter().find(|known| known.code == code),
        None => CODES.iter().find(|known| is_named(known.name)),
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
