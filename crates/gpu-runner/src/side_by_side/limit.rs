//! Says how many test processes may run at once. It does no IO.

use std::{fmt, num::NonZeroUsize};

use crate::child::room::GpuRoom;

/// No test says what it needs. This covers a context, of some hundreds of MiB, and modest buffers.
const GPU_MEMORY_FOR_EACH: u64 = 2 << 30;
const HOST_MEMORY_FOR_EACH: u64 = 1 << 30;
/// Processes take turns on a GPU, so more of them would mostly wait.
const MOST_BY_DEFAULT: usize = 8;

/// What the user asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JobsRequest {
    /// `--test-jobs`, which replaces the estimate.
    Jobs(NonZeroUsize),
    /// libtest's number of threads, which only lowers the estimate.
    Threads(NonZeroUsize),
    Nothing,
}

pub(super) struct MachineRoom {
    pub(super) cores: usize,
    /// In bytes, if it is known.
    pub(super) host_memory: Option<u64>,
    /// Every visible GPU, since an ordinary test may use them all. Empty if the driver did not say.
    pub(super) gpus: Vec<GpuRoom>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct JobLimit {
    pub(super) at_once: usize,
    pub(super) cause: LimitCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LimitCause {
    ExclusiveGpu(usize),
    TestJobs,
    TestThreads,
    UnknownGpus,
    GpuMemory(usize),
    HostMemory,
    Cores,
    Default,
}

/// The lowest of the limits that apply, and at least one.
pub(super) fn job_limit(request: JobsRequest, room: &MachineRoom) -> JobLimit {
    let limit = |at_once: usize, cause| JobLimit { at_once: at_once.max(1), cause };
    if let Some(gpu) = room.gpus.iter().position(|gpu| gpu.is_exclusive) {
        return limit(1, LimitCause::ExclusiveGpu(gpu));
    }
    let mut limits = match request {
        JobsRequest::Jobs(jobs) => return limit(jobs.get(), LimitCause::TestJobs),
        JobsRequest::Threads(threads) => vec![limit(threads.get(), LimitCause::TestThreads)],
        JobsRequest::Nothing => Vec::new(),
    };
    limits.extend(room.gpus.is_empty().then(|| limit(1, LimitCause::UnknownGpus)));
    for (index, gpu) in room.gpus.iter().enumerate() {
        let fitting = gpu.free_memory / GPU_MEMORY_FOR_EACH;
        limits.push(limit(fitting as usize, LimitCause::GpuMemory(index)));
    }
    if let Some(bytes) = room.host_memory {
        limits.push(limit((bytes / HOST_MEMORY_FOR_EACH) as usize, LimitCause::HostMemory));
    }
    limits.push(limit(room.cores, LimitCause::Cores));
    let lowest = limits.into_iter().min_by_key(|limit| limit.at_once);
    lowest
        .filter(|lowest| lowest.at_once < MOST_BY_DEFAULT)
        .unwrap_or(limit(MOST_BY_DEFAULT, LimitCause::Default))
}

impl fmt::Display for JobLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.at_once {
            1 => f.write_str("one at a time, ")?,
            at_once => write!(f, "up to {at_once} at a time, ")?,
        }
        match self.cause {
            LimitCause::ExclusiveGpu(gpu) => write!(f, "since GPU {gpu} is in exclusive mode"),
            LimitCause::TestJobs => f.write_str("as `--test-jobs` asks"),
            LimitCause::TestThreads => f.write_str("as the number of test threads asks"),
            LimitCause::UnknownGpus => f.write_str("since the GPUs' free memory is not known"),
            LimitCause::GpuMemory(gpu) => write!(f, "limited by the free memory of GPU {gpu}"),
            LimitCause::HostMemory => f.write_str("limited by this machine's free memory"),
            LimitCause::Cores => f.write_str("limited by this machine's cores"),
            LimitCause::Default => f.write_str("which is the most without `--test-jobs`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{JobsRequest::*, LimitCause::*, *};

    fn room(cores: usize, host_gib: u64, gpu_gib: &[u64]) -> MachineRoom {
        let gpu = |gib: &u64| GpuRoom { free_memory: gib << 30, is_exclusive: false };
        let gpus = gpu_gib.iter().map(gpu).collect();
        MachineRoom { cores, host_memory: Some(host_gib << 30), gpus }
    }

    fn number(number: usize) -> NonZeroUsize {
        NonZeroUsize::new(number).unwrap()
    }

    #[test]
    fn the_scarcest_thing_decides_and_one_process_always_runs() {
        for (room, at_once, cause) in [
            (room(64, 128, &[80]), 8, Default),
            (room(4, 128, &[80]), 4, Cores),
            (room(64, 3, &[80]), 3, HostMemory),
            (room(64, 128, &[80, 7]), 3, GpuMemory(1)),
            (room(64, 128, &[0]), 1, GpuMemory(0)),
            (room(64, 128, &[]), 1, UnknownGpus),
        ] {
            assert_eq!(job_limit(Nothing, &room), JobLimit { at_once, cause });
        }
    }

    #[test]
    fn test_threads_only_lower_the_estimate_and_test_jobs_replace_it() {
        let at_once = |request| job_limit(request, &room(4, 128, &[80])).at_once;
        assert_eq!([at_once(Threads(number(2))), at_once(Threads(number(32)))], [2, 4]);
        assert_eq!([at_once(Jobs(number(2))), at_once(Jobs(number(32)))], [2, 32]);
    }

    #[test]
    fn an_exclusive_gpu_takes_one_process_whatever_is_asked() {
        let mut room = room(64, 128, &[80, 80]);
        room.gpus[1].is_exclusive = true;
        for request in [Nothing, Jobs(number(4))] {
            assert_eq!(job_limit(request, &room), JobLimit { at_once: 1, cause: ExclusiveGpu(1) });
        }
    }
}
