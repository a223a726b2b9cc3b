//! The verdict that each kind of log gives a test, and how it is explained.

use gpu_core::ending::Ending::{self, Exited, NeverStarted, Signaled};
use gpu_sanitizer::SanitizerVerdict::*;
use insta::assert_snapshot;

use crate::{ended, fixture, passed};

#[test]
fn each_kind_of_log_gives_a_test_that_passed_its_verdict() {
    for (log, expected) in [
        (fixture!("clean"), Clean),
        (fixture!("clean-racecheck"), Clean),
        (fixture!("no-cuda"), NoCuda),
        (fixture!("no-driver"), UnreadableLog),
        (fixture!("unknown-layout"), UnreadableLog),
        (fixture!("cut"), UnreadableLog),
        ("", UnreadableLog),
        (fixture!("out-of-bounds"), Findings),
        (fixture!("race-warning"), Findings),
        (fixture!("unsupported-device"), UnsupportedDevice),
    ] {
        assert_eq!(passed(log).verdict, expected, "{log}");
    }
}

#[test]
fn each_bad_verdict_explains_itself() {
    let outcomes = [
        ended(Exited(101), fixture!("over-print-limit")),
        ended(Exited(101), fixture!("clean")),
        ended(Signaled(6), fixture!("clean")),
        ended(Ending::TimedOut, ""),
        passed(fixture!("unknown-layout")),
        passed(fixture!("cut")),
        passed(fixture!("unsupported-device")),
        ended(NeverStarted, fixture!("no-driver")),
    ];
    let errors =
        outcomes.map(|outcome| format!("{}: {}", outcome.verdict, outcome.error().unwrap()));
    assert_snapshot!(errors.join("\n\n"), @r#"
    findings: memcheck found 2048 errors
      2047 errors went unlisted because there were too many, and cannot be suppressed
      the test exited with status 101
      hint: fix each finding, or accept it in `suppressions`, under `workspace.metadata.gpu` or in gpu.toml

    failed: the test exited with status 101
      hint: read the test's output, and see if it passes under `cargo test`

    crashed: the test was killed by signal 6
      hint: read the test's output, and see if it passes under `cargo test`

    timed out: the test did not finish in time
      the sanitizer's log does not end in a summary
      hint: raise `--timeout`, since memcheck slows kernels down

    unreadable log: cannot tell from its log whether memcheck passed the test
      the sanitizer's log holds a message that `cargo gpu` does not know
      ========= Texture unit 3 sampled a retired surface
      =========     surface 0x51
      hint: read the whole log; if it is cut off, check that the disk is not full

    unreadable log: cannot tell from its log whether memcheck passed the test
      the sanitizer's log is cut off
      ========= COMPUTE-SANITIZER
      ========= ERROR SUMM
      hint: read the whole log; if it is cut off, check that the disk is not full

    unsupported device: memcheck cannot check this GPU, since the sanitizer does not support it
      ========= Error: Device not supported. Please refer to the "Supported Devices" section of the sanitizer documentation
      hint: use a toolkit that knows this GPU, on a machine that allows GPU debugging

    not started: the sanitizer did not start the test
      the sanitizer's log holds a message that `cargo gpu` does not know
      ========= Error: process didn't terminate successfully
      hint: check the driver and the GPU with `cargo gpu detect`
    "#);
}
