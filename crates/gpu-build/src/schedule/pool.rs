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
use gpu_host::env;
use jobserver::{Acquired, Client};

pub(super) struct Queue<J> {
    jobs: BTreeMap<(Reverse<Duration>, usize), J>,
    added: usize,
}

impl<J> Default for Queue<J> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), added: 0 }
    }
}

impl<J> Queue<J> {
    pub(super) fn push(&mut self, estimate: Duration, job: J) {
        self.added += 1;
        self.jobs.insert((Reverse(estimate), self.added), job);
    }
}

enum PoolEvent<J, T> {
    Token(io::Result<Acquired>),
    Ended(J, thread::Result<Result<T>>),
}

/// `then` gets each job's result, and may queue more. After a failure no job starts, and those
/// that run are left to end, so that their work is in the cache for the next build.
pub(super) fn run<J: Send + 'static, T: Send + 'static>(
    mut queue: Queue<J>,
    most_jobs: usize,
    work: impl Fn(&J) -> Result<T> + Sync,
    mut then: impl FnMut(J, T, &mut Queue<J>),
) -> Result<()> {
    if queue.jobs.is_empty() {
        return Ok(());
    }
    let (sender, messages) = mpsc::channel();
    let token_sender = sender.clone();
    let helper = client()?
        .into_helper_thread(move |token| drop(token_sender.send(PoolEvent::Token(token))))?;
    let (mut running, mut requested) = (0, 0);
    let mut tokens = Vec::new();
    let mut failure = None;

    thread::scope(|scope| {
        loop {
            if failure.is_some() {
                queue.jobs.clear();
            }
            // The script itself holds one token, which is not in the list.
            while running <= tokens.len()
                && running < most_jobs
                && let Some((_, job)) = queue.jobs.pop_first()
            {
                let (sender, work) = (sender.clone(), &work);
                scope.spawn(move || {
                    let result = panic::catch_unwind(AssertUnwindSafe(|| work(&job)));
                    let _ = sender.send(PoolEvent::Ended(job, result));
                });
                running += 1;
            }
            tokens.truncate(running.saturating_sub(1));
            if running == 0 {
                return failure.map_or(Ok(()), Err);
            }
            while requested < queue.jobs.len().min(most_jobs - running) {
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
                PoolEvent::Ended(job, result) => {
                    running -= 1;
                    match result.unwrap_or_else(|payload| panic::resume_unwind(payload)) {
                        Ok(done) => then(job, done, &mut queue),
                        Err(error) => failure = failure.or(Some(error)),
                    }
                }
            }
        }
    })
}

fn client() -> io::Result<Client> {
    // SAFETY: cargo gives a build script the jobserver's descriptors for this, and the crate
    // checks that they are pipes and works on copies of them.
    let inherited = unsafe { Client::from_env_ext(true) }.client;
    inherited.or_else(|_| {
        let jobs = env::text("NUM_JOBS").and_then(|text| text.parse::<usize>().ok());
        Client::new(jobs.unwrap_or(1).saturating_sub(1))
    })
}
