//! Locks and installs, and runs cargo until what it left behind is current.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use gpu_cache::machine::MachineInputs;
use gpu_core::{Error, built, join, line_info::LineInfo, vars};
use gpu_host::{
    env, files,
    setup::{Overrides, Setup},
};
use gpu_runner::{
    command_line::CommandLine,
    host::machine::{LockInUse, TestHost},
};

use super::{
    editor, executables,
    guard::OutputGuard,
    receipts::{self, KernelCrate, ReceiptCheck},
    verified::VerifiedBuild,
};
use crate::{
    cargo::{self, MessageFormat},
    flags::BuildFlags,
    provision::{Provisioner, Strictness, refuse_kernels_off},
    ui::Ui,
    workspace::Workspace,
};

/// A workspace whose lock is current and installed.
pub(crate) struct Builder<'a> {
    ui: &'a Ui,
    pub(crate) workspace: &'a Workspace,
    overrides: Overrides,
    lock_path: PathBuf,
    pub(crate) in_use: LockInUse,
    pub(crate) setup: Setup,
    /// More variables for cargo, which build scripts may read.
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) message_format: MessageFormat,
}

impl<'a> Builder<'a> {
    pub(crate) fn prepare(
        ui: &'a Ui,
        workspace: &'a Workspace,
        overrides: Overrides,
        strictness: Strictness,
    ) -> Result<Self> {
        refuse_kernels_off()?;
        let provisioner = Provisioner::new(ui, workspace.project.flags.is_offline())?;
        let (lock, setup) = provisioner.prepare(&workspace.project, &overrides, strictness)?;
        let toolkit = setup.locked.clone().context("the build has no locked toolkit")?;
        let in_use = LockInUse { lock: lock.lock, toolkit };
        Ok(Self {
            ui,
            workspace,
            overrides,
            lock_path: lock.path,
            in_use,
            setup,
            env: BTreeMap::new(),
            message_format: MessageFormat::Human,
        })
    }

    /// For code that runs elsewhere, and is taken there for what the project ships.
    pub(crate) fn prepare_for_bundle(
        ui: &'a Ui,
        workspace: &'a Workspace,
        mut overrides: Overrides,
    ) -> Result<Self> {
        if overrides.is_quick || env::is_on(vars::QUICK) {
            let error = Error::input("a bundle cannot have the code of `--quick`");
            return Err(error
                .hint("leave out `--quick`, which is for this machine's edit loop")
                .into());
        }
        overrides.default_to_locked();
        Self::prepare(ui, workspace, overrides, Strictness::Refuse("a bundle"))
    }

    /// `cargo SUBCOMMAND` in the locked environment, with `host`'s variables as well.
    pub(crate) fn cargo(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        mut host: TestHost,
    ) -> Result<Command> {
        host.add_toolkit_for_cargo(&self.setup)?;
        let mut command = cargo::command(subcommand, &self.workspace.project.flags);
        command.args(flags.for_cargo().0).envs(host.env).envs(self.variables());
        Ok(command)
    }

    /// Runs `cargo SUBCOMMAND`, and again if a kernel crate that cargo took for fresh is not.
    pub(crate) fn run(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        more: &CommandLine,
    ) -> Result<VerifiedBuild> {
        self.announce(flags);
        let mut guard = OutputGuard::lock(&self.workspace.target_folder(flags), self.ui)?;
        let machine = MachineInputs::of(&self.setup);
        let mut jobs = Vec::new();
        let mut is_last_try = false;
        loop {
            let mut command =
                self.cargo(subcommand, flags, TestHost::new(None, self.env.clone(), None)?)?;
            command.args(&more.0);
            let mut outputs =
                cargo::build(self.ui, command, &self.in_use.toolkit, self.message_format)?;
            if let Some(failure) = outputs.script_failure {
                editor::show_failure(self.ui, self.workspace, self.message_format, &failure);
                return Err(failure.error.into());
            }
            jobs.append(&mut outputs.jobs);

            let (mut crates, mut is_current) = (Vec::new(), true);
            for check in receipts::examine(self.workspace, &outputs, &machine, &mut guard)? {
                match check {
                    ReceiptCheck::Current(found) => crates.push(found),
                    ReceiptCheck::Stale { error, .. } if is_last_try => return Err(error.into()),
                    ReceiptCheck::Stale { package, why, stamp, .. } => {
                        self.ui.status("Stale", format!("{package}: {why}"));
                        files::remove(&stamp)?;
                        is_current = false;
                    }
                }
            }
            if is_current {
                editor::show_warnings(self.ui, self.workspace, self.message_format, &crates);
                if let Some(error) = outputs.failure {
                    return Err(error.into());
                }
                self.repeat_warnings(&crates);
                let mut library_folders = outputs.library_folders();
                library_folders.retain(|folder| !folder.ends_with(built::LIBRARY_FOLDER));
                library_folders.push(self.setup.environment.lib());
                return Ok(VerifiedBuild {
                    executables: executables::examine(&outputs.artifacts, &crates)?,
                    crates,
                    artifacts: outputs.artifacts,
                    scripts: outputs.scripts,
                    library_folders,
                    jobs,
                    guard,
                });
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
        if self.setup.is_quick {
            self.ui.keep_warnings(vec![built::QUICK_WARNING.to_owned()]);
        }
        let left_out = selection.left_out(&self.in_use.lock.archs);
        if flags.is_release() && selection.is_local && !left_out.is_empty() {
            self.ui.warn(format!(
                "this release build is for the local GPUs, and leaves out {} of `archs`; \
                 `--arch locked` builds what the project ships",
                join(left_out, " and ")
            ));
        }
    }

    /// Build scripts track all but the first two, so those are set only if a flag asks.
    fn variables(&self) -> Vec<(&'static str, OsString)> {
        let Overrides { arch, toolkit, line_info, is_quick } = &self.overrides;
        let switch = |is_on: bool| is_on.then(|| "1".into());
        let has_list = matches!(line_info, LineInfo::Sources(_));
        let asked = [
            (vars::LOCK, Some(self.lock_path.clone().into())),
            (vars::MAY_WRITE, switch(!self.workspace.project.flags.is_locked())),
            (vars::ARCH, arch.clone().map(Into::into)),
            (vars::TOOLKIT, toolkit.clone().map(Into::into)),
            (vars::LINEINFO, switch(*line_info == LineInfo::Everywhere)),
            (vars::LINEINFO_SOURCES, has_list.then(|| line_info.to_string().into())),
            (vars::QUICK, switch(*is_quick)),
        ];
        let asked = asked.into_iter().filter_map(|(name, value)| Some((name, value?)));
        asked.chain(relative_folders(toolkit.as_deref())).collect()
    }

    /// Cargo shows a script's warnings only for packages on this machine's disk.
    fn repeat_warnings(&self, crates: &[KernelCrate]) {
        for KernelCrate { name, built, .. } in crates.iter().filter(|found| !found.is_local()) {
            self.ui.warn_all(built.warnings.iter().map(|warning| format!("{name}: {warning}")));
        }
    }
}

/// Scripts run in their package's folder, where a relative path would mean another place.
fn relative_folders(toolkit: Option<&str>) -> impl Iterator<Item = (&'static str, OsString)> {
    let toolkit = toolkit.map(str::to_owned).or_else(|| env::text(vars::TOOLKIT));
    let folders = [
        (vars::HOME, env::text(vars::HOME)),
        (vars::CACHE, env::text(vars::CACHE).filter(|_| env::is_on(vars::CACHE))),
        (vars::TOOLKIT, toolkit.filter(|name| name.contains('/'))),
    ];
    folders.into_iter().filter_map(|(name, folder)| {
        let folder = folder.filter(|folder| !folder.starts_with('/'))?;
        Some((name, std::path::absolute(folder).ok()?.into()))
    })
}
