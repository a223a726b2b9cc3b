//! Verdicts that need more than the log: whether the test launched, and whether it was stopped.

use gpu_core::ending::Ending;
use gpu_sanitizer::{Launched, LogLimit, SanitizedRun, SanitizerVerdict::*, Suppressions};
use insta::assert_snapshot;

use crate::{PASSED, RUN, bad_write, fixture, judge_run, suppress};

const STOPPED: SanitizedRun<'static> =
    SanitizedRun { ending: Ending::Signaled(9), stopped: Some(LogLimit::PrintLimit), ..RUN };

#[test]
fn a_test_that_launched_nothing_is_not_clean() {
    for (launched, log, expected) in [
        (Launched::Yes, fixture!("clean"), Clean),
        (Launched::NotWatched, fixture!("clean"), Clean),
        (Launched::No, fixture!("clean"), NoLaunch),
        (Launched::No, fixture!("leak"), Findings),
        (Launched::No, fixture!("cut"), UnreadableLog),
        (Launched::No, fixture!("no-cuda"), NoCuda),
        (Launched::NotWatched, fixture!("no-cuda"), NoCuda),
        (Launched::Yes, fixture!("no-cuda"), UnreadableLog),
    ] {
        let outcome = judge_run(SanitizedRun { launched, ..RUN }, log, &Suppressions::default());
        assert_eq!(outcome.verdict, expected, "{launched:?} {log}");
    }
}

#[test]
fn a_stopped_test_is_never_clean_or_timed_out() {
    for ending in [PASSED, Ending::TimedOut, Ending::Signaled(9), Ending::NeverStarted] {
        let run = SanitizedRun { ending, ..STOPPED };
        for accepted in [Suppressions::default(), suppress("kernel = 'fill'")] {
            assert_eq!(judge_run(run, &bad_write(7, 0), &accepted).verdict, Findings);
            assert_eq!(judge_run(run, fixture!("clean"), &accepted).verdict, UnreadableLog);
        }
    }
}

#[test]
fn a_stopped_test_says_why_and_shows_no_half_record() {
    let log = bad_write(7, 0).repeat(3) + &bad_write(7, 0)[..70];
    let outcome = judge_run(STOPPED, &log, &Suppressions::default());
    assert_eq!(outcome.findings.len(), 1);
    assert_eq!(serde_json::to_value(&outcome).unwrap()["stopped"], "print-limit");
    assert_snapshot!(outcome.error().unwrap(), @"
    memcheck found at least 4 errors
      1 error went unlisted because there were too many, and cannot be suppressed
      the test was stopped, since the sanitizer had reached its print limit
      hint: fix each finding, or accept it in `suppressions`, under `workspace.metadata.gpu` or in gpu.toml
    ");

    let outcome = judge_run(STOPPED, &bad_write(7, 0), &suppress("kernel = 'fill'"));
    assert_snapshot!(outcome.error().unwrap(), @"
    memcheck could not finish, since suppressed errors filled its log
      the test was stopped, since the sanitizer had reached its print limit
      hint: give the test less work, or raise `--print-limit` in `sanitizer-args`
    ");
}
