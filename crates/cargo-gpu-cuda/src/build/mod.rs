//! A checked build: lock, install, run cargo, and make sure of what it left behind.

pub(crate) mod compile_commands;
pub(crate) mod executables;
mod receipts;
mod report;

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use cargo_metadata::Artifact;
use gpu_cache::machine::MachineInputs;
use gpu_core::{Error, built, join, lock::LockedToolkit, vars};
use gpu_host::{
    env, files,
    lockfile::LockFile,
    setup::{Overrides, Setup},
};

use self::receipts::Finding;
pub(crate) use self::{
    receipts::{KernelCrate, package_name},
    report::{Bundled, Report},
};
use crate::{
    cargo::{self, Job},
    cli::BuildFlags,
    host::Host,
    provision::{Provisioner, Strictness},
    ui::Ui,
    workspace::Workspace,
};

/// A workspace whose lock is current and installed.
pub(crate) struct Builder<'a> {
    ui: &'a Ui,
    workspace: &'a Workspace,
    overrides: Overrides,
    pub(crate) lock: LockFile,
    pub(crate) locked: LockedToolkit,
    pub(crate) setup: Setup,
}

pub(crate) struct Built {
    pub(crate) crates: Vec<KernelCrate>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) library_folders: Vec<PathBuf>,
    pub(crate) jobs: Vec<Job>,
}

impl<'a> Builder<'a> {
    pub(crate) fn prepare(
        ui: &'a Ui,
        workspace: &'a Workspace,
        overrides: Overrides,
        strictness: Strictness,
    ) -> Result<Self> {
        let provisioner = Provisioner::new(ui, workspace.project.flags.is_offline())?;
        let (lock, setup) = provisioner.prepare(&workspace.project, &overrides, strictness)?;
        let locked = setup.locked.clone().context("the build has no locked toolkit")?;
        Ok(Self { ui, workspace, overrides, lock, locked, setup })
    }

    /// `cargo SUBCOMMAND` in the locked environment, with `host`'s variables as well.
    pub(crate) fn cargo(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        mut host: Host,
    ) -> Result<Command> {
        host.add_toolkit_for_cargo(&self.setup)?;
        let mut command = cargo::command(subcommand, &self.workspace.project.flags);
        command.args(flags.for_cargo()).envs(host.env).envs(self.variables());
        Ok(command)
    }

    /// Runs `cargo SUBCOMMAND`, and again if a kernel crate that cargo took for fresh is not.
    pub(crate) fn run(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        more: &[OsString],
    ) -> Result<Built> {
        self.announce(flags);
        let machine = MachineInputs::of(&self.setup);
        let mut jobs = Vec::new();
        let mut is_last_try = false;
        loop {
            let mut command =
                self.cargo(subcommand, flags, Host::new(None, BTreeMap::new(), None)?)?;
            command.args(more);
            let mut outputs = cargo::build(self.ui, command, &self.locked)?;
            jobs.append(&mut outputs.jobs);

            let (mut crates, mut is_current) = (Vec::new(), true);
            for finding in receipts::examine(self.workspace, &outputs, &machine)? {
                match finding {
                    Finding::Current(found) => crates.push(found),
                    Finding::Stale { error, .. } if is_last_try => return Err(error.into()),
                    Finding::Stale { package, why, stamp, .. } => {
                        self.ui.status("Stale", format!("{package}: {why}"));
                        files::remove(&stamp)?;
                        is_current = false;
                    }
                }
            }
            if is_current {
                outputs.failure.take().map_or(Ok(()), Err)?;
                crates.iter().for_each(|found| self.repeat_warnings(found));
                let mut library_folders = outputs.library_folders();
                library_folders.retain(|folder| !folder.ends_with(built::LIBRARY_FOLDER));
                library_folders.push(self.setup.environment.lib());
                return Ok(Built { crates, artifacts: outputs.artifacts, library_folders, jobs });
            }
            is_last_try = true;
        }
    }

    fn announce(&self, flags: &BuildFlags) {
        let selection = &self.setup.selection;
        self.ui.status("Toolkit", &self.setup.toolkit);
        self.ui.status("Targets", selection);
        // The build scripts show these too, but only to people.
        self.ui.keep_warnings(self.setup.off_lock.clone());
        let left_out = selection.left_out(&self.lock.lock.archs);
        if flags.is_release() && selection.is_local && !left_out.is_empty() {
            self.ui.warn(format!(
                "this release build is for the local GPUs, and leaves out {} of `archs`; \
                 `--arch locked` builds what the project ships",
                join(left_out, " and ")
            ));
        }
    }

    /// Build scripts track all but the first, which are therefore set only if a flag asks.
    fn variables(&self) -> Vec<(&'static str, OsString)> {
        let Overrides { arch, toolkit, lineinfo } = &self.overrides;
        let asked = [
            (vars::LOCK, Some(self.lock.path.clone().into())),
            (vars::ARCH, arch.clone().map(Into::into)),
            (vars::TOOLKIT, toolkit.clone().map(Into::into)),
            (vars::LINEINFO, lineinfo.then(|| "1".into())),
        ];
        let asked = asked.into_iter().filter_map(|(name, value)| Some((name, value?)));
        asked.chain(relative_folders(toolkit.as_deref())).collect()
    }

    /// Cargo shows a script's warnings only for packages on this machine's disk.
    fn repeat_warnings(&self, found: &KernelCrate) {
        if !found.id.repr.starts_with("path+") {
            found
                .built
                .warnings
                .iter()
                .for_each(|it| self.ui.warn(format!("{}: {it}", found.name)));
        }
    }
}

/// Scripts run in their package's folder, where a relative path would mean another place.
fn relative_folders(toolkit: Option<&str>) -> impl Iterator<Item = (&'static str, OsString)> {
    let toolkit = toolkit.map(str::to_owned).or_else(|| env::text(vars::TOOLKIT));
    let folders = [
        (vars::HOME, env::text(vars::HOME)),
        (vars::CACHE, env::text(vars::CACHE).filter(|_| env::is_on(vars::CACHE))),
        (vars::TOOLKIT, toolkit.filter(|it| it.contains('/'))),
    ];
    folders.into_iter().filter_map(|(name, folder)| {
        let folder = folder.filter(|it| !it.starts_with('/'))?;
        Some((name, std::path::absolute(folder).ok()?.into()))
    })
}

impl Built {
    /// No command takes a build without kernels for a success.
    pub(crate) fn require_kernels(&self) -> Result<(), Error> {
        if self.crates.iter().any(|found| !found.built.modules.is_empty()) {
            return Ok(());
        }
        let skipped = self.crates.iter().flat_map(|found| &found.built.skipped);
        let hint = match self.crates.is_empty() {
            true => "select a kernel crate with `-p` or `--workspace`, or turn on its feature",
            false => "add a target or a feature that one of the groups needs",
        };
        Err(Error::check("the build has no kernel in it")
            .notes(
                skipped
                    .map(|group| format!("group `{}` is skipped: {}", group.name, group.reason())),
            )
            .hint(hint))
    }
}
