//! Runs a program that may crash or hang, and leaves none of its processes behind.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use gpu_core::{Error, Result, ending::Ending};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::{
    Cancel,
    guard::{Guard, Guarded},
    output::{self, EndedProcess},
    tree,
};

#[derive(Debug, Clone, Default)]
pub struct Supervisor {
    pub cancel: Cancel,
    guard: Arc<Guard>,
}

impl Supervisor {
    pub fn new(cancel: Cancel) -> Self {
        Self { cancel, guard: Arc::default() }
    }

    /// Runs it in a process group of its own, with no input, and keeps what it prints.
    pub fn run(&self, command: &mut Command, timeout: Duration) -> Result<EndedProcess> {
        let start = Instant::now();
        self.run_until(command, || start.elapsed() >= timeout)
    }

    /// As [`Self::run`]. It has timed out once `should_stop` says so.
    pub fn run_until(
        &self,
        command: &mut Command,
        should_stop: impl FnMut() -> bool,
    ) -> Result<EndedProcess> {
        let _deferral = self.cancel.defer();
        // A file, since a pipe stays open for as long as any descendant lives.
        let log = tempfile::tempfile()?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let start = Instant::now();
        let mut running = self.guard.spawn(command.process_group(0)).map_err(|error| {
            Error::machine(format!(
                "{} cannot be started: {error}",
                command.get_program().display()
            ))
            .hint("check that it may be run; a folder mounted `noexec` needs another TMPDIR")
        })?;
        let ending = self.wait(&mut running, should_stop)?;
        let duration = start.elapsed();
        if ending.is_some() {
            tree::kill_group(running.child.id());
        } else {
            tree::kill(running.child.id());
            // A process that is stuck inside the driver does not die, so another thread waits for it.
            let id = Pid::from_child(&running.child);
            thread::spawn(move || waitpid(Some(id), WaitOptions::empty()));
        }
        self.cancel.check()?;
        let ending = ending.unwrap_or(Ending::TimedOut);
        Ok(EndedProcess { ending, duration, output: output::read_log(log)? })
    }

    /// Runs it with this process's terminal and no time limit. An interrupt is passed on to it.
    pub fn run_in_foreground(&self, command: &mut Command) -> Result<EndedProcess> {
        let _deferral = self.cancel.defer();
        let start = Instant::now();
        let mut running = self.guard.spawn(command).map_err(|error| cannot_run(command, &error))?;
        if self.wait(&mut running, || false)?.is_none() {
            tree::terminate(running.child.id());
        }
        let ending = output::ending(running.child.wait()?);
        self.cancel.check()?;
        Ok(EndedProcess { ending, duration: start.elapsed(), output: String::new() })
    }

    /// `None` if it is still running when the wait is given up.
    fn wait(
        &self,
        running: &mut Guarded,
        mut should_stop: impl FnMut() -> bool,
    ) -> io::Result<Option<Ending>> {
        let start = Instant::now();
        loop {
            let status = running.child.try_wait()?;
            if status.is_some() || self.cancel.check().is_err() || should_stop() {
                return Ok(status.map(output::ending));
            }
            let pause = start.elapsed() / 16;
            thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
    }
}

/// For a program that the user named.
pub fn cannot_run(command: &Command, error: &io::Error) -> Error {
    Error::input(format!("`{}` cannot be run: {error}", command.get_program().display()))
        .hint("check its name, and that it is on PATH")
}
