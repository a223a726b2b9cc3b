//! What the driver's error codes mean for someone who ships kernels.

use gpu_core::{Error, ErrorKind, machine::Gpu};

use super::fit;
use crate::bundle::Module;

const LOOK_CLOSER: &str = "run `cargo gpu sanitize`, which names the line";

/// Code, the name that bindings print, whose fault it is, its meaning, and what to do.
#[rustfmt::skip]
const CODES: &[(i32, &str, ErrorKind, &str, &str)] = &[
    (2, "OUT_OF_MEMORY", ErrorKind::Machine, "the GPU is out of memory", "stop the other programs that use it"),
    (34, "STUB_LIBRARY", ErrorKind::Machine, "libcuda.so is the toolkit's stub", "take the `stubs` folder off LD_LIBRARY_PATH"),
    (46, "DEVICE_UNAVAILABLE", ErrorKind::Machine, "the GPU is in use by another process alone", "wait for it, or change the GPU's compute mode"),
    (200, "INVALID_IMAGE", ErrorKind::Check, "the driver cannot read the image", "compare the toolkit with the driver in `cargo gpu detect`"),
    (209, "NO_BINARY_FOR_GPU", ErrorKind::Check, "no image suits the GPU", "add the GPU's arch to the targets; for another library's code under forced JIT, mark the case `no_forced_jit`"),
    (218, "INVALID_PTX", ErrorKind::Check, "the JIT compiler refuses the PTX", "build SASS for this GPU, so that ptxas names the line"),
    (221, "JIT_COMPILER_NOT_FOUND", ErrorKind::Machine, "the driver's JIT compiler is not installed", "install libnvidia-ptxjitcompiler beside libcuda"),
    (222, "UNSUPPORTED_PTX_VERSION", ErrorKind::Machine, "the PTX is newer than the driver", "update the driver, lock an older toolkit, or build SASS for this GPU"),
    (223, "JIT_COMPILATION_DISABLED", ErrorKind::Check, "only PTX suits the GPU, and this run allows SASS alone", "if the case uses NVRTC or another library's PTX, mark it `no_forced_jit`"),
    (500, "NOT_FOUND", ErrorKind::Check, "the image for this GPU has no kernel of that name", "check `extern \"C\"`, and list the kernel in `require`"),
    (700, "ILLEGAL_ADDRESS", ErrorKind::Check, "a kernel used an address outside its memory", LOOK_CLOSER),
    (701, "LAUNCH_OUT_OF_RESOURCES", ErrorKind::Check, "a block needs more registers or shared memory than the GPU has", "launch smaller blocks; `cargo gpu build` shows the registers"),
    (710, "ASSERT", ErrorKind::Check, "an assert in a kernel failed", LOOK_CLOSER),
    (716, "MISALIGNED_ADDRESS", ErrorKind::Check, "a kernel used a misaligned address", LOOK_CLOSER),
    (719, "LAUNCH_FAILED", ErrorKind::Check, "a kernel trapped", LOOK_CLOSER),
];

/// The codes that are about images, and not about what a kernel did.
const IMAGE_CODES: std::ops::RangeInclusive<i32> = 200..=500;

/// Adds what the code means, or else the code that `error`'s own text names.
pub(super) fn driver_error(
    error: Error,
    code: Option<i32>,
    gpu: &Gpu,
    modules: &[&Module],
) -> Error {
    let is_named = |name| error.to_string().contains(&format!("CUDA_ERROR_{name}"));
    let row = CODES.iter().find(|row| code.map_or_else(|| is_named(row.1), |code| code == row.0));
    let Some(&(code, _, kind, meaning, hint)) = row else {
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
