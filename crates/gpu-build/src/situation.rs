//! What a build starts from: the manifest, the lock and this machine.

use std::path::PathBuf;

use gpu_core::{
    Error, ErrorKind, Result,
    config::{Kernels, Platform, Policy},
    selection::Origin,
    vars,
};
use gpu_host::{
    env,
    lockfile::{self, LockFile},
    setup::{self, Overrides, Setup},
    store::Store,
    toolkit::Request,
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
        cargo::watch_variables([vars::TOOLKIT, vars::HOME]);
        let lock = read_lock(package)?;
        let store = Store::locate();
        if config.optional
            && let Some(reason) = reason_to_skip(&store, lock.as_ref(), package)?
        {
            return Ok(Self { config, store: None, setup: Err(reason) });
        }

        let store = store?;
        let setup = Setup::resolve(&store, lock.as_ref(), &Overrides::default())?;
        watch(&setup, package);
        Ok(Self { config, store: Some(store), setup: Ok(setup) })
    }
}

fn read_lock(package: &Package) -> Result<Option<LockFile>> {
    let from_command = env::path(vars::LOCK);
    let Some(path) = from_command.clone().or_else(|| search_lock(package)) else { return Ok(None) };
    package.watch(&path);
    let file = LockFile::read(&path)?;
    if let Some(file) = file.as_ref().filter(|_| from_command.is_none()) {
        check_current(file)?;
    }
    Ok(file)
}

fn search_lock(package: &Package) -> Option<PathBuf> {
    // A published crate may have a Cargo.lock of its own, which is not the one that is building.
    let is_packaged = package.root.join("Cargo.toml.orig").exists();
    let own = (!is_packaged).then(|| package.root.clone());
    let starts = [Some(package.out_dir.clone()), env::path("PWD"), own];
    LockFile::search(&package.name, &Vec::from_iter(starts.into_iter().flatten()))
}

/// Plain cargo cannot update the lock, so it says when the policy has moved on.
fn check_current(file: &LockFile) -> Result<()> {
    let manifest = file.path.with_file_name("Cargo.toml");
    let policy =
        Policy::from_manifest(&lockfile::read_text(&manifest)?, &manifest.to_string_lossy())?;
    let Ok(platform) = Platform::host() else { return Ok(()) };
    let differences = file.lock.differences(&policy, platform);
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

/// Only a missing toolkit excuses an optional crate, and only if none was asked for.
fn reason_to_skip(
    store: &Result<Store>,
    lock: Option<&LockFile>,
    package: &Package,
) -> Result<Option<String>> {
    let request = Request::new(None)?;
    if env::is_on(vars::REQUIRE) || request != Request::Default {
        return Ok(None);
    }
    let missing = match store.clone().and_then(|it| setup::find_toolkit(&it, lock, &request)) {
        Err(error) if error.kind == ErrorKind::Machine => error,
        _ => return Ok(None),
    };
    cargo::watch_variables([vars::REQUIRE, "PATH"].into_iter().chain(vars::TOOLKIT_ROOTS));
    if let Ok(store) = store {
        // Where this fails no toolkit can be installed either.
        if !store.toolkits().exists() && std::fs::create_dir_all(store.toolkits()).is_ok() {
            cargo::back_date(&store.toolkits())?;
        }
        package.watch(store.toolkits());
    }
    Ok(Some(missing.message))
}

fn watch(setup: &Setup, package: &Package) {
    cargo::watch_variables(vars::TARGET_LISTS.into_iter().chain(vars::HOST_COMPILERS));
    cargo::watch_variables(setup::compiler_variables().chain([vars::LINEINFO]));
    if setup.locked.is_none() {
        cargo::watch_variables(vars::TOOLKIT_ROOTS);
    }
    if setup.selection.is_local || !matches!(setup.selection.origin, Origin::Named(_)) {
        cargo::watch_variables(["CUDA_VISIBLE_DEVICES"]);
    }
    package.watch(setup.toolkit.program("nvcc"));
    package.watch(&setup.host_compiler.path);
}
