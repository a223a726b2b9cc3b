//! Brings the lock in line with the policy, and the store in line with the lock.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use gpu_bundle::Bundle;
use gpu_core::{
    Error,
    config::{ByteSize, Platform},
    count,
    lock::{Lock, LockedToolkit, Package},
    target, vars,
};
use gpu_host::{
    env, files,
    lockfile::LockFile,
    setup::{self, Overrides, ProjectPins, Setup},
    store::{Prefix, Store},
    toolkit::{Toolkit, ToolkitRequest, ToolkitSearch},
};
use gpu_install::{DownloadProgress, InstallListener, Installer, NewLock, Refresh};

use crate::{project::LoadedProject, ui::Ui};

pub(crate) struct Provisioner<'a> {
    ui: &'a Ui,
    pub(crate) store: Store,
    is_offline: bool,
}

/// Whether a build may use a toolkit or compiler that the user chose in place of the locked one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Warn,
    /// Holds what requires the locked ones, for the error: "a bundle", say.
    Refuse(&'static str),
}

impl Strictness {
    pub(crate) fn for_project(project: &LoadedProject) -> Self {
        if project.flags.is_locked() { Self::Refuse("`--locked`") } else { Self::Warn }
    }
}

impl<'a> Provisioner<'a> {
    pub(crate) fn new(ui: &'a Ui, is_offline: bool) -> Result<Self> {
        Ok(Self { ui, store: Store::locate()?, is_offline })
    }

    /// Locks and installs what a build needs, and chooses its targets.
    pub(crate) fn prepare(
        &self,
        project: &LoadedProject,
        overrides: &Overrides,
        strictness: Strictness,
    ) -> Result<(LockFile, Setup)> {
        // What is wrong on its face is refused before anything is downloaded.
        let request = ToolkitRequest::new(overrides.toolkit.as_deref())?;
        if let Some((name, list)) = overrides.named_targets() {
            target::parse_words(&list).map_err(|error| error.note(format!("in {name}")))?;
        }
        if let Strictness::Refuse(required_by) = strictness
            && setup::is_unlocked()
        {
            let error = Error::input(format!("{required_by} does not allow {}", vars::UNLOCKED));
            return Err(error.hint("unset it, so that the locked toolkit is used").into());
        }

        let mut lock = self.lock(project, Refresh::Nothing)?;
        if !setup::is_unlocked() {
            lock = self.with_installable_toolkit(project, lock, &request)?;
            let locked = request.entry(&lock.lock, &self.store)?;
            self.toolkit(locked, &request)?;
            self.host_compiler(locked)?;
        }
        self.libraries(request.entry(&lock.lock, &self.store)?)?;

        let setup = Setup::resolve(
            &self.store,
            ProjectPins::Lock(&lock),
            overrides,
            &project.output_folder,
        )?;
        if let Strictness::Refuse(required_by) = strictness
            && !setup.off_lock.is_empty()
        {
            return Err(Error::input(format!(
                "{required_by} allows only the locked host compiler"
            ))
            .notes(&setup.off_lock)
            .hint("unset NVCC_CCBIN and CUDAHOSTCXX, and take `-ccbin` out of NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS")
            .into());
        }
        if let Some(line) = &setup.passed_over {
            self.ui.note(line);
        }
        Ok((lock, setup))
    }

    /// A toolkit that another machine locked by its versions needs packages before it can be
    /// installed on this one.
    pub(crate) fn with_installable_toolkit(
        &self,
        project: &LoadedProject,
        lock: LockFile,
        request: &ToolkitRequest,
    ) -> Result<LockFile> {
        let locked = request.entry(&lock.lock, &self.store)?;
        let search = ToolkitSearch { store: &self.store, request, locked: Some(locked) };
        if locked.versions.is_some() && !project.flags.is_locked() && search.find().is_err() {
            return self.lock(project, Refresh::MissingPackages);
        }
        Ok(lock)
    }

    /// The current lock, which is written first if need be and the flags allow it.
    pub(crate) fn lock(&self, project: &LoadedProject, refresh: Refresh) -> Result<LockFile> {
        let (path, old) = (project.lock_path(), project.lock()?);
        let lacks_packages =
            |file: &LockFile| file.lock.toolkits.iter().any(|entry| entry.versions.is_some());
        let needs_solving = match refresh {
            Refresh::Nothing => false,
            Refresh::MissingPackages => {
                old.as_ref().is_some_and(lacks_packages) && !project.flags.is_locked()
            }
            Refresh::Everything => true,
        };
        match (staleness(project, old.as_ref())?, &old) {
            (None, Some(old)) if !needs_solving => return Ok(old.clone()),
            (Some(error), _) if project.flags.is_locked() => return Err(error.into()),
            _ => {}
        }
        let old = old.as_ref().map(|file| &file.lock);
        let spinner = self.ui.spinner("Solving", "packages from conda-forge");
        let NewLock { lock, warnings } = self.installer()?.lock(&project.policy, old, refresh)?;
        drop(spinner);
        self.ui.warn_all(warnings);
        if old != Some(&lock) {
            if project.flags.is_locked() {
                return Err(Error::check("newer packages would change gpu.lock")
                    .hint("run it without `--locked` or `--frozen`")
                    .into());
            }
            files::write_atomically(&path, lock.to_string().as_bytes())?;
            self.announce(old, &lock);
        }
        Ok(LockFile::new(path, lock))
    }

    pub(crate) fn announce(&self, old: Option<&Lock>, lock: &Lock) {
        let is_new =
            |toolkit: &&LockedToolkit| old.is_none_or(|old| !old.toolkits.contains(toolkit));
        for toolkit in lock.toolkits.iter().filter(is_new) {
            let packages = count(toolkit.all_packages().count(), "package");
            let platform = toolkit.platform.name();
            self.ui.status("Locked", format!("CUDA {} for {platform}, {packages}", toolkit.nvcc));
        }
        if old.is_some_and(|old| old.archs != lock.archs) {
            self.ui.status("Locked", format!("archs [{}]", gpu_core::join(&lock.archs, ", ")));
        }
    }

    /// The locked toolkit: one that this machine has, or else a new install.
    pub(crate) fn toolkit(
        &self,
        locked: &LockedToolkit,
        request: &ToolkitRequest,
    ) -> Result<Toolkit> {
        let search = ToolkitSearch { store: &self.store, request, locked: Some(locked) };
        match search.find() {
            Err(error) if locked.packages.is_empty() => {
                let hint = format!(
                    "gpu.lock names no packages to install it from: run `cargo gpu lock` with a network, or set {}=1",
                    vars::UNLOCKED
                );
                return Err(error.hint(hint).into());
            }
            Err(missing) if self.is_offline && !missing.notes.is_empty() => {
                let message =
                    format!("CUDA {} is not installed, and the network is off", locked.nvcc);
                return Err(Error { message, ..missing }.into());
            }
            Err(_) if !matches!(request, ToolkitRequest::Folder(_)) => {}
            found => return Ok(found?),
        }
        self.toolkit_in_store(locked)?;
        Ok(search.find()?)
    }

    /// The store's own copy, which unlike others is sure to have every locked program.
    fn toolkit_in_store(&self, locked: &LockedToolkit) -> Result<Prefix> {
        let prefix = self.store.toolkit(locked);
        let is_intact = || Toolkit::open(&prefix.0, &self.store).is_ok();
        self.install(&format!("CUDA {}", locked.nvcc), &prefix, &locked.packages, is_intact)?;
        Ok(prefix)
    }

    /// The locked compute-sanitizer, from the toolkit in use if that has a working one.
    pub(crate) fn sanitizer(
        &self,
        locked: &LockedToolkit,
        in_use: Option<&Toolkit>,
    ) -> Result<PathBuf> {
        const PROGRAM: &str = "bin/compute-sanitizer";
        let search = ToolkitSearch {
            store: &self.store,
            request: &ToolkitRequest::new(None)?,
            locked: Some(locked),
        };
        let root = in_use.cloned().or_else(|| search.find().ok()).map(|toolkit| toolkit.root);
        // Most of NVIDIA's wheels have one that never starts its program.
        let is_usable = |root: &PathBuf| {
            env::is_program(&root.join(PROGRAM))
                && !root.parent().is_some_and(|folder| folder.ends_with("nvidia"))
        };
        let root = match root.filter(is_usable) {
            Some(root) => root,
            None if locked.packages.is_empty() => {
                let error = Error::machine(format!(
                    "CUDA {} has no compute-sanitizer on this machine",
                    locked.nvcc
                ));
                return Err(error
                    .hint("run `cargo gpu lock` with a network, which adds one")
                    .into());
            }
            None => self.toolkit_in_store(locked)?.0,
        };
        if !env::is_program(&root.join(PROGRAM)) {
            return Err(Error::input(format!(
                "the locked CUDA {} has no compute-sanitizer",
                locked.release
            ))
            .hint("lock another release as well, and choose it with `--toolkit`")
            .into());
        }
        Ok(root.join(PROGRAM))
    }

    pub(crate) fn host_compiler(&self, locked: &LockedToolkit) -> Result<()> {
        let Some(prefix) = self.store.host_compiler(locked) else { return Ok(()) };
        let is_intact = || env::is_program(&prefix.compiler_program("g++"));
        self.install("the host compiler", &prefix, &locked.host_compiler, is_intact)
    }

    pub(crate) fn libraries(&self, locked: &LockedToolkit) -> Result<()> {
        let Some(prefix) = self.store.libraries(locked) else { return Ok(()) };
        let is_intact =
            || files::children(&prefix.library_folder(), "").iter().all(|link| link.exists());
        let what = format!("the pinned library set of CUDA {}", locked.release);
        self.install(&what, &prefix, &locked.libraries, is_intact)
    }

    /// Installs the pinned libraries that a bundle's tests need.
    pub(crate) fn sync_bundle(&self, bundle: &Bundle) -> Result<()> {
        let locked = bundle.lock_in_use()?.toolkit;
        self.repair(&locked)?;
        self.libraries(&locked)
    }

    /// Installs again whatever has lost a file since it was installed.
    pub(crate) fn repair(&self, locked: &LockedToolkit) -> Result<()> {
        let installs = [
            (Some(self.store.toolkit(locked)), &locked.packages),
            (self.store.host_compiler(locked), &locked.host_compiler),
            (self.store.libraries(locked), &locked.libraries),
        ];
        for (prefix, packages) in installs {
            let Some(prefix) = prefix.filter(Prefix::is_complete) else { continue };
            let lost = || gpu_install::lost_file(&prefix, packages);
            if let Some(file) = lost() {
                self.ui
                    .status("Repairing", format!("the store, which has lost {}", file.display()));
                let name = prefix.0.file_name().unwrap_or_default().to_string_lossy();
                self.install(&format!("a fresh copy of {name}"), &prefix, packages, || {
                    lost().is_none()
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn install(
        &self,
        what: &str,
        prefix: &Prefix,
        packages: &[Package],
        is_intact: impl Fn() -> bool,
    ) -> Result<()> {
        if prefix.is_complete() && is_intact() {
            return Ok(());
        }
        let size = packages.iter().fold(0u64, |sum, package| sum.saturating_add(package.size));
        if !self.is_offline {
            self.ui.status("Installing", format!("{what} ({})", ByteSize(size)));
        }
        let progress = Arc::new(DownloadBar(self.ui.download(what, size)));
        Ok(self.installer()?.install(what, (prefix, packages), is_intact, progress)?)
    }

    pub(crate) fn installer(&self) -> Result<Installer<'a>> {
        Ok(Installer::new(&self.store, self.is_offline, self.ui)?)
    }
}

/// An editor may build without kernels, but no command takes such a build for a success.
pub(crate) fn refuse_kernels_off() -> Result<(), Error> {
    if env::is_switched_off(vars::KERNELS)? {
        return Err(Error::input(format!("cargo gpu does not build with {}=off", vars::KERNELS))
            .hint("unset it here, and set it only for your editor's `cargo check`"));
    }
    Ok(())
}

/// The error that says how the lock is behind the policy. `None` if it is current.
pub(crate) fn staleness(project: &LoadedProject, lock: Option<&LockFile>) -> Result<Option<Error>> {
    let error = match lock {
        None => Error::check(format!("{} does not exist", project.lock_path().display())),
        Some(file) => match file.lock.differences(&project.policy, Platform::detect()?) {
            differences if differences.is_empty() => return Ok(None),
            differences => Error::check("gpu.lock is out of date").notes(differences),
        },
    };
    Ok(Some(error.hint("run `cargo gpu lock`, and commit the file")))
}

impl InstallListener for Ui {
    fn starting(&self, verb: &str, what: &str) {
        self.status(verb, what);
    }

    fn still_waiting(&self, what: &str, elapsed: Duration) {
        if !self.has_bars() {
            self.status("Waiting", format!("for {what}, {} s so far", elapsed.as_secs()));
        }
    }

    fn warning(&self, text: &str) {
        self.warn(text);
    }

    fn check_interrupt(&self) -> Result<(), Error> {
        self.cancel.check()
    }
}

struct DownloadBar(indicatif::ProgressBar);

impl DownloadProgress for DownloadBar {
    fn waiting(&self) {
        self.0.set_prefix("Waiting");
    }

    fn downloaded(&self, bytes: u64) {
        self.0.set_prefix("Downloading");
        self.0.set_position(bytes);
    }
}
