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
    target_selection::Selection,
    vars,
    version::Version,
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

use crate::{
    cargo::{self, CargoPackage},
    prebuilt::Shipment,
};

#[derive(Debug)]
pub(crate) struct BuildContext {
    pub(crate) package: CargoPackage,
    /// The text of Cargo.toml.
    pub(crate) manifest: String,
    pub(crate) config: Kernels,
    /// What is done unless the prebuilt kernels will do.
    pub(crate) mode: BuildMode,
    /// `None` unless the crate ships kernels that this build may use. The error is the folder's.
    pub(crate) shipment: Option<Result<Shipment>>,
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
    NoKernels {
        reason: String,
    },
    /// Nothing can be compiled here, and the crate is not optional.
    Fail(Error),
}

/// The workspace that is building.
#[derive(Default)]
struct BuildingProject {
    root: Option<PathBuf>,
    lock: Option<LockFile>,
    /// Those of its manifest.
    archs: Vec<Target>,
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
        let started = SystemTime::now();
        let (mode, shipment) = match reason_for_no_kernels()? {
            Some(reason) => (BuildMode::NoKernels { reason }, None),
            None => choose_mode(&package, &config)?,
        };
        Ok(Self {
            started,
            mode,
            shipment,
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
            BuildMode::NoKernels { .. } | BuildMode::Fail(_) => None,
        }
    }

    /// They are the same whether the kernels are then compiled or not, since build.rs may act on them.
    pub(crate) fn selection(&self) -> Option<&Selection> {
        match &self.shipment {
            Some(Ok(shipment)) => Some(&shipment.selection),
            _ => Some(&self.setup()?.selection),
        }
    }

    pub(crate) fn release(&self) -> Option<Version> {
        let prebuilt = self.shipment.iter().flatten().map(|shipment| shipment.toolkit).next();
        self.setup().map(|setup| setup.toolkit.release()).or(prebuilt)
    }
}

fn reason_for_no_kernels() -> Result<Option<String>> {
    cargo::watch_variables(["DOCS_RS", vars::KERNELS]);
    if std::env::var_os("DOCS_RS").is_some() {
        return Ok(Some("DOCS_RS is set".to_owned()));
    }
    if !env::is_switched_off(vars::KERNELS)? {
        return Ok(None);
    }
    cargo::watch_variables([vars::REQUIRE]);
    if env::is_on(vars::REQUIRE) {
        return Err(Error::input(format!(
            "{}=off leaves the kernels out, but {} requires them",
            vars::KERNELS,
            vars::REQUIRE
        ))
        .hint("unset one of them"));
    }
    Ok(Some(format!("{} is off", vars::KERNELS)))
}

fn choose_mode(
    package: &CargoPackage,
    config: &Kernels,
) -> Result<(BuildMode, Option<Result<Shipment>>)> {
    let needs_project = Platform::detect().is_ok() || config.prebuilt.is_some();
    let project = if needs_project { read_project(package)? } else { BuildingProject::default() };
    let fixed = project.lock.as_ref().map_or(ProjectPins::Archs(&project.archs), ProjectPins::Lock);
    let mode = find_compiler(package, config, fixed);
    let Some(folder) = &config.prebuilt else { return Ok((mode?, None)) };

    cargo::watch_variables([vars::PREBUILT]);
    let is_authors = project.root.is_some_and(|root| package.is_member_of(&root));
    // Only a compile checks the launchers, the budgets and the declarations.
    if env::is_switched_off(vars::PREBUILT)?
        || is_authors && matches!(mode, Ok(BuildMode::Compile(_)))
    {
        return Ok((mode?, None));
    }
    let setup = if let Ok(BuildMode::Compile(setup)) = &mode { Some(&**setup) } else { None };
    let shipment = Shipment::open(package, folder, fixed, setup);
    Ok((mode.unwrap_or_else(BuildMode::Fail), Some(shipment)))
}

fn find_compiler(
    package: &CargoPackage,
    config: &Kernels,
    fixed: ProjectPins<'_>,
) -> Result<BuildMode> {
    if let Err(unsupported) = Platform::detect() {
        cargo::watch_variables([vars::REQUIRE]);
        if config.optional && !env::is_on(vars::REQUIRE) {
            return Ok(BuildMode::NoKernels { reason: unsupported.message });
        }
        return Err(
            unsupported.hint("build on Linux, or set `optional = true` in [package.metadata.gpu]")
        );
    }
    cargo::watch_variables([vars::TOOLKIT, vars::HOME, vars::UNLOCKED]);
    let store = Store::locate();
    if config.optional
        && let Some(reason) = reason_to_skip(&store, fixed, package)?
    {
        return Ok(BuildMode::NoKernels { reason });
    }
    let overrides = Overrides { is_release: cargo::is_release(), ..Overrides::default() };
    let setup = Setup::resolve(&store?, fixed, &overrides, &package.out_dir)?;
    Ok(BuildMode::Compile(Box::new(setup)))
}

/// With its lock, and for want of one the `archs` of its manifest.
fn read_project(package: &CargoPackage) -> Result<BuildingProject> {
    let from_command = env::path(vars::LOCK);
    let root = match &from_command {
        Some(lock) => lock.parent().map(Path::to_owned),
        None => find_workspace(package),
    };
    let Some(root) = root else { return Ok(BuildingProject::default()) };
    let (manifest, lock) = (root.join("Cargo.toml"), root.join(lock::FILE_NAME));
    package.watch(&manifest);
    package.watch(&lock);
    let lock = LockFile::read(&lock)?;
    if from_command.is_some() {
        return Ok(BuildingProject { root: Some(root), lock, archs: Vec::new() });
    }
    let policy =
        Policy::from_manifest(&lockfile::read_text(&manifest)?, &manifest.to_string_lossy())?;
    if let Some(lock) = &lock {
        check_current(lock, &policy)?;
    }
    Ok(BuildingProject { root: Some(root), lock, archs: policy.archs() })
}

fn find_workspace(package: &CargoPackage) -> Option<PathBuf> {
    let find = |starts: &[PathBuf]| project::find_workspace(&package.name, starts);
    let starts = Vec::from_iter([package.out_dir.clone()].into_iter().chain(env::path("PWD")));
    // A dependency may have a Cargo.lock and a gpu.lock of its own, which are not the ones that are building.
    let may_be_building = !package.is_packaged() && !package.is_fetched();
    find(&starts).or_else(|| find(std::slice::from_ref(&package.root)).filter(|_| may_be_building))
}

/// Plain cargo cannot update the lock, so it says when the policy has moved on.
fn check_current(file: &LockFile, policy: &Policy) -> Result<()> {
    let Ok(platform) = Platform::detect() else { return Ok(()) };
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
