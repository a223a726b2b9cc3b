//! Runs a program that may crash or hang, and leaves none of its processes behind.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{Read, Seek, SeekFrom},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use gpu_core::{Error, ending::Ending, missing};

use crate::interrupt;

/// Of a program's output, only the end is kept.
const MOST_OUTPUT: u64 = 32 << 10;

/// How many programs are running under a timeout.
static RUNNING: AtomicU32 = AtomicU32::new(0);

/// The time that counts against one program's timeout. Programs take turns on a GPU, so each is
/// charged an equal share of the time in which several run. Neighbours then make none time out.
struct SharedClock {
    last_read: Instant,
    charged: Duration,
}

impl SharedClock {
    fn start() -> Self {
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Self { last_read: Instant::now(), charged: Duration::ZERO }
    }

    fn read(&mut self) -> Duration {
        let previous = std::mem::replace(&mut self.last_read, Instant::now());
        self.charged += (self.last_read - previous) / RUNNING.load(Ordering::Relaxed);
        self.charged
    }
}

impl Drop for SharedClock {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) struct EndedProcess {
    pub(crate) ending: Ending,
    pub(crate) duration: Duration,
    /// Both streams.
    pub(crate) output: String,
}

pub(crate) fn run(command: Command, timeout: Duration) -> Result<EndedProcess> {
    run_until(command, timeout, || false)
}

/// Keeps all that the program prints.
pub(crate) fn run_for_output(command: Command, timeout: Duration) -> Result<EndedProcess> {
    run_keeping(command, timeout, u64::MAX, || false)
}

/// Also ends it, as if it had timed out, once `should_stop` says so.
pub(crate) fn run_until(
    command: Command,
    timeout: Duration,
    should_stop: impl FnMut() -> bool,
) -> Result<EndedProcess> {
    run_keeping(command, timeout, MOST_OUTPUT, should_stop)
}

fn run_keeping(
    mut command: Command,
    timeout: Duration,
    most_output: u64,
    mut should_stop: impl FnMut() -> bool,
) -> Result<EndedProcess> {
    interrupt::defer();
    // A file, since a pipe stays open for as long as any descendant lives.
    let mut log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).process_group(0);
    let start = Instant::now();
    let mut child = command.spawn().map_err(|error| {
        Error::machine(format!("{} cannot be started: {error}", command.get_program().display()))
            .hint("check that it may be run; a folder mounted `noexec` needs another TMPDIR")
    })?;
    let mut clock = SharedClock::start();
    let status = loop {
        match child.try_wait()? {
            None if clock.read() < timeout && interrupt::check().is_ok() && !should_stop() => {
                std::thread::sleep(
                    (start.elapsed() / 16)
                        .clamp(Duration::from_millis(1), Duration::from_millis(50)),
                );
            }
            status => break status,
        }
    };
    let duration = start.elapsed();
    // Descendants may lead groups of their own, as mpirun's ranks do. Only a live leader shows them.
    let leader = child.id().cast_signed();
    let others = if status.is_none() { descendants(leader) } else { Vec::new() };
    for process in [leader].into_iter().chain(others) {
        // SAFETY: it takes plain integers, and only fails for a process that leads no group.
        unsafe { libc::killpg(process, libc::SIGKILL) };
    }
    // A process that is stuck inside the driver does not die, so do not wait for it here.
    std::thread::spawn(move || child.wait());
    interrupt::check()?;
    Ok(EndedProcess {
        ending: status.map_or(Ending::TimedOut, ending),
        duration,
        output: tail(&mut log, most_output)?,
    })
}

/// Runs it in this process's own group and streams, and then ends whatever it left running.
pub(crate) fn run_and_clear_up(command: &mut Command) -> Result<Ending> {
    // SAFETY: it takes plain integers. Orphans now become our children, where they can be found.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
    let status = command.status()?;
    for process in descendants(std::process::id().cast_signed()) {
        // SAFETY: it takes plain integers.
        unsafe { libc::kill(process, libc::SIGKILL) };
    }
    Ok(ending(status))
}

/// Runs it with this process's terminal and no time limit. An interrupt is passed on to it.
pub(crate) fn run_in_foreground(command: &mut Command) -> Result<EndedProcess> {
    interrupt::defer();
    let start = Instant::now();
    let mut child = command.spawn().map_err(|error| cannot_run(command, &error))?;
    while child.try_wait()?.is_none() && interrupt::check().is_ok() {
        std::thread::sleep(Duration::from_millis(10));
    }
    if child.try_wait()?.is_none() {
        // SAFETY: it takes plain integers, and the child has not been reaped.
        unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) };
    }
    let ending = ending(child.wait()?);
    interrupt::check()?;
    Ok(EndedProcess { ending, duration: start.elapsed(), output: String::new() })
}

/// For a program that the user named.
pub fn cannot_run(command: &Command, error: &std::io::Error) -> Error {
    Error::input(format!("`{}` cannot be run: {error}", command.get_program().display()))
        .hint("check its name, and that it is on PATH")
}

fn ending(status: ExitStatus) -> Ending {
    status
        .code()
        .map_or_else(|| Ending::Signaled(status.signal().unwrap_or_default()), Ending::Exited)
}

fn descendants(ancestor: i32) -> Vec<i32> {
    let (parents, mut tree, mut next) = (parents(), vec![ancestor], 0);
    while let Some(&process) = tree.get(next) {
        tree.extend(
            parents.iter().filter(|(_, parent)| **parent == process).map(|(child, _)| *child),
        );
        next += 1;
    }
    tree.split_off(1)
}

fn parents() -> BTreeMap<i32, i32> {
    let parent_of = |entry: std::fs::DirEntry| {
        let process = entry.file_name().to_str()?.parse().ok()?;
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let stat =
            String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        Some((process, stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_of).collect()
}

fn tail(log: &mut File, most: u64) -> Result<String> {
    let length = log.seek(SeekFrom::End(0))?;
    log.seek(SeekFrom::Start(length.saturating_sub(most)))?;
    let mut bytes = Vec::new();
    log.take(most).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// Completes a sentence about the program.
impl fmt::Display for EndedProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ending {
            Ending::Exited(code) => write!(f, "exited with status {code}"),
            Ending::Signaled(signal) => write!(f, "crashed with signal {signal}"),
            Ending::TimedOut => write!(f, "did not finish in {} s", self.duration.as_secs()),
            Ending::NeverStarted => f.write_str("did not start"),
        }
    }
}

impl EndedProcess {
    pub(crate) fn was_refused_by_loader(&self) -> bool {
        let phrases = ["error while loading shared libraries", "' not found (required by"];
        phrases.iter().any(|phrase| self.output.contains(phrase))
    }

    /// What to do about a program that the dynamic loader refused to start.
    pub(crate) fn loader_hint(&self) -> String {
        match missing::loaded_library_in(&self.output) {
            Some(library) => missing::how_to_run_with(library),
            None => "build it on a system that is no newer than this one".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_with_a_neighbour_is_charged_at_most_half_of_the_time() {
        let start = Instant::now();
        let (mut clock, _neighbour) = (SharedClock::start(), SharedClock::start());
        std::thread::sleep(Duration::from_millis(20));
        let charged = clock.read();
        assert!(charged > Duration::ZERO && charged <= start.elapsed() / 2);
    }
}
