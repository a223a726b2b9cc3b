//! A project whose lock is current and installed.

use anyhow::{Context, Result};
use gpu_bundle::LockInUse;
use gpu_core::{Error, built, join, old_driver, target_selection::Selection, vars};
use gpu_host::{
    driver, env,
    lockfile::LockFile,
    setup::{self, Overrides, ProjectPins, Setup},
};

use super::verified::CheckedPackage;
use crate::{
    project::LoadedProject,
    provision::{Provisioner, Strictness, refuse_kernels_off},
    ui::Ui,
};

#[derive(Clone)]
pub(crate) struct Prepared<'a> {
    pub(crate) ui: &'a Ui,
    pub(crate) project: &'a LoadedProject,
    pub(super) overrides: Overrides,
    pub(super) is_for_bundle: bool,
    pub(super) lock: LockFile,
    pub(crate) in_use: LockInUse,
    /// Its targets are those of a build that is no release. A build has its own.
    pub(crate) setup: Setup,
}

impl<'a> Prepared<'a> {
    pub(crate) fn new(
        ui: &'a Ui,
        project: &'a LoadedProject,
        overrides: Overrides,
        strictness: Strictness,
    ) -> Result<Self> {
        refuse_kernels_off()?;
        let provisioner = Provisioner::new(ui, project.flags.is_offline())?;
        let (lock, setup) = provisioner.prepare(project, &overrides, strictness)?;
        let toolkit = setup.locked.clone().context("the build has no locked toolkit")?;
        let in_use = LockInUse { lock: lock.lock.clone(), toolkit };
        Ok(Self { ui, project, overrides, is_for_bundle: false, lock, in_use, setup })
    }

    /// For code that runs elsewhere, and is taken there for what the project ships.
    pub(crate) fn for_bundle(
        ui: &'a Ui,
        project: &'a LoadedProject,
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
        let prepared = Self::new(ui, project, overrides, Strictness::Refuse("a bundle"))?;
        Ok(Self { is_for_bundle: true, ..prepared })
    }

    /// With the targets of a build that is a release, or is not.
    pub(crate) fn setup_for(&self, is_release: bool) -> Result<Setup> {
        let overrides = Overrides { is_release, ..self.overrides.clone() };
        let support = &self.setup.toolkit.facts.support;
        let selection = setup::select(&overrides, ProjectPins::Lock(&self.lock), support)?;
        Ok(Setup { selection, ..self.setup.clone() })
    }

    pub(super) fn announce(&self, selection: &Selection, is_release: bool) {
        self.ui.status("Toolkit", &self.setup.toolkit);
        self.ui.status("Targets", selection);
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

    /// A script that cargo took for fresh may have run on another machine, or with another driver.
    pub(super) fn warn_of_old_driver(&self, packages: &[CheckedPackage]) {
        let Some(driver) = driver::probe_if_older_than(self.setup.toolkit.release()) else {
            return;
        };
        for CheckedPackage { built, .. } in packages {
            let warnings = old_driver::warnings(&built.modules, driver);
            self.ui.warn_all(warnings.iter().filter(|warning| !built.warnings.contains(warning)));
        }
    }

    /// What holds for every kernel of the build.
    pub(super) fn caveats(&self) -> Vec<String> {
        let quick = self.setup.is_quick.then(|| built::QUICK_WARNING.to_owned());
        self.setup.off_lock.iter().cloned().chain(quick).collect()
    }
}
