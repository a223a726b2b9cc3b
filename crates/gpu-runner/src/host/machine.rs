//! The variables that tests get, and the driver and libraries that those lead to.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use gpu_core::{
    Error,
    digest::Digest,
    lock::{self, Lock, LockedToolkit},
    machine::{Driver, DriverState, Gpu},
    vars,
};
use gpu_host::{
    driver, env,
    store::{Prefix, Store},
};
use gpu_probe::{
    Prober,
    pinned::{PinnedLibrary, check_pinned},
    snapshot::Snapshot,
};

use super::variables;
use crate::{
    child::{self, ChildTask},
    listener::RunListener,
};

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// A lock, and the entry of it that is in use.
#[derive(Clone)]
pub struct LockInUse {
    pub lock: Lock,
    pub toolkit: LockedToolkit,
}

pub struct TestHost {
    store: Store,
    /// The root of the project that the command works on, if there is one.
    project: Option<PathBuf>,
    /// Those of the pinned libraries that can be asked for their version.
    pub pinned: Vec<PinnedLibrary>,
    /// Where all the pinned libraries are.
    libraries: Option<Prefix>,
    /// What tests get on top of this process's variables.
    pub env: BTreeMap<String, OsString>,
}

impl TestHost {
    pub fn new(
        in_use: Option<&LockInUse>,
        env: BTreeMap<String, String>,
        project: Option<&Path>,
    ) -> Result<Self> {
        let env = env.into_iter().map(|(name, value)| (name, value.into())).collect();
        let mut host = Self {
            store: Store::locate()?,
            project: project.map(Path::to_owned),
            pinned: Vec::new(),
            libraries: None,
            env,
        };
        if let Some(LockInUse { lock, toolkit: locked }) = in_use
            && let Some(prefix) = host.store.libraries(locked)
        {
            prefix.mark_used();
            let folder = prefix.library_folder();
            let pins = lock.requirements.libraries.iter().filter(|(_, pin)| !pin.headers_only);
            host.pinned.extend(pins.filter_map(|(name, _)| {
                let library = name.as_str().parse().ok()?;
                let version = lock::version_in(&locked.libraries, name.package())?.to_owned();
                Some(PinnedLibrary { library, version, folder: folder.clone() })
            }));
            host.libraries = Some(prefix);
            host.prepend(LIBRARY_PATH, [folder])?;
        }
        Ok(host)
    }

    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.env.get(name).cloned().or_else(|| std::env::var_os(name))
    }

    /// Puts folders first in a list such as `PATH`.
    pub fn prepend(
        &mut self,
        name: &str,
        folders: impl IntoIterator<Item = PathBuf>,
    ) -> Result<()> {
        let folders: Vec<_> = folders.into_iter().collect();
        let old = self.variable(name).unwrap_or_default();
        // An empty entry would mean the current folder.
        let old = std::env::split_paths(&old)
            .filter(|entry| entry != Path::new("") && !folders.contains(entry));
        let list = std::env::join_paths(folders.iter().cloned().chain(old)).map_err(|_| {
            Error::machine(format!("{name} cannot hold a folder with `:` in its name"))
                .notes(folders.iter().map(|folder| folder.display().to_string()))
                .hint(format!("move it; for the store, set {}", vars::HOME))
        })?;
        self.env.insert(name.to_owned(), list);
        Ok(())
    }

    /// A program with the variables of a test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        variables::forget_own_package(&mut command);
        command.envs(&self.env);
        command
    }

    pub fn prober(&self) -> Result<Prober> {
        Ok(Prober::new(std::env::current_exe()?, &[child::COMMAND, child::PROBE]).envs(&self.env))
    }

    pub fn driver(&self) -> Result<Driver> {
        if self.env.is_empty() {
            return Ok(driver::probe().clone());
        }
        // The loader reads its path at start-up, so only a new program sees what tests will.
        let command = self.command(std::env::current_exe()?);
        let mut reply = child::ask(command, &ChildTask::Driver, env::probe_timeout())?;
        let unusable = || Driver::unusable(DriverState::Failed(reply.ended.to_string()));
        Ok(reply.answers.pop().unwrap_or_else(unusable))
    }

    /// The value of `CUDA_VISIBLE_DEVICES` that leaves only this GPU. An entry of the list is
    /// right for an index, a UUID and a MIG instance alike.
    pub fn selecting(&self, gpu: &Gpu) -> String {
        let list =
            self.variable("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
        let entry = list.and_then(|list| Some(list.split(',').nth(gpu.index)?.trim().to_owned()));
        entry.unwrap_or_else(|| gpu.index.to_string())
    }

    /// Where `lock --from-host` writes. A project has its own, since its `env` and its pinned
    /// libraries decide what the loader picks.
    pub fn snapshot_path(&self) -> PathBuf {
        env::path(vars::SNAPSHOT).unwrap_or_else(|| self.default_snapshot(self.project.as_deref()))
    }

    fn default_snapshot(&self, project: Option<&Path>) -> PathBuf {
        self.store.root().join(match project {
            Some(root) => format!(
                "snapshots/{}.json",
                Digest::of(root.as_os_str().as_encoded_bytes()).short()
            ),
            None => "snapshot.json".to_owned(),
        })
    }

    /// The named one; else that of the project that the command runs in; else the machine's.
    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        let here = std::env::current_dir().unwrap_or_default();
        let projects =
            self.project.as_deref().map_or(here.ancestors().collect(), |root| vec![root]);
        let own = projects
            .into_iter()
            .map(|root| self.default_snapshot(Some(root)))
            .find(|path| path.exists());
        let path = env::path(vars::SNAPSHOT).or(own).unwrap_or_else(|| self.default_snapshot(None));
        match Snapshot::read(&path)? {
            None if env::path(vars::SNAPSHOT).is_some() => {
                Err(Error::machine(format!("the snapshot {} does not exist", path.display()))
                    .hint(format!(
                        "take it with `cargo gpu lock --from-host`, or unset {}",
                        vars::SNAPSHOT
                    ))
                    .into())
            }
            snapshot => Ok(snapshot),
        }
    }

    /// Fails unless the pinned libraries are installed, and are what programs would load.
    pub fn check_pinned(&self) -> Result<()> {
        check_pinned(&self.prober()?, &self.pinned)?;
        if self.libraries.as_ref().is_some_and(|prefix| !prefix.is_complete()) {
            let error = Error::machine("the pinned libraries are not installed");
            return Err(error.hint("run `cargo gpu sync`").into());
        }
        Ok(())
    }

    /// Fails if a library is off the lock or the snapshot. Returns whether there is a snapshot.
    pub fn check_libraries(&self, listener: &dyn RunListener) -> Result<bool> {
        let (prober, snapshot) = (self.prober()?, self.snapshot()?);
        let _activity = listener.begin("Checking", "libraries", None);
        self.check_pinned()?;
        if let Some(snapshot) = &snapshot {
            snapshot.check(&prober, &self.pinned)?;
        }
        Ok(snapshot.is_some())
    }
}
