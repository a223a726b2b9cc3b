//! What a build starts from: the manifest, the lock, this machine, and what build.rs adds.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_core::{
    Error, ErrorKind, Result,
    config::{Kernels, Platform, Policy},
    lock,
    target::Target,
    vars,
};
use gpu_host::{
    env,
    lockfile::{self, LockFile},
    project,
    setup::{self, Overrides, ProjectPins, Setup},
    store::Store,
    toolkit::ToolkitRequest,
};
use gpu_nvcc::flags::Flags;

use crate::cargo::{self, CargoPackage};

#[derive(Debug)]
pub(crate) struct BuildContext {
    pub(crate) package: CargoPackage,
    /// The text of Cargo.toml.
    pub(crate) manifest: String,
    pub(crate) config: Kernels,
    pub(crate) mode: BuildMode,
    /// From `Build::source`.
    pub(crate) added_sources: Vec<String>,
    /// From `Build::include`, `Build::define` and `Build::flag`.
    pub(crate) added_flags: Flags,
    pub(crate) bindings_file: String,
    pub(crate) started: SystemTime,
}

#[derive(Debug)]
pub(crate) enum BuildMode {
    Compile(Box<Setup>),
    NoKernels { reason: String },
}

impl BuildContext {
    /// Also has cargo watch what decides the mode.
    pub(crate) fn read() -> Result<Self> {
        let package = CargoPackage::from_environment()?;
        package.forget_absent_paths()?;
        let manifest = package.root.join("Cargo.toml");
        let text = lockfile::read_text(&manifest)?;
        let config =
            Kernels::from_manifest(&text, &manifest.to_string_lossy())?.ok_or_else(|| {
                Error::input(format!(
                    "build.rs calls gpu-build, but {} has no settings for it",
                    manifest.display()
                ))
                .hint("add a `[package.metadata.gpu]` table, even an empty one")
            })?;
        Ok(Self {
            started: SystemTime::now(),
            mode: choose_mode(&package, &config)?,
            package,
            manifest: text,
            config,
            added_sources: Vec::new(),
            added_flags: Flags::default(),
            bindings_file: "gpu.rs".to_owned(),
        })
    }

    pub(crate) fn setup(&self) -> Option<&Setup> {
        match &self.mode {
            BuildMode::Compile(setup) => Some(setup),
            BuildMode::NoKernels { .. } => None,
        }
    }
}

fn choose_mode(package: &CargoPackage, config: &Kernels) -> Result<BuildMode> {
    let no_kernels = |reason: &str| Ok(BuildMode::NoKernels { reason: reason.to_owned() });
    cargo::watch_variables(["DOCS_RS", vars::KERNELS]);
    if std::env::var_os("DOCS_RS").is_some() {
        return no_kernels("DOCS_RS is set");
    }
    if env::are_kernels_off()? {
        cargo::watch_variables([vars::REQUIRE]);
        if env::is_on(vars::REQUIRE) {
            return Err(Error::input(format!(
                "{}=off leaves the kernels out, but {} requires them",
                vars::KERNELS,
                vars::REQUIRE
            ))
            .hint("unset one of them"));
        }
        return no_kernels(&format!("{} is off", vars::KERNELS));
    }
    if let Err(unsupported) = Platform::detect() {
        cargo::watch_variables([vars::REQUIRE]);
        if config.optional && !env::is_on(vars::REQUIRE) {
            return no_kernels(&unsupported.message);
        }
        return Err(
            unsupported.hint("build on Linux, or set `optional = true` in [package.metadata.gpu]")
        );
    }

    cargo::watch_variables([vars::TOOLKIT, vars::HOME, vars::UNLOCKED]);
    let (lock, archs) = read_project(package)?;
    let fixed = lock.as_ref().map_or(ProjectPins::Archs(&archs), ProjectPins::Lock);
    let store = Store::locate();
    if config.optional
        && let Some(reason) = reason_to_skip(&store, fixed, package)?
    {
        return no_kernels(&reason);
    }
    let overrides = Overrides { is_release: cargo::is_release(), ..Overrides::default() };
    let setup = Setup::resolve(&store?, fixed, &overrides, &package.out_dir)?;
    Ok(BuildMode::Compile(Box::new(setup)))
}

/// The lock of the workspace that is building, and for want of one the `archs` of its manifest.
fn read_project(package: &CargoPackage) -> Result<(Option<LockFile>, Vec<Target>)> {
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

fn find_workspace(package: &CargoPackage) -> Option<PathBuf> {
    // A published crate may have a Cargo.lock of its own, which is not the one that is building.
    let is_packaged = package.root.join("Cargo.toml.orig").exists();
    let own = (!is_packaged).then(|| package.root.clone());
    let starts = [Some(package.out_dir.clone()), env::path("PWD"), own];
    project::find_workspace(&package.name, &Vec::from_iter(starts.into_iter().flatten()))
}

/// Plain cargo cannot update the lock, so it says when the policy has moved on.
fn check_current(file: &LockFile, policy: &Policy) -> Result<()> {
    let differences = file.lock.differences(policy, Platform::detect()?);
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
    fixed: ProjectPins<'_>,
    package: &CargoPackage,
) -> Result<Option<String>> {
    let request = ToolkitRequest::new(None)?;
    if env::is_on(vars::REQUIRE) || request != ToolkitRequest::Default {
        return Ok(None);
    }
    let missing =
        match store.clone().and_then(|store| setup::find_installed(&store, fixed, &request)) {
            Err(error) if error.kind == ErrorKind::Machine => error,
            _ => return Ok(None),
        };
    cargo::watch_variables([vars::REQUIRE, "PATH"].into_iter().chain(vars::TOOLKIT_ROOTS));
    if let Ok(store) = store {
        for folder in ["toolkits", "compilers", "libraries"].map(|name| store.root().join(name)) {
            package.watch(folder);
        }
    }
    Ok(Some(missing.message))
}
