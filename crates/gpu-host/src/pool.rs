//! Runs jobs side by side, longest first, within cargo's jobserver.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io,
    panic::{self, AssertUnwindSafe},
    sync::mpsc,
    thread,
    time::Duration,
};

use gpu_core::Result;
use jobserver::{Acquired, Client};

/// What a job asks of the pool.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    /// How long it and the jobs that wait for it may take.
    pub estimate: Duration,
    /// At least one. It gets more only from cores that no other job is waiting for.
    pub most_threads: usize,
}

pub struct Queue<J> {
    jobs: BTreeMap<(Reverse<Duration>, usize), (Demand, J)>,
    added: usize,
}

impl<J> Default for Queue<J> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), added: 0 }
    }
}

impl<J> Queue<J> {
    pub fn push(&mut self, demand: Demand, job: J) {
        self.added += 1;
        self.jobs.insert((Reverse(demand.estimate), self.added), (demand, job));
    }
}

enum PoolEvent<J, T> {
    Token(io::Result<Acquired>),
    Ended { job: J, threads: usize, result: thread::Result<Result<T>> },
}

pub struct Pool {
    jobserver: Client,
    /// How many fit in the memory.
    most_jobs: usize,
}

impl Pool {
    /// Shares the cores of the cargo or make that runs this process. With neither, it has `cores`.
    pub fn from_jobserver(cores: usize, most_jobs: usize) -> io::Result<Self> {
        // SAFETY: a parent gives its children the jobserver's descriptors for this, and the crate
        // checks that they are pipes and works on copies of them.
        match unsafe { Client::from_env_ext(true) }.client {
            Ok(jobserver) => Ok(Self { jobserver, most_jobs }),
            Err(_) => Self::with_cores(cores, most_jobs),
        }
    }

    pub fn with_cores(cores: usize, most_jobs: usize) -> io::Result<Self> {
        Ok(Self { jobserver: Client::new(cores.saturating_sub(1))?, most_jobs })
    }

    /// `work` gets each job and its number of threads. `then` gets the result, and may queue more.
    /// After a failure no job starts, and those that run are left to end, so that their work is in
    /// the cache for the next build.
    pub fn run<J: Send + 'static, T: Send + 'static>(
        &self,
        mut queue: Queue<J>,
        work: impl Fn(&J, usize) -> Result<T> + Sync,
        mut then: impl FnMut(J, T, &mut Queue<J>),
    ) -> Result<()> {
        if queue.jobs.is_empty() {
            return Ok(());
        }
        let (sender, messages) = mpsc::channel();
        let token_sender = sender.clone();
        let forward = move |token| drop(token_sender.send(PoolEvent::Token(token)));
        let helper = self.jobserver.clone().into_helper_thread(forward)?;
        let (mut running, mut busy_cores, mut requested) = (0, 0, 0);
        // This process itself holds one token, which is not in the list.
        let mut tokens = Vec::new();
        let mut failure = None;

        thread::scope(|scope| {
            loop {
                if failure.is_some() {
                    queue.jobs.clear();
                }
                while busy_cores <= tokens.len()
                    && running < self.most_jobs
                    && let Some((_, (demand, job))) = queue.jobs.pop_first()
                {
                    // Each job that waits keeps one core.
                    let taken = busy_cores + queue.jobs.len();
                    // Each thread needs memory as a job does.
                    let most_threads =
                        demand.most_threads.min(self.most_jobs.saturating_sub(taken)).max(1);
                    // A request that is still open shows that no core is idle.
                    if most_threads > 1 && requested == 0 {
                        let wanted = (taken + most_threads).saturating_sub(tokens.len() + 1);
                        tokens.extend(self.idle_tokens(wanted));
                    }
                    let threads = (tokens.len() + 1).saturating_sub(taken).clamp(1, most_threads);
                    let (sender, work) = (sender.clone(), &work);
                    scope.spawn(move || {
                        let result = panic::catch_unwind(AssertUnwindSafe(|| work(&job, threads)));
                        let _ = sender.send(PoolEvent::Ended { job, threads, result });
                    });
                    running += 1;
                    busy_cores += threads;
                }
                tokens.truncate(busy_cores.saturating_sub(1));
                if running == 0 {
                    return failure.map_or(Ok(()), Err);
                }
                while requested < queue.jobs.len().min(self.most_jobs - running) {
                    helper.request_token();
                    requested += 1;
                }
                match messages.recv().expect("this thread holds a sender") {
                    PoolEvent::Token(token) => {
                        requested -= 1;
                        match token {
                            Ok(token) => tokens.push(token),
                            Err(error) => failure = failure.or(Some(error.into())),
                        }
                    }
                    PoolEvent::Ended { job, threads, result } => {
                        running -= 1;
                        busy_cores -= threads;
                        match result.unwrap_or_else(|payload| panic::resume_unwind(payload)) {
                            Ok(done) => then(job, done, &mut queue),
                            Err(error) => failure = failure.or(Some(error)),
                        }
                    }
                }
            }
        })
    }

    /// `try_acquire` is not supported on cargo's pipe under every kernel. This waits only if another
    /// process takes the last token in between, and then until one is given back.
    fn idle_tokens(&self, most: usize) -> impl Iterator<Item = Acquired> {
        let is_idle = |_: &usize| self.jobserver.available().is_ok_and(|count| count > 0);
        (0..most).take_while(is_idle).map_while(|_| self.jobserver.acquire().ok())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    const FIT_IN_MEMORY: usize = 10;

    /// The threads of each job, longest job first. All have to run at once.
    fn threads(cores: usize, most_threads: &[usize]) -> Vec<usize> {
        let mut queue = Queue::default();
        for (index, &most_threads) in most_threads.iter().enumerate() {
            let estimate = Duration::from_secs(100 - index as u64);
            queue.push(Demand { estimate, most_threads }, index);
        }
        let (together, mut given) = (Barrier::new(most_threads.len()), most_threads.to_vec());
        let work = |_: &usize, threads| Ok((together.wait(), threads).1);
        let pool = Pool::with_cores(cores, FIT_IN_MEMORY).unwrap();
        pool.run(queue, work, |index, threads, _| given[index] = threads).unwrap();
        given
    }

    #[test]
    fn a_long_job_gets_the_cores_that_no_other_job_needs() {
        assert_eq!(threads(1, &[8]), [1]);
        assert_eq!(threads(16, &[8]), [8]);
        assert_eq!(threads(6, &[8, 1, 1]), [4, 1, 1]);
        assert_eq!(threads(16, &[8, 8]), [8, 2]);
        assert_eq!(threads(3, &[8, 8, 8]), [1, 1, 1]);
    }
}
