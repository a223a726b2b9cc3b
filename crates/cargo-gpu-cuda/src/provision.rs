//! Brings the lock in line with the policy, and the store in line with the lock.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use gpu_core::{
    Error,
    config::{ByteSize, Platform},
    count,
    digest::Digest,
    lock::{Lock, LockedToolkit, Package},
};
use gpu_host::{
    env, files,
    lockfile::LockFile,
    store::{Prefix, Store},
    toolkit::{Request, Search, Toolkit},
};
use gpu_install::{Installer, Progress};

use crate::{
    cli::OutputFlags,
    ui::{Bar, Ui},
    workspace::Workspace,
};

pub(crate) struct Provisioner<'a> {
    ui: &'a Ui,
    pub(crate) store: Store,
    is_offline: bool,
}

impl<'a> Provisioner<'a> {
    pub(crate) fn new(ui: &'a Ui, is_offline: bool) -> Result<Self> {
        Ok(Self { ui, store: Store::locate()?, is_offline })
    }

    /// The current lock, which is written first if need be and the flags allow it.
    pub(crate) fn lock(&self, workspace: &Workspace, update: bool) -> Result<LockFile> {
        let (path, old) = (workspace.lock_path(), workspace.lock()?);
        let stale = staleness(workspace, old.as_ref())?;
        match (stale, &old) {
            (None, Some(old)) if !update => return Ok(old.clone()),
            (Some(error), _) if workspace.flags.is_locked() => return Err(error.into()),
            _ => {}
        }
        let old = old.as_ref().map(|file| &file.lock);
        let spinner = self.ui.spinner("Solving", "packages from conda-forge");
        let lock = self.installer()?.lock(&workspace.policy, old, update)?;
        drop(spinner);
        if old != Some(&lock) {
            if workspace.flags.is_locked() {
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
            let packages = count(toolkit.packages.len() + toolkit.libraries.len(), "package");
            let platform = toolkit.platform.name();
            self.ui.status("Locked", format!("CUDA {} for {platform}, {packages}", toolkit.nvcc));
        }
        if old.is_some_and(|old| old.archs != lock.archs) {
            self.ui.status("Locked", format!("archs [{}]", gpu_core::join(&lock.archs, ", ")));
        }
    }

    /// The locked toolkit: one that this machine has, or else a new install.
    pub(crate) fn toolkit(&self, locked: &LockedToolkit, request: &Request) -> Result<Toolkit> {
        let search = Search { store: &self.store, request, locked: Some(locked) };
        match search.find() {
            Err(_) if !matches!(request, Request::Folder(_)) => {}
            found => return Ok(found?),
        }
        self.toolkit_in_store(locked)?;
        Ok(search.find()?)
    }

    /// The store's own copy, which unlike others is sure to have every locked program.
    fn toolkit_in_store(&self, locked: &LockedToolkit) -> Result<Prefix> {
        let prefix = self.store.toolkit(locked);
        let is_sound = || Toolkit::open(&prefix.0, &self.store).is_ok();
        self.install(&format!("CUDA {}", locked.nvcc), (&prefix, &locked.packages), is_sound)?;
        Ok(prefix)
    }

    /// The locked compute-sanitizer, from the toolkit in use if that has a working one.
    pub(crate) fn sanitizer(
        &self,
        locked: &LockedToolkit,
        in_use: Option<&Toolkit>,
    ) -> Result<PathBuf> {
        const PROGRAM: &str = "bin/compute-sanitizer";
        let search =
            Search { store: &self.store, request: &Request::new(None)?, locked: Some(locked) };
        let root = in_use.cloned().or_else(|| search.find().ok()).map(|toolkit| toolkit.root);
        // Most of NVIDIA's wheels have one that never starts its program.
        let is_usable = |root: &PathBuf| {
            env::is_program(&root.join(PROGRAM))
                && !root.parent().is_some_and(|it| it.ends_with("nvidia"))
        };
        let root = match root.filter(is_usable) {
            Some(root) => root,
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

    pub(crate) fn libraries(&self, locked: &LockedToolkit) -> Result<()> {
        let Some(prefix) = self.store.libraries(locked) else { return Ok(()) };
        let is_sound = || {
            let links = files::children(&prefix.library_folder(), "");
            !links.is_empty() && links.iter().all(|link| link.exists())
        };
        let what = format!("the pinned library set of CUDA {}", locked.release);
        self.install(&what, (&prefix, &locked.libraries), is_sound)
    }

    fn install(
        &self,
        what: &str,
        (prefix, packages): (&Prefix, &[Package]),
        is_sound: impl Fn() -> bool,
    ) -> Result<()> {
        if prefix.is_complete() && is_sound() {
            return Ok(());
        }
        let size = packages.iter().fold(0u64, |sum, package| sum.saturating_add(package.size));
        if !self.is_offline {
            self.ui.status("Installing", format!("{what} ({})", ByteSize(size)));
        }
        let progress = Arc::new(Download(self.ui.download(what, size)));
        Ok(self.installer()?.install(what, (prefix, packages), is_sound, progress)?)
    }

    pub(crate) fn installer(&self) -> Result<Installer> {
        Ok(Installer::new(&self.store, self.is_offline)?)
    }
}

/// The error that says how the lock is behind the policy. `None` if it is current.
pub(crate) fn staleness(workspace: &Workspace, lock: Option<&LockFile>) -> Result<Option<Error>> {
    let error = match lock {
        None => Error::check(format!("{} does not exist", workspace.lock_path().display())),
        Some(file) => match file.lock.differences(&workspace.policy, Platform::host()?) {
            differences if differences.is_empty() => return Ok(None),
            differences => Error::check("gpu.lock is out of date").notes(differences),
        },
    };
    Ok(Some(error.hint("run `cargo gpu lock`, and commit the file")))
}

/// For this repository's chores: installs conda `specs` in the store, and gives their prefix.
pub fn install_tools(label: &str, specs: &[&str]) -> Result<PathBuf> {
    let ui = Ui::new(&OutputFlags::default());
    let provisioner = Provisioner::new(&ui, false)?;
    let name = format!("{label}-{}", Digest::of_all(specs).short());
    let prefix = Prefix(provisioner.store.root().join("tools").join(name));
    if !prefix.is_complete() {
        let specs: Vec<_> = specs.iter().map(ToString::to_string).collect();
        let packages = provisioner.installer()?.solve(&specs, Platform::host()?, &[])?;
        provisioner.install(label, (&prefix, &packages), || true)?;
    }
    Ok(prefix.0)
}

struct Download(Bar);

impl Progress for Download {
    fn waiting(&self) {
        self.0.set_prefix("Waiting");
    }

    fn downloaded(&self, bytes: u64) {
        self.0.set_prefix("Downloading");
        self.0.set_position(bytes);
    }
}
