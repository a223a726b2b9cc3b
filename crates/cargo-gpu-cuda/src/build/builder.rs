//! Locks and installs, and runs cargo until what it left behind is current.

use std::{collections::BTreeMap, ffi::OsString, process::Command};

use anyhow::{Context, Result};
use gpu_bundle::LockInUse;
use gpu_cache::machine::MachineInputs;
use gpu_core::{
    Error, built, join, line_info::LineInfo, old_driver, target_selection::Selection, vars,
};
use gpu_host::{
    driver, env, files,
    lockfile::{self, LockFile},
    setup::{self, Overrides, ProjectPins, Setup},
};
use gpu_runner::machine::variables::Variables;

use super::{
    editor, executables,
    guard::OutputGuard,
    output_folders::OutputFolders,
    receipts::{self, KernelCrate, ReceiptCheck},
    verified::VerifiedBuild,
};
use crate::{
    cargo::{self, CargoConfig, CommandLine, MessageFormat},
    flags::BuildFlags,
    provision::{Provisioner, Strictness, refuse_kernels_off},
    ui::Ui,
    workspace::Workspace,
};

/// A workspace whose lock is current and installed.
pub(crate) struct Builder<'a> {
    pub(crate) ui: &'a Ui,
    pub(crate) workspace: &'a Workspace,
    overrides: Overrides,
    pub(super) is_for_bundle: bool,
    lock: LockFile,
    pub(crate) in_use: LockInUse,
    /// Its targets are those of a build that is no release. [`VerifiedBuild`] has a build's own.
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
        let in_use = LockInUse { lock: lock.lock.clone(), toolkit };
        Ok(Self {
            ui,
            workspace,
            overrides,
            is_for_bundle: false,
            lock,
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
            let error = Error::input(
                "a bundle cannot be built with `--quick`, whose code is not what ships",
            );
            return Err(error
                .hint("leave out `--quick`, which is for this machine's edit loop")
                .into());
        }
        overrides.default_to_locked();
        let builder = Self::prepare(ui, workspace, overrides, Strictness::Refuse("a bundle"))?;
        Ok(Self { is_for_bundle: true, ..builder })
    }

    /// `cargo SUBCOMMAND` in the locked environment, with these variables as well.
    pub(crate) fn cargo(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        mut variables: Variables,
    ) -> Result<Command> {
        variables.add_toolkit_for_cargo(&self.setup)?;
        let mut command = cargo::command(subcommand, &self.workspace.project.flags, &variables)?;
        command.args(flags.for_cargo().0).envs(self.variables());
        Ok(command)
    }

    /// Runs `cargo SUBCOMMAND`, and again if a kernel crate that cargo took for fresh is not.
    pub(crate) fn run(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        more: &CommandLine,
    ) -> Result<VerifiedBuild> {
        let profile = flags.profile().unwrap_or(match subcommand {
            "test" | "bench" => subcommand,
            _ => "dev",
        });
        let is_release = self.is_release(profile)?;
        let overrides = Overrides { is_release, ..self.overrides.clone() };
        let support = &self.setup.toolkit.facts.support;
        let selection = setup::select(&overrides, ProjectPins::Lock(&self.lock), support)?;
        self.announce(&selection, is_release);
        let mut guard = OutputGuard::lock(&self.workspace.target_folder(flags), self.ui)?;
        let machine =
            MachineInputs::new(&Setup { selection: selection.clone(), ..self.setup.clone() });
        let mut jobs = Vec::new();
        let mut is_last_try = false;
        loop {
            let mut command = self.cargo(subcommand, flags, self.env.clone().into())?;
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
                self.warn_of_old_driver(&crates);
                let mut library_folders = outputs.library_folders();
                library_folders.retain(|folder| !folder.ends_with(built::LIBRARY_FOLDER));
                library_folders.push(self.setup.environment.lib());
                return Ok(VerifiedBuild {
                    executables: executables::examine(&outputs.artifacts, &crates)?,
                    crates,
                    artifacts: outputs.artifacts,
                    scripts: outputs.scripts,
                    library_folders,
                    folders: self.output_folders(flags, profile),
                    selection,
                    jobs,
                    guard,
                });
            }
            is_last_try = true;
        }
    }

    /// Build scripts get the same answer from cargo.
    fn is_release(&self, profile: &str) -> Result<bool> {
        let manifest = lockfile::read_text(&self.workspace.project.root.join("Cargo.toml"))?;
        Ok(CargoConfig::load()?.is_release(profile, &toml::from_str(&manifest)?))
    }

    fn announce(&self, selection: &Selection, is_release: bool) {
        self.ui.status("Toolkit", &self.setup.toolkit);
        self.ui.status("Targets", selection);
        // The build scripts show these too, but only to people.
        self.ui.keep_warnings(self.setup.off_lock.clone());
        if self.setup.is_quick {
            self.ui.keep_warnings(vec![built::QUICK_WARNING.to_owned()]);
        }
        let left_out = selection.left_out(&self.in_use.lock.archs);
        let is_named = self.overrides.named_targets().is_some();
        if is_release && is_named && selection.is_local && !left_out.is_empty() {
            self.ui.warn(format!(
                "this release build is for the local GPUs, and leaves out {} of `archs`; \
                 `--arch locked` builds what the project ships",
                join(left_out, " and ")
            ));
        }
    }

    /// Build scripts track all but the first two, so those are set only if a flag asks.
    fn variables(&self) -> Vec<(&'static str, OsString)> {
        let Overrides { arch, toolkit, line_info, is_quick, is_release: _ } = &self.overrides;
        let switch = |is_on: bool| is_on.then(|| "1".into());
        let has_list = matches!(line_info, LineInfo::Sources(_));
        let asked = [
            (vars::LOCK, Some(self.lock.path.clone().into())),
            (vars::MAY_WRITE, switch(!self.workspace.project.flags.is_locked())),
            (vars::ARCH, arch.clone().map(Into::into)),
            (vars::TOOLKIT, toolkit.clone().map(Into::into)),
            (vars::LINEINFO, switch(*line_info == LineInfo::Everywhere)),
            (vars::LINEINFO_SOURCES, has_list.then(|| line_info.to_string().into())),
            (vars::QUICK, switch(*is_quick)),
        ];
        let asked = asked.into_iter().filter_map(|(name, value)| Some((name, value?)));
        asked.chain(absolute_folder_variables(toolkit.as_deref())).collect()
    }

    fn output_folders(&self, flags: &BuildFlags, profile: &str) -> OutputFolders {
        let metadata = &self.workspace.metadata;
        let build = metadata.build_directory.clone().map(Into::into);
        OutputFolders::new(self.workspace.target_folder(flags), build, profile)
    }

    /// A script that cargo took for fresh may have run on another machine, or with another driver.
    fn warn_of_old_driver(&self, crates: &[KernelCrate]) {
        let Some(driver) = driver::probe_if_older_than(self.setup.toolkit.release()) else {
            return;
        };
        for KernelCrate { built, .. } in crates {
            let warnings = old_driver::warnings(&built.modules, driver);
            self.ui.warn_all(warnings.iter().filter(|warning| !built.warnings.contains(warning)));
        }
    }

    /// Cargo shows a script's warnings only for packages on this machine's disk.
    fn repeat_warnings(&self, crates: &[KernelCrate]) {
        for KernelCrate { name, built, .. } in crates.iter().filter(|found| !found.is_local()) {
            self.ui.warn_all(built.warnings.iter().map(|warning| format!("{name}: {warning}")));
        }
    }
}

/// Scripts run in their package's folder, where a relative path would mean another place.
fn absolute_folder_variables(
    toolkit: Option<&str>,
) -> impl Iterator<Item = (&'static str, OsString)> {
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
