//! The parent's side of a probe: starts the child, waits for its answer and ends it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use gpu_host::env;
use serde::de::DeserializeOwned;

use crate::{
    mailbox::Mailbox,
    protocol::{ProbeResult, Question},
};

/// Starts the children that load foreign libraries.
#[derive(Debug, Clone)]
pub struct Prober {
    program: PathBuf,
    args: &'static [&'static str],
    env: BTreeMap<OsString, OsString>,
}

impl Prober {
    /// The child is `program` with `args` and then an address, which it must pass to `serve`.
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
        self.ask_child(question)
            .unwrap_or_else(|error| Err(format!("could not be probed: {error}")))
    }

    fn ask_child<T: DeserializeOwned>(&self, question: &Question) -> io::Result<ProbeResult<T>> {
        let mailbox = Mailbox::new(question)?;
        let mut command = self.command(&self.program);
        command.args(self.args).arg(mailbox.address()).process_group(0);
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = child.id().cast_signed();
        // A process that is stuck inside the driver does not die, so another thread waits for it.
        let (send_status, status) = mpsc::channel();
        thread::spawn(move || send_status.send(child.wait()));
        let timeout = env::probe_timeout();
        let status = status.recv_timeout(timeout).ok().transpose()?;
        // SAFETY: `killpg` takes no pointer. A group's id is not given out again while it has a member.
        unsafe { libc::killpg(group, libc::SIGKILL) };
        let fault = match status.map(|status| (status.code(), status.signal())) {
            None => format!("did not answer in {} s", timeout.as_secs()),
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((None, signal)) => format!("crashed with signal {}", signal.unwrap_or_default()),
        };
        Ok(mailbox.answers()?.pop().unwrap_or(Err(fault)))
    }
}
