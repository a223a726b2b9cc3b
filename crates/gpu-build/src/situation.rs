//! What a build starts from: the manifest, the lock and this machine.

use std::path::{Path, PathBuf};

use gpu_core::{
    Error, ErrorKind, Result,
    config::{Kernels, Platform, Policy},
    lock,
    selection::TargetOrigin,
    target::Target,
    vars,
};
use gpu_host::{
    env, files,
    lockfile::{self, LockFile},
    setup::{self, Fixed, Overrides, Setup},
    store::Store,
    toolkit::ToolkitRequest,
};

use crate::cargo::{self, Package};

#[derive(Debug)]
pub(crate) struct Situation {
    pub(crate) config: Kernels,
    pub(crate) store: Option<Store>,
    /// The error is the reason for a build without kernels.
    pub(crate) setup: Result<Setup, String>,
}

impl Situation {
    /// Also has cargo watch all that it reads.
    pub(crate) fn read(package: &Package) -> Result<Self> {
        let manifest = package.root.join("Cargo.toml");
        let text = lockfile::read_text(&manifest)?;
        let config =
            Kernels::from_manifest(&text, &manifest.to_string_lossy())?.ok_or_else(|| {
                Error::input(format!("{} does not mark a kernel crate", manifest.display()))
                    .hint("add a `[package.metadata.gpu]` table, even an empty one")
            })?;

        cargo::watch_variables(["DOCS_RS"]);
        if std::env::var_os("DOCS_RS").is_some() {
            return Ok(Self { config, store: None, setup: Err("DOCS_RS is set".to_owned()) });
        }
        cargo::watch_variables([vars::TOOLKIT, vars::HOME, vars::UNLOCKED]);
        let (lock, archs) = read_project(package)?;
        let fixed = lock.as_ref().map_or(Fixed::Archs(&archs), Fixed::Lock);
        let store = Store::locate();
        if config.optional
            && let Some(reason) = reason_to_skip(&store, fixed, package)?
        {
            return Ok(Self { config, store: None, setup: Err(reason) });
        }

        let store = store?;
        let setup = Setup::resolve(&store, fixed, &Overrides::default(), &package.out_dir)?;
        watch(&setup, package);
        Ok(Self { config, store: Some(store), setup: Ok(setup) })
    }
}

/// The lock of the workspace that is building, and for want of one the `archs` of its manifest.
fn read_project(package: &Package) -> Result<(Option<LockFile>, Vec<Target>)> {
    let from_command = env::path(vars::LOCK);
    let root = match &from_command {
        Some(lock) => lock.parent().map(Path::to_owned),
        None => find_workspace(package),
    };
    let Some(root) = root else { return Ok((None, Vec::new())) };
    let (manifest, lock) = (root.join("Cargo.toml"), root.join(lock::FILE_NAME));
    package.watch(&manifest);
    package.watch(&lock);
    let lock = LockFile::read(&lock)?;
    if from_command.is_some() {
        return Ok((lock, Vec::new()));
    }
    let policy =
        Policy::from_manifest(&lockfile::read_text(&manifest)?, &manifest.to_string_lossy())?;
    if let Some(lock) = &lock {
        check_current(lock, &policy)?;
    }
    Ok((lock, policy.archs()))
}

fn find_workspace(package: &Package) -> Option<PathBuf> {
    // A published crate may have a Cargo.lock of its own, which is not the one that is building.
    let is_packaged = package.root.join("Cargo.toml.orig").exists();
    let own = (!is_packaged).then(|| package.root.clone());
    let starts = [Some(package.out_dir.clone()), env::path("PWD"), own];
    lockfile::find_workspace(&package.name, &Vec::from_iter(starts.into_iter().flatten()))
}

/// Plain cargo cannot update the lock, so it says when the policy has moved on.
fn check_current(file: &LockFile, policy: &Policy) -> Result<()> {
    let Ok(platform) = Platform::host() else { return Ok(()) };
    let differences = file.lock.differences(policy, platform);
    if differences.is_empty() {
        return Ok(());
    }
    let stale =
        Error::check("gpu.lock is out of date").notes(differences).hint("run `cargo gpu lock`");
    cargo::watch_variables([vars::REQUIRE]);
    if env::is_on(vars::REQUIRE) {
        return Err(stale);
    }
    cargo::tell("warning", stale);
    Ok(())
}

/// Only something that is not installed excuses an optional crate, and only if no toolkit was
/// asked for.
fn reason_to_skip(
    store: &Result<Store>,
    fixed: Fixed<'_>,
    package: &Package,
) -> Result<Option<String>> {
    let request = ToolkitRequest::new(None)?;
    if env::is_on(vars::REQUIRE) || request != ToolkitRequest::Default {
        return Ok(None);
    }
    let missing = match store.clone().and_then(|it| setup::find_installed(&it, fixed, &request)) {
        Err(error) if error.kind == ErrorKind::Machine => error,
        _ => return Ok(None),
    };
    cargo::watch_variables([vars::REQUIRE, "PATH"].into_iter().chain(vars::TOOLKIT_ROOTS));
    if let Ok(store) = store {
        // Where this fails no toolkit can be installed either.
        for folder in ["toolkits", "compilers", "libraries"].map(|name| store.root().join(name)) {
            if !folder.exists() && std::fs::create_dir_all(&folder).is_ok() {
                files::back_date(&folder)?;
            }
            package.watch(folder);
        }
    }
    Ok(Some(missing.message))
}

fn watch(setup: &Setup, package: &Package) {
    cargo::watch_variables(vars::TARGET_LISTS.into_iter().chain(vars::HOST_COMPILERS));
    cargo::watch_variables(setup::compiler_variables().chain([vars::LINEINFO]));
    if setup.locked.is_none() || setup::is_unlocked() {
        cargo::watch_variables(vars::TOOLKIT_ROOTS);
    }
    if setup.selection.is_local || !matches!(setup.selection.origin, TargetOrigin::Named(_)) {
        cargo::watch_variables(["CUDA_VISIBLE_DEVICES"]);
    }
    package.watch(setup.toolkit.program("nvcc"));
    // Cargo runs the script again if this is gone, as it is when the store was deleted.
    package.watch(setup.environment.anchor());
    package.watch(&setup.host_compiler.path);
}
