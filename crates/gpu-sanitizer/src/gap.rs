//! The messages by which the sanitizer says that it is off, or that it checks less than was asked.
//!
//! They are those in the binaries of CUDA 12.4, 12.9 and 13.2. Any other message fails a test too,
//! as an unreadable log.

use gpu_core::Error;
use serde::{Deserialize, Serialize};

use self::CheckGap::*;
use crate::tool::SanitizerTool;

/// Why the sanitizer did not check all of a test. The variants go from the widest gap to the narrowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckGap {
    UnsupportedGpu,
    DebuggingDisabled,
    ConfidentialComputing,
    DriverTooOld,
    CudaInitializedFirst,
    NotAttached,
    UntrackedLaunch,
    DynamicParallelism,
    Optix,
    TooManyBarriers,
    DroppedErrors,
    NoLeakCheck,
    NoStreamOrderCheck,
    InternalError,
}

/// The first that a heading holds applies.
const MESSAGES: [(&str, CheckGap); 24] = [
    ("Device not supported", UnsupportedGpu),
    ("GPU debugging features are disabled", DebuggingDisabled),
    ("Failed to initialize WDDM debugger", DebuggingDisabled),
    ("Failed to initialize mobile debugger", DebuggingDisabled),
    ("Confidential compute mode detected", ConfidentialComputing),
    ("Detected an unsupported driver version", DriverTooOld),
    ("CUDA initialized before the Sanitizer", CudaInitializedFirst),
    ("Sanitizer injection library failed to initialize", NotAttached),
    ("Options not supported by backend", NotAttached),
    ("Some options are not supported by the target", NotAttached),
    ("Could not connect to target", NotAttached),
    ("No attachable process found", NotAttached),
    ("didn't track the launch", UntrackedLaunch),
    ("Detected a failure to track a kernel launch", UntrackedLaunch),
    ("CUDA Dynamic Parallelism is not supported", DynamicParallelism),
    ("Detected an OptiX workload", Optix),
    ("'--check-optix' option is not supported", Optix),
    ("Detected overflow of tracked cuda::barrier", TooManyBarriers),
    ("Error buffer overflow has been detected", DroppedErrors),
    ("Maximum number of hazards reached", DroppedErrors),
    ("Not all records were printed", DroppedErrors),
    ("Confidential compute developer mode detected", NoLeakCheck),
    ("Stream-ordered allocations race detection is not supported", NoStreamOrderCheck),
    ("Internal Sanitizer ", InternalError),
];

impl CheckGap {
    pub(crate) fn from_heading(heading: &str) -> Option<Self> {
        MESSAGES.iter().find(|(message, _)| heading.contains(message)).map(|(_, gap)| *gap)
    }

    /// Whether no test can be checked on this GPU, so that the errors in the log mean nothing.
    pub(crate) fn is_unsupported_device(self) -> bool {
        matches!(self, UnsupportedGpu | DebuggingDisabled | ConfidentialComputing | DriverTooOld)
    }

    pub(crate) fn error(self, tool: SanitizerTool) -> Error {
        let (cause, hint) = match self {
            UnsupportedGpu => (
                "cannot check this GPU, since the sanitizer does not support it",
                "use a toolkit that knows this GPU, on a machine that allows GPU debugging",
            ),
            DebuggingDisabled => (
                "cannot check this GPU, since GPU debugging is off",
                "enable GPU debugging on this machine, or use another with `--remote`",
            ),
            ConfidentialComputing => (
                "cannot check this GPU, since it is in confidential computing mode",
                "turn that mode off, or use another machine with `--remote`",
            ),
            DriverTooOld => (
                "cannot check this GPU, since the driver is too old for the sanitizer",
                "upgrade the driver, or choose an older toolkit with `--toolkit`",
            ),
            CudaInitializedFirst => (
                "was off, since CUDA was initialized before the sanitizer",
                "call CUDA only once `main` has started, and unset LD_PRELOAD and CUDA_INJECTION64_PATH",
            ),
            NotAttached => (
                "was off, since the sanitizer could not attach to the test",
                "check that compute-sanitizer and its libraries come from one whole toolkit",
            ),
            UntrackedLaunch => (
                "did not check one of the test's kernel launches",
                "the sanitizer may lack memory: add `--force-blocking-launches` to `sanitizer-args`",
            ),
            DynamicParallelism => (
                "cannot check a kernel that launches other kernels (dynamic parallelism)",
                "check this test with `--tool memcheck`, and give the other tools `-- --skip NAME`",
            ),
            Optix => (
                "did not check the test's OptiX launches",
                "add `--check-optix` to `sanitizer-args.initcheck`, with no `--initcheck-address-space`",
            ),
            TooManyBarriers => (
                "could not track all of a block's `cuda::barrier`s",
                "add `--num-cuda-barriers` and their number to `sanitizer-args`",
            ),
            DroppedErrors => (
                "left some errors out of its log",
                "fix the errors that are suppressed, or give the test less work",
            ),
            NoLeakCheck => (
                "ran with its leak check off, since the GPU is in confidential computing's developer mode",
                "turn that mode off, or use another machine with `--remote`",
            ),
            NoStreamOrderCheck => (
                "cannot check stream-ordered allocations with this driver",
                "upgrade to driver 535, or add `--track-stream-ordered-races=no` to `sanitizer-args.memcheck`",
            ),
            InternalError => (
                "did not check all of the test, since the sanitizer had an internal error",
                "try the sanitizer of a newer toolkit, with `--toolkit`",
            ),
        };
        Error::machine(format!("{tool} {cause}")).hint(hint)
    }
}
