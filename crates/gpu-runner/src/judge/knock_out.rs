//! Finds out whether a test that passed depends on its kernels, by running it without them.

use std::time::Duration;

use anyhow::Result;
use gpu_core::{Error, symbol::abbreviate};
use gpu_watch::Dropping;
use serde::{Deserialize, Serialize};

/// How a run with dropped launches went.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DroppedRun {
    pub(crate) has_passed: bool,
    pub(crate) has_dropped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "result")]
pub(crate) enum KnockOut {
    /// It fails without its kernels.
    Noticed,
    /// It passes without any of them, and fails without this one. That happens when the
    /// comparison is a kernel too.
    NoticedAlone { kernel: String },
    /// It passes without any of its kernels, and without each of them.
    Unnoticed,
    /// It fails when it runs again with nothing dropped, or its kernels could not be dropped.
    Unrepeatable,
}

/// Drops `all`, and if that goes unnoticed, each of `symbols` in turn.
pub(crate) fn knock_out(
    all: Dropping<'_>,
    symbols: &[&str],
    mut run: impl FnMut(Dropping<'_>) -> Result<DroppedRun>,
) -> Result<KnockOut> {
    let result = first_failure(all, symbols, &mut run)?;
    // A failure proves something only if the same run passes with its kernels. Ending on such a
    // run also replaces the wrong results that the others may have written.
    let has_failed = matches!(result, KnockOut::Noticed | KnockOut::NoticedAlone { .. });
    if has_failed && !run(Dropping::Nothing)?.has_passed {
        return Ok(KnockOut::Unrepeatable);
    }
    Ok(result)
}

fn first_failure(
    all: Dropping<'_>,
    symbols: &[&str],
    mut run: impl FnMut(Dropping<'_>) -> Result<DroppedRun>,
) -> Result<KnockOut> {
    match run(all)? {
        DroppedRun { has_dropped: false, .. } => return Ok(KnockOut::Unrepeatable),
        DroppedRun { has_passed: false, .. } => return Ok(KnockOut::Noticed),
        _ if symbols.len() < 2 => return Ok(KnockOut::Unnoticed),
        _ => {}
    }
    for symbol in symbols {
        let DroppedRun { has_passed, has_dropped } = run(Dropping::Kernels(&[symbol]))?;
        if has_dropped && !has_passed {
            return Ok(KnockOut::NoticedAlone { kernel: (*symbol).to_owned() });
        }
    }
    Ok(KnockOut::Unnoticed)
}

/// A program may wait for ever for a kernel that was dropped. That counts as noticing, so it is
/// given only a generous multiple of the time that it took with its kernels.
pub(crate) fn timeout_after(usual: Duration) -> Duration {
    usual * 5 + Duration::from_secs(20)
}

impl KnockOut {
    /// Why this fails a test that launched `symbols`. `None` if it does not.
    pub(crate) fn error(&self, symbols: &[&str]) -> Option<Error> {
        let dropped = (!symbols.is_empty())
            .then(|| format!("dropped: {}", abbreviate(symbols.iter().copied(), 8)));
        match self {
            Self::Noticed | Self::NoticedAlone { .. } => None,
            Self::Unnoticed => Some(
                Error::check("it still passes when its launches are dropped").notes(dropped).hint(
                    "compare what the kernel wrote with values that were worked out without it",
                ),
            ),
            Self::Unrepeatable => Some(
                Error::check("it cannot be repeated, so dropping its launches shows nothing").hint(
                    "look for input that it reads once, a file that an earlier run left behind, or \
                     an update that gives a graph's node another kernel",
                ),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the result and the number of runs, for a test that passes if `passes` says so.
    fn with(symbols: &[&str], passes: impl Fn(Dropping<'_>) -> bool) -> (KnockOut, usize) {
        let mut runs = 0;
        let result = knock_out(Dropping::Everything, symbols, |dropping| {
            runs += 1;
            Ok(DroppedRun {
                has_passed: dropping == Dropping::Nothing || passes(dropping),
                has_dropped: true,
            })
        });
        (result.unwrap(), runs)
    }

    #[test]
    fn kernels_are_dropped_one_at_a_time_only_if_dropping_all_goes_unnoticed() {
        assert_eq!(with(&["a", "b"], |_| false), (KnockOut::Noticed, 2));
        assert_eq!(with(&["a"], |_| true), (KnockOut::Unnoticed, 1));
        assert_eq!(with(&["a", "b"], |_| true), (KnockOut::Unnoticed, 3));
        assert_eq!(
            with(&["a", "b", "c"], |dropping| dropping != Dropping::Kernels(&["b"])),
            (KnockOut::NoticedAlone { kernel: "b".into() }, 4)
        );
    }

    #[test]
    fn a_failure_with_nothing_dropped_is_not_noticing() {
        let fails_once = |dropping: Dropping<'_>| {
            Ok(DroppedRun { has_passed: dropping == Dropping::Nothing, has_dropped: false })
        };
        let result = knock_out(Dropping::Everything, &["a"], fails_once).unwrap();
        assert_eq!(result, KnockOut::Unrepeatable);
        assert_eq!(KnockOut::Unnoticed.error(&["a"]).unwrap().notes, ["dropped: a"]);
    }

    #[test]
    fn a_run_without_kernels_has_ample_time_since_a_timeout_counts_as_noticing() {
        assert_eq!(timeout_after(Duration::from_secs(60)), Duration::from_secs(320));
    }

    #[test]
    fn a_test_that_fails_whenever_it_runs_again_proves_nothing() {
        for has_dropped in [false, true] {
            let fails = |_: Dropping<'_>| Ok(DroppedRun { has_passed: false, has_dropped });
            let result = knock_out(Dropping::Everything, &["a"], fails).unwrap();
            assert!(result == KnockOut::Unrepeatable && result.error(&["a"]).is_some());
        }
    }
}
