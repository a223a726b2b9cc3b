//! The verdict of a test, and of a run.

use gpu_core::ending::Ending::{self, Exited, NeverStarted, Signaled};
use gpu_sanitizer::{Flaw, Outcome, Suppressions, Tool, Verdict::*, conclude};
use insta::assert_snapshot;

use crate::{PASSED, bad_write, ended, fixture, judge, passed, prefixed, summary};

#[test]
fn a_verdict_takes_both_the_ending_and_the_log() {
    let endings = [PASSED, Exited(101), Signaled(11), Ending::TimedOut, NeverStarted];
    let unless_passed = |verdict| [verdict, Failed, Crashed, TimedOut, NotStarted];
    for (log, expected) in [
        (fixture!("clean"), unless_passed(Clean)),
        (fixture!("clean-racecheck"), unless_passed(Clean)),
        (fixture!("no-cuda"), unless_passed(NoCuda)),
        (fixture!("no-driver"), unless_passed(UnreadableLog)),
        (fixture!("unknown-layout"), unless_passed(UnreadableLog)),
        (fixture!("cut"), unless_passed(UnreadableLog)),
        ("", unless_passed(UnreadableLog)),
        (fixture!("out-of-bounds"), [Findings; 5]),
        (fixture!("race-warning"), [Findings; 5]),
        (fixture!("unsupported-device"), [UnsupportedDevice; 5]),
    ] {
        assert_eq!(endings.map(|ending| ended(ending, log).verdict), expected, "{log}");
    }
}

#[test]
fn a_log_must_add_up() {
    for (log, flaw) in [
        (prefixed("COMPUTE-SANITIZER"), Flaw::NoSummary),
        (summary(0) + &prefixed("COMPUTE-SANITIZER"), Flaw::NoSummary),
        (summary(0) + &bad_write(1, 0), Flaw::NoSummary),
        (summary(0).trim_end().to_owned(), Flaw::Cut),
        (summary(2), Flaw::Miscounted),
        (summary(2) + &summary(0), Flaw::Miscounted),
        (prefixed("RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"), Flaw::Miscounted),
        (prefixed("ERROR SUMMARY: many errors") + &summary(0), Flaw::UnknownText),
        (prefixed("Internal Sanitizer Error: launch not tracked") + &summary(0), Flaw::UnknownText),
    ] {
        let outcome = passed(&log);
        assert_eq!(outcome.flaw, Some(flaw), "{log}");
        assert!(outcome.error().is_some() && !outcome.raw.is_empty(), "{log}");
    }
}

#[test]
fn a_harmless_remark_in_a_clean_log_is_passed_over() {
    assert_eq!(passed(prefixed("Tracking 2 devices") + &summary(0)).verdict, Clean);
}

#[test]
fn a_summary_of_nothing_is_not_clean() {
    assert_eq!(passed(fixture!("no-cuda").to_owned() + &summary(0)).verdict, NoCuda);
}

#[test]
fn raw_text_is_bounded() {
    let raw = passed(prefixed(&"Error ".repeat(999)).repeat(999)).raw;
    assert_eq!((raw.len(), raw[0].len()), (30, 515));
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
    let errors = outcomes.map(|it| format!("{}: {}", it.verdict, it.error().unwrap()));
    assert_snapshot!(errors.join("\n\n"), @r#"
    findings: memcheck found 2048 errors
      2047 errors past the limits cannot be shown or suppressed
      the test exited with status 101
      hint: fix each finding, or accept it in `[[workspace.metadata.gpu.suppressions]]`

    failed: the test exited with status 101
      hint: read the test's output, and see if it passes under `cargo test`

    crashed: the test was killed by signal 6
      hint: read the test's output, and see if it passes under `cargo test`

    timed out: the test did not finish in time
      the sanitizer's log does not end in a summary
      hint: raise `--timeout`, since memcheck slows kernels down

    unreadable log: memcheck did not vouch for the test
      the sanitizer reported something that is not a known finding
      ========= Texture unit 3 sampled a retired surface
      =========     surface 0x51
      hint: read the whole log, and check that the disk is not full

    unreadable log: memcheck did not vouch for the test
      the sanitizer's log is cut off
      ========= COMPUTE-SANITIZER
      ========= ERROR SUMM
      hint: read the whole log, and check that the disk is not full

    unsupported device: memcheck cannot check this GPU
      ========= COMPUTE-SANITIZER
      ========= Error: Device not supported. Please refer to the "Supported Devices" section of the sanitizer documentation
      =========
      ========= ERROR SUMMARY: 1 error
      hint: use a toolkit that knows this GPU, on a machine that allows GPU debugging

    not started: the sanitizer did not start the test
      the sanitizer reported something that is not a known finding
      ========= Error: process didn't terminate successfully
      hint: check the driver and the GPU with `cargo gpu detect`
    "#);
}

fn exit_code(outcomes: &[&Outcome]) -> u8 {
    conclude(outcomes.iter().copied()).map_or_else(|error| error.kind.exit_code(), |()| 0)
}

#[test]
fn a_run_succeeds_only_if_something_was_checked() {
    let [clean, no_cuda] = [fixture!("clean"), fixture!("no-cuda")].map(passed);
    let idle_tool = judge(Tool::Racecheck, PASSED, fixture!("no-cuda"), &Suppressions::default());
    assert_eq!(exit_code(&[&no_cuda, &clean]), 0);
    assert_eq!(exit_code(&[]), 1);
    assert_eq!(exit_code(&[&no_cuda]), 1);
    assert_eq!(exit_code(&[&clean, &idle_tool]), 1);
    assert_snapshot!(conclude([&no_cuda]).unwrap_err(), @"
    no test used CUDA, so memcheck checked nothing
      hint: select tests that launch kernels, and the features that enable them
    ");
}

#[test]
fn the_machine_is_blamed_only_if_no_check_failed() {
    let [clean, leak, unsupported] =
        [fixture!("clean"), fixture!("leak"), fixture!("unsupported-device")].map(passed);
    assert_eq!(exit_code(&[&clean, &unsupported]), 3);
    assert_eq!(exit_code(&[&ended(NeverStarted, fixture!("no-driver"))]), 3);
    assert_eq!(exit_code(&[&unsupported, &leak]), 1);
    assert_snapshot!(conclude([&clean, &unsupported, &leak]).unwrap_err(), @"
    2 of 3 test runs did not pass
      clean: 1, findings: 1, unsupported device: 1
      hint: fix each finding, or accept it in `[[workspace.metadata.gpu.suppressions]]`
    ");
}
