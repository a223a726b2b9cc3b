//! What the command does when it starts itself again, to keep a fault out of its own process.
//!
//! Tasks travel as gpu-probe's questions do, in a [`Mailbox`].

mod launch;
pub(crate) mod load;
pub(crate) mod rank;

pub(crate) use launch::{EMPTY_KERNEL, TrialLaunch};

use std::{ffi::OsString, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result};
use gpu_host::cmd;
use gpu_process::{
    EndedProcess, Supervisor,
    mailbox::{Mailbox, ReplySlot},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The hidden subcommand.
pub const COMMAND: &str = "__child";
/// Comes before the mailbox's address if it holds a question of gpu-probe's.
pub(crate) const PROBE: &str = "probe";

#[derive(Serialize, Deserialize)]
pub(crate) enum ChildTask {
    /// Answers with a `Driver`.
    Driver,
    /// Answers with a `Result<(), LoadFailure>`.
    Load(Vec<load::ModuleToLoad>),
    /// Launches [`EMPTY_KERNEL`], and answers with a `Result<TrialLaunch, String>`.
    Launch,
    /// Runs a program and answers with its `Ending`, which compute-sanitizer would hide.
    Wrap(Vec<OsString>),
    /// Is one MPI rank, and answers with a `RankProgress` at each step.
    Rank { library: PathBuf, is_cuda_aware: bool },
}

pub(crate) struct ChildReply<T> {
    /// Empty if the child crashed or hung first.
    pub(crate) answers: Vec<T>,
    pub(crate) process: EndedProcess,
}

/// Has `command`, which ends in this program's path, do the task.
pub(crate) fn ask<T: DeserializeOwned>(
    supervisor: &Supervisor,
    mut command: Command,
    task: &ChildTask,
    timeout: Duration,
) -> Result<ChildReply<T>> {
    let mailbox = Mailbox::new(task)?;
    let process = supervisor.run(command.args(arguments(&mailbox)), timeout)?;
    Ok(ChildReply { answers: mailbox.answers()?, process })
}

/// What follows this program's path, for the task in `mailbox`.
pub(crate) fn arguments(mailbox: &Mailbox) -> [OsString; 2] {
    [COMMAND.into(), mailbox.address().into()]
}

/// The child's side. `arguments` are those after [`COMMAND`].
pub fn serve(arguments: &[OsString]) -> Result<()> {
    if arguments.first().is_some_and(|first| first == PROBE) {
        return Ok(gpu_probe::serve(&arguments[1..])?);
    }
    let (slot, task) = ReplySlot::open(arguments.first())?;
    match task {
        ChildTask::Driver => slot.answer(&gpu_host::driver::query())?,
        ChildTask::Load(modules) => slot.answer(&load::all(&modules))?,
        ChildTask::Launch => slot.answer(&launch::trial().map_err(|error| error.to_string()))?,
        ChildTask::Wrap(line) => {
            let (program, arguments) = line.split_first().context("no program was given")?;
            slot.answer(&gpu_process::run_and_kill_orphans(&mut cmd!(
                "{program} {arguments...}"
            )?)?)?;
        }
        ChildTask::Rank { library, is_cuda_aware } => rank::run(&library, is_cuda_aware, &slot)?,
    }
    Ok(())
}
