//! Keeps the compilers of all the processes of one build within the machine's memory.
//!
//! A build runs several processes side by side, so they agree through files: each running compiler has
//! one, which is locked for as long as it runs.

use std::{
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use gpu_host::{
    file_lock::{Access, FileLock},
    files, memory,
};

use super::session::Cores;

const POLL: Duration = Duration::from_millis(20);

/// A builder may run few jobs because each is large. The heaviest templates need this much.
const SECOND_JOB_BYTES: u64 = 5 << 30;

pub(super) struct MemoryLedger {
    folder: PathBuf,
    bytes_per_job: u64,
    cores: Cores,
}

/// The claim of one running compiler, which is also its file's name.
#[derive(Debug, Clone, Copy)]
struct Claim {
    bytes: u64,
    /// What was available before any compiler started. Later readings have their use taken off.
    budget: u64,
    process: u32,
}

impl MemoryLedger {
    pub(super) fn new(shared_folder: &Path, bytes_per_job: u64, cores: Cores) -> Self {
        Self { folder: shared_folder.join(".gpu-memory"), bytes_per_job, cores }
    }

    /// How many jobs would fit if no other process had any. At least one.
    pub(super) fn most_jobs(&self) -> usize {
        memory::available().map_or(usize::MAX, |free| (free / self.bytes_per_job).max(1) as usize)
    }

    /// How many cores no compiler of the build has claimed. There is no limit unless they are shared.
    pub(super) fn idle_cores(&self) -> usize {
        let Cores::Shared(cores) = self.cores else { return usize::MAX };
        let is_held = |file: &&PathBuf| {
            FileLock::open(file)
                .and_then(|lock| lock.try_take(Access::Exclusive))
                .is_ok_and(|is_free| !is_free)
        };
        let turn = FileLock::open(&self.folder.join("turn"));
        let _turn = turn.and_then(|turn| turn.take(Access::Exclusive, || ()).map(|()| turn));
        cores.saturating_sub(files::children(&self.folder, "claim-").iter().filter(is_held).count())
    }

    /// Waits until one more compiler fits. Its claim ends when the lock is dropped.
    /// `None` on a file system with no locks, where each process can only count its own.
    pub(super) fn claim(&self) -> Option<FileLock> {
        loop {
            match self.try_claim().ok()? {
                None => std::thread::sleep(POLL),
                claimed => return claimed,
            }
        }
    }

    fn try_claim(&self) -> io::Result<Option<FileLock>> {
        static CLAIMS: AtomicUsize = AtomicUsize::new(0);
        let turn = FileLock::open(&self.folder.join("turn"))?;
        turn.take(Access::Exclusive, || ())?;
        let process = std::process::id();
        let mut running = Vec::new();
        for file in files::children(&self.folder, "claim-") {
            if FileLock::open(&file)?.try_take(Access::Exclusive)? {
                files::remove(&file)?;
            } else {
                running.extend(Claim::from_file_name(&file));
            }
        }
        if let Cores::Shared(cores) = self.cores
            && !may_start_beside(&running, process, cores)
        {
            return Ok(None);
        }
        let Some(Claim { bytes, budget, .. }) =
            admit(&running, self.bytes_per_job, memory::available)
        else {
            return Ok(None);
        };
        let number = CLAIMS.fetch_add(1, Ordering::Relaxed);
        let claim = FileLock::open(
            &self.folder.join(format!("claim-{bytes}-{budget}-{process}-{number}")),
        )?;
        claim.take(Access::Exclusive, || ())?;
        Ok(Some(claim))
    }
}

impl Claim {
    fn from_file_name(file: &Path) -> Option<Self> {
        let mut numbers = file.file_name()?.to_str()?.split('-').skip(1).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self { bytes: next()?, budget: next()?, process: next()? as u32 })
    }
}

/// The builder has made room for one compiler of each process. Any more take only what is spare.
fn may_start_beside(running: &[Claim], process: u32, cores: usize) -> bool {
    let Some(own) = running.iter().find(|claim| claim.process == process) else { return true };
    running.len() < cores && (running.len() as u64 + 1) * SECOND_JOB_BYTES <= own.budget
}

/// The first compiler always starts, however much it needs.
fn admit(running: &[Claim], bytes: u64, available: impl FnOnce() -> Option<u64>) -> Option<Claim> {
    let process = std::process::id();
    let Some(&Claim { budget, .. }) = running.first() else {
        return Some(Claim { bytes, budget: available().unwrap_or(u64::MAX), process });
    };
    let total = running.iter().fold(bytes, |total, claim| total.saturating_add(claim.bytes));
    (total <= budget).then_some(Claim { bytes, budget, process })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_compiler_of_one_process_needs_an_idle_core_and_much_memory() {
        let claim = |process, gib: u64| Claim { bytes: 1, budget: gib << 30, process };
        assert!(may_start_beside(&[claim(1, 1), claim(2, 1)], 3, 2), "its first always starts");
        assert!(may_start_beside(&[claim(1, 10)], 1, 2));
        assert!(!may_start_beside(&[claim(1, 64), claim(2, 64)], 1, 2));
        assert!(!may_start_beside(&[claim(1, 9)], 1, 2));
    }

    #[test]
    fn a_job_waits_until_it_fits_beside_those_that_run() {
        let first = admit(&[], 15, || Some(22)).unwrap();
        assert!(admit(&[first], 15, || Some(22)).is_none());
        assert!(
            admit(&[first], 7, || Some(1)).is_some(),
            "the first job's use is not counted twice"
        );
        assert!(admit(&[], 64, || Some(22)).is_some());
    }
}
