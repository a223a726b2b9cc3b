//! A watcher that has been seen to work on this machine.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result};
use gpu_core::{Error, machine::Driver};
use gpu_process::TemporaryFolder;
use gpu_watch::{Dropping, Naming, WatchLog, Watcher};

use crate::{
    child::{self, ChildTask, EMPTY_KERNEL, TrialLaunch},
    machine::Machine,
};

/// The check starts CUDA and compiles an empty kernel, which takes under a second on an idle GPU.
const CHECK_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct CheckedWatcher {
    watcher: Watcher,
    _folder: TemporaryFolder,
}

impl CheckedWatcher {
    /// Fails unless it sees a launch of the tool's own. `hint` says how to go on without it.
    pub(crate) fn start(machine: &Machine, driver: &Driver, hint: &str) -> Result<Self> {
        let unusable = |why: String| {
            Error::machine("kernel launches cannot be watched on this machine").note(why).hint(hint)
        };
        let library = driver.library.as_deref().context("the driver's file is not known")?;
        let folder = machine.supervisor.cancel.temporary_folder()?;
        let watcher = Watcher::new(&std::path::absolute(folder.path())?, library)
            .map_err(|error| unusable(error.message))?;

        let mut command = machine.this_program()?;
        command.env_remove("CUDA_DISABLE_PTX_JIT");
        let log = watcher.watch(&mut command, Dropping::Nothing, Naming::AskTheDriver)?;
        let mut reply = child::ask::<Result<TrialLaunch, String>>(
            &machine.supervisor,
            command,
            &ChildTask::Launch,
            CHECK_TIMEOUT,
        )?;
        let is_logged = log.read()?.symbols().contains(EMPTY_KERNEL);
        let why = match reply.answers.pop() {
            Some(Ok(trial)) if is_logged && trial.has_shim_as_driver => {
                return Ok(Self { watcher, _folder: folder });
            }
            Some(Ok(_)) => "launches go past the watcher; if libcuda is in LD_PRELOAD, \
                            put its folder in LD_LIBRARY_PATH instead"
                .to_owned(),
            Some(Err(error)) => format!("a trial launch failed: {error}"),
            None => format!("a trial launch {}\n{}", reply.process, reply.process.excerpt()),
        };
        Err(unusable(why).into())
    }

    pub(crate) fn watch(
        &self,
        command: &mut Command,
        dropping: Dropping<'_>,
        naming: Naming,
    ) -> Result<WatchLog> {
        Ok(self.watcher.watch(command, dropping, naming)?)
    }
}
