//! A watcher that has been seen to work on this machine.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result};
use gpu_core::{Error, machine::Driver};
use gpu_watch::{Dropping, Launches, Naming, WatchLog, Watcher};
use tempfile::TempDir;

use crate::{
    child::{self, ChildTask, EMPTY_KERNEL},
    host::machine::TestHost,
    interrupt,
    process::{self, EndedProcess},
};

/// The check starts CUDA and compiles an empty kernel, which takes under a second on an idle GPU.
const CHECK_TIMEOUT: Duration = Duration::from_secs(120);

pub struct CheckedWatcher {
    watcher: Watcher,
    _folder: TempDir,
}

pub(crate) struct WatchedRun {
    pub(crate) ended: EndedProcess,
    pub(crate) launches: Launches,
}

impl CheckedWatcher {
    /// Fails unless it sees a launch of the tool's own. `way_past` is the hint for that failure.
    pub fn start(host: &TestHost, driver: &Driver, way_past: &str) -> Result<Self> {
        let unusable = |why: String| {
            Error::machine("kernel launches cannot be watched on this machine")
                .note(why)
                .hint(way_past)
        };
        let library = driver.library.as_deref().context("the driver's file is not known")?;
        let folder = interrupt::scratch_folder()?;
        let watcher = Watcher::new(&std::path::absolute(folder.path())?, library)
            .map_err(|error| unusable(error.message))?;

        let mut command = host.command(std::env::current_exe()?);
        command.env_remove("CUDA_DISABLE_PTX_JIT");
        let log = watcher.watch(&mut command, Dropping::Nothing, Naming::AskTheDriver)?;
        let mut reply =
            child::ask::<Result<(), String>>(command, &ChildTask::Launch, CHECK_TIMEOUT)?;
        let why = match reply.answers.pop() {
            Some(Ok(())) if log.read()?.symbols().contains(EMPTY_KERNEL) => {
                return Ok(Self { watcher, _folder: folder });
            }
            Some(Ok(())) => "a launch went past the watcher; is libcuda in LD_PRELOAD?".to_owned(),
            Some(Err(error)) => format!("a trial launch failed: {error}"),
            None => format!("a trial launch {}\n{}", reply.ended, reply.ended.output),
        };
        Err(unusable(why).into())
    }

    pub(crate) fn watch(&self, command: &mut Command, naming: Naming) -> Result<WatchLog> {
        Ok(self.watcher.watch(command, Dropping::Nothing, naming)?)
    }

    pub(crate) fn run(
        &self,
        mut command: Command,
        dropping: Dropping<'_>,
        timeout: Duration,
    ) -> Result<WatchedRun> {
        let log = self.watcher.watch(&mut command, dropping, Naming::AskTheDriver)?;
        let ended = process::run(command, timeout)?;
        Ok(WatchedRun { ended, launches: log.read()? })
    }
}
