//! Logs in which the sanitizer says that it is off or checks less. The messages are from its binaries.

use gpu_core::ending::Ending;
use gpu_sanitizer::SanitizerVerdict::*;

use crate::{RUN, bad_write, ended, judge_run, passed, prefixed, summary, suppress};

const DYNAMIC_PARALLELISM: &str = "CUDA Dynamic Parallelism is not supported by the selected tool";

/// Each message, with words of the cause that is given for it.
#[rustfmt::skip]
const MESSAGES: [(&str, &str); 20] = [
    ("CUDA initialized before the Sanitizer. The Sanitizer will be disabled", "initialized before"),
    ("Confidential compute mode detected. compute-sanitizer will be disabled.", "confidential computing mode"),
    ("Confidential compute developer mode detected. Leakcheck will be disabled.", "leak check off"),
    (DYNAMIC_PARALLELISM, "launches other kernels"),
    ("Device not supported. Please refer to the \"Supported Devices\" section", "does not support it"),
    ("GPU debugging features are disabled for device 0", "debugging is off"),
    ("Failed to initialize WDDM debugger interface.", "debugging is off"),
    ("Failed to initialize mobile debugger interface.", "debugging is off"),
    ("Detected an unsupported driver version. Please update your CUDA installation", "driver is too old"),
    ("Sanitizer injection library failed to initialize.", "could not attach"),
    ("Some options are not supported by the target", "could not attach"),
    ("Detected a failure to track a kernel launch. Future records might be incomplete", "kernel launches"),
    ("The Sanitizer encountered an error while launching k and didn't track the launch.", "kernel launches"),
    ("Detected an OptiX workload. Initcheck checking of OptiX workloads requires", "OptiX"),
    ("Detected overflow of tracked cuda::barrier structures. Results might be incorrect.", "cuda::barrier"),
    ("Error buffer overflow has been detected. Some records have been dropped", "left some errors out"),
    ("Maximum number of hazards reached.", "left some errors out"),
    ("Not all records were printed (see Racecheck Severity Level section", "left some errors out"),
    ("Stream-ordered allocations race detection is not supported with this NVIDIA driver", "stream-ordered"),
    ("Internal Sanitizer Error: The Sanitizer failed to handle a hardware exception.", "internal error"),
];

#[test]
fn each_message_is_exit_3_with_its_cause_and_a_hint() {
    for (message, cause) in MESSAGES {
        for (severity, errors) in
            [("", 0), ("Warning: ", 0), ("Error: ", 1), ("Internal Sanitizer Error: ", 1)]
        {
            let log = prefixed(&format!("{severity}{message}")) + &summary(errors);
            let outcome = passed(&log);
            let error = outcome.error().unwrap_or_else(|| panic!("this passed: {log}"));
            assert!(error.message.contains(cause) && error.hint.is_some(), "{log}{error}");
            assert_eq!(error.notes, [log.lines().next().unwrap()]);
            assert_eq!(outcome.error().unwrap().kind.exit_code(), 3, "{log}");
        }
    }
}

#[test]
fn a_gap_explains_a_failed_test_and_cannot_be_suppressed() {
    let log = prefixed(&format!("{DYNAMIC_PARALLELISM}\n    at fill()+0x10")) + &summary(1);
    assert_eq!(ended(Ending::Exited(101), &log).verdict, NotChecked);
    assert_eq!(judge_run(RUN, &log, &suppress("kernel = '*'")).verdict, NotChecked);
}

#[test]
fn a_finding_comes_before_a_gap_which_is_still_shown() {
    let log = prefixed(DYNAMIC_PARALLELISM) + &bad_write(7, 0) + &summary(1);
    let outcome = passed(&log);
    assert_eq!(outcome.verdict, Findings);
    assert!(outcome.error().unwrap().to_string().contains(DYNAMIC_PARALLELISM));
    assert_eq!(judge_run(RUN, &log, &suppress("kernel = 'fill'")).verdict, NotChecked);
}
