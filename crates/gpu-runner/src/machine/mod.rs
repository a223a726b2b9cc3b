//! This machine as tests meet it: their variables, and the driver and libraries that those lead to.

pub mod env_flags;
pub mod gpus;
pub mod variables;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use gpu_bundle::LockInUse;
use gpu_core::{
    Error,
    digest::Digest,
    lock,
    machine::{Driver, DriverState, Gpu},
    vars,
};
use gpu_host::{
    driver, env,
    project::Project,
    search_path::LIBRARY_PATH,
    setup::Setup,
    store::{Prefix, Store},
};
use gpu_probe::{
    Prober,
    pinned::{PinnedLibrary, check_pinned},
    snapshot::Snapshot,
};

use gpu_process::Supervisor;

use self::variables::Variables;
use crate::{
    child::{self, ChildTask},
    listener::RunListener,
};

#[derive(Clone)]
pub struct Machine {
    pub supervisor: Supervisor,
    store: Store,
    /// The root of the project that the command works on, if there is one.
    project: Option<PathBuf>,
    /// Those of the pinned libraries that can be asked for their version.
    pub pinned: Vec<PinnedLibrary>,
    /// Where all the pinned libraries are.
    libraries: Option<Prefix>,
    pub variables: Variables,
}

impl Machine {
    pub fn new(
        supervisor: &Supervisor,
        in_use: Option<&LockInUse>,
        env: BTreeMap<String, String>,
        project: Option<&Path>,
    ) -> Result<Self> {
        let mut machine = Self {
            supervisor: supervisor.clone(),
            store: Store::locate()?,
            project: project.map(Path::to_owned),
            pinned: Vec::new(),
            libraries: None,
            variables: Variables::from(env),
        };
        if let Some(LockInUse { lock, toolkit: locked }) = in_use
            && let Some(prefix) = machine.store.libraries(locked)
        {
            prefix.mark_used();
            let folder = prefix.library_folder();
            let pins = lock.requirements.libraries.iter().filter(|(_, pin)| !pin.headers_only);
            machine.pinned.extend(pins.filter_map(|(name, _)| {
                let library = name.as_str().parse().ok()?;
                let version = lock::version_in(&locked.libraries, name.package())?.to_owned();
                Some(PinnedLibrary { library, version, folder: folder.clone() })
            }));
            machine.libraries = Some(prefix);
            machine.variables.prepend(LIBRARY_PATH, [folder])?;
        }
        Ok(machine)
    }

    /// This program again, with the variables of a test.
    pub(crate) fn this_program(&self) -> Result<Command> {
        Ok(self.variables.command(std::env::current_exe()?)?)
    }

    pub fn prober(&self) -> Result<Prober> {
        let (program, arguments) = (std::env::current_exe()?, &[child::COMMAND, child::PROBE]);
        Ok(Prober::new(self.supervisor.clone(), program, arguments).envs(&self.variables.0))
    }

    pub fn driver(&self) -> Result<Driver> {
        if self.variables.0.is_empty() {
            return Ok(driver::probe().clone());
        }
        // The loader reads its path at start-up, so only a new program sees what tests will.
        let (command, timeout) = (self.this_program()?, env::probe_timeout());
        let mut reply = child::ask(&self.supervisor, command, &ChildTask::Driver, timeout)?;
        let unusable = || Driver::unusable(DriverState::Failed(reply.process.to_string()));
        Ok(reply.answers.pop().unwrap_or_else(unusable))
    }

    /// Lets a program start that links the environment's libraries, or the driver.
    pub fn add_libraries_for_running(&mut self, setup: &Setup) -> Result<()> {
        self.variables.prepend(LIBRARY_PATH, setup.environment.run_folders())?;
        if let Some(stub_folder) = setup.environment.driver_stub_folder()
            && matches!(self.driver()?.state, DriverState::Missing(why) if why.contains("No such file"))
        {
            self.variables.add_driver_stub(&stub_folder)?;
        }
        Ok(())
    }

    /// The value of `CUDA_VISIBLE_DEVICES` that leaves only this GPU. An entry of the list is
    /// right for an index, a UUID and a MIG instance alike.
    pub fn selecting(&self, gpu: &Gpu) -> String {
        let list = self
            .variables
            .get("CUDA_VISIBLE_DEVICES")
            .map(|list| list.to_string_lossy().into_owned());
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
                Digest::new(root.as_os_str().as_encoded_bytes()).short()
            ),
            None => "snapshot.json".to_owned(),
        })
    }

    /// The named one; else that of the project that the command runs in; else the machine's.
    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        let discover = || Some(Project::discover(None).ok()??.root);
        let root = self.project.clone().or_else(discover);
        let own = root.map(|root| self.default_snapshot(Some(&root))).filter(|path| path.exists());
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
