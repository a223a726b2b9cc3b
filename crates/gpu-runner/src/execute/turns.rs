//! How runs share the machine under `--test-jobs`.

use std::{
    sync::{
        PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use itertools::Either;

#[derive(Default)]
pub(super) struct Turns {
    machine: RwLock<()>,
    running: AtomicU32,
}

pub(super) struct Turn<'a> {
    running: &'a AtomicU32,
    last_read: Instant,
    charged: Duration,
    _lock: Either<RwLockWriteGuard<'a, ()>, RwLockReadGuard<'a, ()>>,
}

impl Turns {
    /// A turn alone waits for the runs that are under way, and holds back all others.
    pub(super) fn take(&self, is_alone: bool) -> Turn<'_> {
        let _lock = if is_alone {
            Either::Left(self.machine.write().unwrap_or_else(PoisonError::into_inner))
        } else {
            Either::Right(self.machine.read().unwrap_or_else(PoisonError::into_inner))
        };
        self.running.fetch_add(1, Relaxed);
        Turn { running: &self.running, last_read: Instant::now(), charged: Duration::ZERO, _lock }
    }
}

impl Turn<'_> {
    /// The time that counts against the timeout. Processes take turns on a GPU, so each is charged
    /// an equal share of the time in which several run. Neighbours then make none time out.
    pub(super) fn time_charged(&mut self) -> Duration {
        let previous = std::mem::replace(&mut self.last_read, Instant::now());
        self.charged += (self.last_read - previous) / self.running.load(Relaxed);
        self.charged
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.running.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_a_neighbour_is_charged_at_most_half_of_the_time() {
        let (turns, start) = (Turns::default(), Instant::now());
        let (mut turn, _neighbour) = (turns.take(false), turns.take(false));
        std::thread::sleep(Duration::from_millis(20));
        let charged = turn.time_charged();
        assert!(charged > Duration::ZERO && charged <= start.elapsed() / 2);
    }

    #[test]
    fn a_run_alone_holds_back_the_others() {
        let turns = Turns::default();
        let _turn = turns.take(true);
        assert!(turns.machine.try_read().is_err());
    }
}
