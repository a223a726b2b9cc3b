//! Lets each run share the machine with others, or have it alone.

use std::sync::{
    PoisonError, RwLock,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use anyhow::Result;

use crate::interrupt;

#[derive(Default)]
pub(super) struct RunTurns {
    machine: RwLock<()>,
    /// How many shared runs have begun, and how many have ended.
    begun: AtomicUsize,
    ended: AtomicUsize,
}

impl RunTurns {
    /// Waits for the runs that are under way, and holds back all others.
    pub(super) fn alone<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.machine.write().unwrap_or_else(PoisonError::into_inner);
        interrupt::check()?;
        run()
    }

    /// If another run overlapped this one and `needs_repeat` says so, the result is that of a
    /// second run, alone.
    pub(super) fn shared<T>(
        &self,
        run: impl Fn() -> Result<T>,
        needs_repeat: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        let turn = self.machine.read().unwrap_or_else(PoisonError::into_inner);
        interrupt::check()?;
        let ended_before = self.ended.load(SeqCst);
        self.begun.fetch_add(1, SeqCst);
        let result = run();
        let had_neighbour = self.begun.load(SeqCst) > ended_before + 1;
        self.ended.fetch_add(1, SeqCst);
        drop(turn);
        match result? {
            first if had_neighbour && needs_repeat(&first) => self.alone(run),
            first => Ok(first),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use super::*;

    #[test]
    fn a_run_that_had_no_neighbour_is_not_repeated() {
        let (turns, runs) = (RunTurns::default(), AtomicUsize::new(0));
        for expected in 0..2 {
            assert_eq!(turns.shared(|| Ok(runs.fetch_add(1, SeqCst)), |_| true).unwrap(), expected);
        }
    }

    #[test]
    fn a_run_that_had_a_neighbour_is_repeated_once_and_alone() {
        let (turns, meeting, runs) = (RunTurns::default(), Barrier::new(2), AtomicUsize::new(0));
        let is_alone = || {
            if runs.fetch_add(1, SeqCst) == 0 {
                meeting.wait();
            }
            Ok(turns.machine.try_read().is_err() && runs.load(SeqCst) == 2)
        };
        thread::scope(|scope| {
            scope.spawn(|| turns.shared(|| Ok(meeting.wait()), |_| false));
            assert!(turns.shared(is_alone, |_| true).unwrap());
        });
    }
}
