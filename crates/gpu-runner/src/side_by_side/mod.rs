//! Runs a suite's processes side by side, so that it holds the GPU for less time.
//!
//! `limit` says how many run at once, `pool` runs them, and `turns` gives a run the machine alone
//! where its neighbours could decide the verdict.

mod limit;
pub(crate) mod out_of_memory;
mod pool;
mod turns;

use std::{num::NonZeroUsize, thread};

use anyhow::Result;
use gpu_host::{env, memory};
use gpu_watch::Dropping;

use self::{
    limit::{JobsRequest, MachineRoom},
    turns::RunTurns,
};
use crate::{
    child::{self, ChildTask},
    command_line::CommandLine,
    listener::{RunEvent, RunListener},
    suite::Testbed,
};

const THREADS_VARIABLE: &str = "RUST_TEST_THREADS";

/// The flags that give another host the same limit.
pub(crate) fn add_remote_arguments(test_jobs: Option<NonZeroUsize>, line: &mut CommandLine) {
    line.values("--test-jobs", test_jobs.map(|jobs| jobs.to_string()));
    // The shell's variables stay here. A higher number is about this machine, but 1 is about the tests.
    let is_serial = env::text(THREADS_VARIABLE).is_some_and(|threads| threads == "1");
    line.values("--env", is_serial.then(|| format!("{THREADS_VARIABLE}=1")));
}

pub(crate) struct SideBySide<'a> {
    listener: &'a dyn RunListener,
    at_once: usize,
    turns: RunTurns,
}

impl<'a> SideBySide<'a> {
    /// `test_threads` is the value of libtest's flag. `largest_batch` is the most items that
    /// [`Self::run`] will get.
    pub(crate) fn plan(
        testbed: &Testbed<'a>,
        test_jobs: Option<NonZeroUsize>,
        test_threads: Option<NonZeroUsize>,
        largest_batch: usize,
    ) -> Result<Self> {
        let threads = test_threads.or_else(|| threads_in_variable(testbed));
        let request = (test_jobs.map(JobsRequest::Jobs))
            .or(threads.map(JobsRequest::Threads))
            .unwrap_or(JobsRequest::Nothing);
        let (listener, mut at_once) = (testbed.listener, 1);
        // Asking for the free memory costs a context on each GPU.
        if largest_batch > 1 && test_jobs.or(threads) != Some(NonZeroUsize::MIN) {
            let limit = limit::job_limit(request, &measure_room(testbed)?);
            listener.tell(RunEvent::Status { verb: "Running", text: limit.to_string() });
            at_once = limit.at_once;
        }
        Ok(Self { listener, at_once, turns: RunTurns::default() })
    }

    /// Works on the items at once, and calls `take` with each result in the items' order.
    pub(crate) fn run<I: Sync, T: Send>(
        &self,
        batch: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
        take: impl FnMut(T),
    ) -> Result<()> {
        pool::in_order(batch, self.at_once, work, take)
    }

    /// For a run that should pass. If it `lacked_memory` beside others, a run alone is judged instead.
    pub(crate) fn expect_pass<T>(
        &self,
        name: &str,
        run: impl Fn() -> Result<T>,
        lacked_memory: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        self.turns.shared(run, |first| {
            let needs_repeat = lacked_memory(first);
            if needs_repeat {
                let note = format!("{name} ran out of memory beside others, and runs again alone");
                self.listener.tell(RunEvent::Note(note));
            }
            needs_repeat
        })
    }

    /// For a run that has to fail. Neighbours can make any run fail, so unless the result
    /// `is_conclusive`, a run alone is judged instead.
    pub(crate) fn expect_failure<T>(
        &self,
        run: impl Fn() -> Result<T>,
        is_conclusive: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        self.turns.shared(run, |first| !is_conclusive(first))
    }

    /// For a watched run. One that drops launches is alone, since any failure of it counts as proof.
    pub(crate) fn watched<T>(
        &self,
        name: &str,
        dropping: Dropping<'_>,
        run: impl Fn() -> Result<T>,
        lacked_memory: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        match dropping {
            Dropping::Nothing => self.expect_pass(name, run, lacked_memory),
            Dropping::Everything | Dropping::Kernels(_) => self.turns.alone(run),
        }
    }

    /// For a suite in which something has failed.
    pub(crate) fn note_neighbours(&self) {
        if self.at_once > 1 {
            let note = "tests ran side by side; if they share files or ports, pass `--test-jobs 1`";
            self.listener.tell(RunEvent::Note(note.into()));
        }
    }
}

/// The lowest value that any test program would get.
fn threads_in_variable(testbed: &Testbed<'_>) -> Option<NonZeroUsize> {
    let inherited = |name: &str| testbed.host.variable(name);
    let values = testbed.build.programs.iter().filter_map(|program| {
        let from_cargo = program.cargo.to_set(inherited).remove(THREADS_VARIABLE);
        from_cargo.or_else(|| inherited(THREADS_VARIABLE))?.to_str()?.parse().ok()
    });
    values.min()
}

fn measure_room(testbed: &Testbed<'_>) -> Result<MachineRoom> {
    let _activity = testbed.listener.begin("Checking", "free memory", None);
    let command = testbed.host.command(std::env::current_exe()?);
    let task = ChildTask::Room { gpus: testbed.driver.gpus.len() };
    Ok(MachineRoom {
        cores: thread::available_parallelism().map_or(1, NonZeroUsize::get),
        host_memory: memory::available(),
        gpus: child::ask(command, &task, env::probe_timeout())?.answers.pop().unwrap_or_default(),
    })
}
