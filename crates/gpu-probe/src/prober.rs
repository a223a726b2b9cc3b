//! The parent's side of a probe: starts the child, waits for its answer and ends it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, BufRead, BufReader},
    os::{
        fd::OwnedFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use gpu_host::env;
use serde::de::DeserializeOwned;

use crate::protocol::{ProbeResult, Question};

/// Starts the children that load foreign libraries.
#[derive(Debug, Clone)]
pub struct Prober {
    program: PathBuf,
    args: &'static [&'static str],
    env: BTreeMap<OsString, OsString>,
}

impl Prober {
    /// The child is `program` with `args` and then a question, which it must pass to `serve`.
    pub fn new(program: PathBuf, args: &'static [&'static str]) -> Self {
        Self { program, args, env: BTreeMap::new() }
    }

    /// Adds variables to those of this process. Every search and every load obeys them.
    #[must_use]
    pub fn envs(
        mut self,
        env: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// A prober whose loader looks in `folder` before any other.
    pub(crate) fn preferring(&self, folder: &Path) -> Self {
        let name = OsString::from("LD_LIBRARY_PATH");
        let old = self.env.get(&name).cloned().or_else(|| std::env::var_os(&name));
        let mut path = folder.as_os_str().to_owned();
        // An empty entry would mean the current folder.
        if let Some(old) = old.filter(|old| !old.is_empty()) {
            path.extend([":".into(), old]);
        }
        self.clone().envs([(name, path)])
    }

    /// A command that runs `program` with the added variables.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.envs(&self.env);
        command
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, question: &Question) -> ProbeResult<T> {
        let timeout = env::probe_timeout();
        let (mut child, socket) = self
            .start(question, timeout)
            .map_err(|error| format!("could not be probed: {error}"))?;
        let mut answer = String::new();
        let read = BufReader::new(&socket).read_line(&mut answer);
        // SAFETY: `killpg` takes no pointer. The child leads its own group and is not yet reaped,
        // so its id cannot have passed to another process.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
        if let Ok(0) = read {
            return Err(cause_of_death(&mut child));
        }
        // A process that is stuck inside the driver does not die, so do not wait for it here.
        thread::spawn(move || child.wait());
        read.map_err(|_| format!("did not answer in {} s", timeout.as_secs()))?;
        serde_json::from_str(&answer)
            .map_err(|error| format!("gave an unreadable answer: {error}"))?
    }

    /// The child answers on a socket that is its stdin, since libraries print to stdout and stderr.
    fn start(&self, question: &Question, timeout: Duration) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(timeout.max(Duration::from_millis(1))))?;
        let child = self
            .command(&self.program)
            .args(self.args)
            .arg(serde_json::to_string(question)?)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok((child, ours))
    }
}

fn cause_of_death(child: &mut Child) -> String {
    match child.wait().map(|status| (status.code(), status.signal())) {
        Ok((Some(code), _)) => format!("exited with status {code}"),
        Ok((_, Some(signal))) => format!("crashed with signal {signal}"),
        _ => "ended without an answer".to_owned(),
    }
}
