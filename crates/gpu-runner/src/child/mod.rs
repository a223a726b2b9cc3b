//! What the command does when it starts itself again, to keep a fault out of its own process.
//!
//! Tasks travel as gpu-probe's questions do, in a [`Mailbox`].

mod launch;
pub(crate) mod load;
pub(crate) mod rank;
pub(crate) mod room;

pub(crate) use launch::EMPTY_KERNEL;

use std::{ffi::OsString, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result};
use gpu_probe::mailbox::{Mailbox, ReplySlot};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::process::{self, EndedProcess};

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
    /// Launches [`EMPTY_KERNEL`], and answers with a `Result<(), String>`.
    Launch,
    /// Answers with a `GpuRoom` for each of this many GPUs, or with none if the driver fails.
    Room { gpus: usize },
    /// Runs a program and answers with its `Ending`, which compute-sanitizer would hide.
    Wrap(Vec<OsString>),
    /// Is one MPI rank, and answers with a `RankProgress` at each step.
    Rank { library: PathBuf, is_cuda_aware: bool },
}

pub(crate) struct ChildReply<T> {
    /// Empty if the child crashed or hung first.
    pub(crate) answers: Vec<T>,
    pub(crate) ended: EndedProcess,
}

/// Has `command`, which ends in this program's path, do the task.
pub(crate) fn ask<T: DeserializeOwned>(
    command: Command,
    task: &ChildTask,
    timeout: Duration,
) -> Result<ChildReply<T>> {
    ask_until(command, task, timeout, || false)
}

/// As [`ask`], but ends the child once `should_stop` says so.
pub(crate) fn ask_until<T: DeserializeOwned>(
    mut command: Command,
    task: &ChildTask,
    timeout: Duration,
    should_stop: impl FnMut() -> bool,
) -> Result<ChildReply<T>> {
    let mailbox = Mailbox::new(task)?;
    command.arg(COMMAND).arg(mailbox.address());
    let ended = process::run_until(command, timeout, should_stop)?;
    Ok(ChildReply { answers: mailbox.answers()?, ended })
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
        ChildTask::Launch => {
            slot.answer(&launch::empty_kernel().map_err(|error| error.to_string()))?
        }
        ChildTask::Room { gpus } => {
            let rooms: Result<Vec<_>, _> = (0..gpus).map(room::of_gpu).collect();
            slot.answer(&rooms.unwrap_or_default())?;
        }
        ChildTask::Wrap(line) => {
            let (program, arguments) = line.split_first().context("no program was given")?;
            slot.answer(&process::run_and_clear_up(Command::new(program).args(arguments))?)?;
        }
        ChildTask::Rank { library, is_cuda_aware } => rank::run(&library, is_cuda_aware, &slot)?,
    }
    Ok(())
}
