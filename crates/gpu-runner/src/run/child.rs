//! What this command does when it starts itself again, to keep a fault out of its own process.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    interrupt,
    process::{self, Ended},
};
use crate::smoke::{load, rank};

/// The hidden subcommand.
pub(crate) const COMMAND: &str = "__child";
/// Its first argument, for gpu-probe's questions. Otherwise that is the folder of a task.
pub(crate) const PROBE: &str = "probe";

const TASK: &str = "task.json";
const ANSWER: &str = "answer.json";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Answers with a `Driver`.
    Driver,
    /// Answers with a `Result<(), load::Failure>`.
    Load(Vec<load::Wanted>),
    /// Runs a program and answers with its `Ending`, which compute-sanitizer would hide.
    Wrap(Vec<OsString>),
    /// Is one rank, with this MPI library. Each leaves a file of its own.
    Rank { library: PathBuf, is_cuda_aware: bool },
}

/// Has `command`, which ends in this program's path, do the task. The inner error is for a child
/// that gave no answer.
pub(crate) fn ask<T: DeserializeOwned>(
    command: Command,
    task: &Task,
    timeout: Duration,
) -> Result<Result<T, Ended>> {
    let (answer, ended) = ask_and_watch(command, task, timeout)?;
    Ok(answer.ok_or(ended))
}

pub(crate) fn ask_and_watch<T: DeserializeOwned>(
    command: Command,
    task: &Task,
    timeout: Duration,
) -> Result<(Option<T>, Ended)> {
    let folder = interrupt::scratch_folder()?;
    let ended = start(command, task, folder.path(), timeout)?;
    Ok((read(&folder.path().join(ANSWER)), ended))
}

/// The task travels in a file, since a list of kernels can outgrow a command line.
pub(crate) fn start(
    mut command: Command,
    task: &Task,
    folder: &Path,
    timeout: Duration,
) -> Result<Ended> {
    write(&folder.join(TASK), task)?;
    command.arg(COMMAND).arg(folder);
    process::run(command, timeout)
}

pub(crate) fn serve(arguments: &[OsString]) -> Result<()> {
    let (first, rest) = arguments.split_first().context("no task was given")?;
    if first == PROBE {
        return Ok(gpu_probe::serve(rest)?);
    }
    let (folder, answer) = (Path::new(first), Path::new(first).join(ANSWER));
    match read(&folder.join(TASK)).context("no task was given")? {
        Task::Driver => write(&answer, &gpu_host::driver::query()),
        Task::Load(modules) => write(&answer, &load::all(&modules)),
        Task::Wrap(line) => {
            let (program, arguments) = line.split_first().context("no program was given")?;
            write(&answer, &process::run_and_clear_up(Command::new(program).args(arguments))?)
        }
        Task::Rank { library, is_cuda_aware } => rank::run(&library, is_cuda_aware, folder),
    }
}

/// `None` if the file is missing or cut short.
pub(crate) fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

pub(crate) fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    Ok(fs_err::write(file, serde_json::to_vec(value)?)?)
}
