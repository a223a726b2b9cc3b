//! A process that outlives the command just long enough to kill the programs that it had started.
//!
//! Nothing can catch SIGKILL, but the command's death closes the pipe that the guard reads.

use std::{
    collections::BTreeMap,
    io::{self, PipeWriter, Read, Write},
    os::unix::process::CommandExt,
    process::{self, Child, Command, Stdio},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
};

use gpu_host::command::Cmd;

use crate::tree;

const ARGUMENT: &str = "__guard";
/// In place of a process's id, this says that the run is over.
const ENDED: u32 = 0;

#[derive(Debug, Default)]
pub(crate) struct Guard {
    pipe: Mutex<Option<Arc<PipeWriter>>>,
    runs: AtomicU32,
}

/// The guard kills this program and its descendants if the command dies before this is dropped.
pub(crate) struct Guarded {
    pipe: Arc<PipeWriter>,
    run: u32,
    pub(crate) child: Child,
}

impl Guard {
    /// The child gives the guard its id before the program starts, so it is never unguarded.
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Guarded> {
        let (pipe, run) = (self.pipe()?, self.runs.fetch_add(1, Ordering::Relaxed));
        let for_child = Arc::clone(&pipe);
        // SAFETY: the closure only calls `getpid` and `write`, which are safe after a fork.
        unsafe { command.pre_exec(move || tell(&for_child, run, process::id())) };
        let child = command.start().inspect_err(|_| _ = tell(&pipe, run, ENDED))?;
        Ok(Guarded { pipe, run, child })
    }

    /// Starts the guard's process at the first call.
    fn pipe(&self) -> io::Result<Arc<PipeWriter>> {
        let mut pipe = self.pipe.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipe) = &*pipe {
            return Ok(Arc::clone(pipe));
        }
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(ARGUMENT).process_group(0);
        command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Arc::clone(pipe.insert(Arc::new(writer))))
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = tell(&self.pipe, self.run, ENDED);
    }
}

fn tell(mut pipe: &PipeWriter, run: u32, process: u32) -> io::Result<()> {
    pipe.write_all([run, process].map(u32::to_ne_bytes).as_flattened())
}

/// A program that has a supervisor calls this first. It does not return in the guard's process.
pub fn serve_if_asked() {
    if std::env::args_os().nth(1).is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let (mut processes, mut message) = (BTreeMap::new(), [[0; 4]; 2]);
    while io::stdin().read_exact(message.as_flattened_mut()).is_ok() {
        let [run, process] = message.map(u32::from_ne_bytes);
        // A `Command` that is started again repeats its earlier runs, which stay ended.
        processes.entry(run).and_modify(|known| *known = ENDED).or_insert(process);
    }
    processes.into_values().filter(|process| *process != ENDED).for_each(tree::kill);
    process::exit(0);
}
