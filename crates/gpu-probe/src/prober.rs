//! The parent's side of a probe: starts the child, waits for its answer and ends it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_core::{Result, ending::Ending};
use gpu_host::{
    cmd, env,
    search_path::{LIBRARY_PATH, SearchPath},
};
use gpu_process::{Supervisor, mailbox::Mailbox};
use serde::de::DeserializeOwned;

use crate::protocol::{ProbeResult, Question};

/// Starts the children that load foreign libraries.
#[derive(Debug, Clone)]
pub struct Prober {
    supervisor: Supervisor,
    program: PathBuf,
    args: &'static [&'static str],
    env: BTreeMap<OsString, OsString>,
}

impl Prober {
    /// The child is `program` with `args` and then an address, which it must pass to `serve`.
    pub fn new(supervisor: Supervisor, program: PathBuf, args: &'static [&'static str]) -> Self {
        Self { supervisor, program, args, env: BTreeMap::new() }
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
        let old = self.env.get(&OsString::from(LIBRARY_PATH)).cloned();
        let old = SearchPath::parse(old.or_else(|| std::env::var_os(LIBRARY_PATH)));
        // The loader cannot search a folder with `:` in its name.
        let path = old.prepend([folder.to_owned()]).join().ok();
        self.clone().envs(path.map(|path| (LIBRARY_PATH, path)))
    }

    /// A command that runs `program` with the added variables.
    pub(crate) fn command(&self, program: &Path) -> io::Result<Command> {
        let mut command = cmd!("{program}")?;
        command.envs(&self.env);
        Ok(command)
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, question: &Question) -> ProbeResult<T> {
        let answer = self.ask_child(question);
        answer.unwrap_or_else(|error| Err(format!("could not be probed: {}", error.message)))
    }

    fn ask_child<T: DeserializeOwned>(&self, question: &Question) -> Result<ProbeResult<T>> {
        let (mailbox, timeout) = (Mailbox::new(question)?, env::probe_timeout());
        let mut command = self.command(&self.program)?;
        let ended = self.supervisor.run(command.args(self.args).arg(mailbox.address()), timeout)?;
        let fault = match ended.ending {
            Ending::TimedOut => format!("did not answer in {} s", timeout.as_secs()),
            _ => ended.to_string(),
        };
        Ok(mailbox.answers()?.pop().unwrap_or(Err(fault)))
    }
}
