//! The prebuilt folder, and what this machine asks of the kernels in it.

use gpu_core::{
    Error, Result,
    config::PrebuiltFolderName,
    target_selection::{Selection, Support, TargetOrigin},
    vars,
    version::Version,
};
use gpu_host::{
    driver,
    setup::{self, Overrides, ProjectPins, Setup},
};
use gpu_prebuilt::{coverage::DriverLimit, folder::PrebuiltFolder, manifest::Manifest};

use crate::cargo::{self, CargoPackage};

#[derive(Debug)]
pub(crate) struct Shipment {
    pub(super) folder: PrebuiltFolder,
    pub(super) manifest: Manifest,
    /// The one that compiled them.
    pub(crate) toolkit: Version,
    pub(crate) selection: Selection,
    pub(super) driver_limit: Option<DriverLimit>,
}

impl Shipment {
    /// Also has cargo watch what it read.
    pub(crate) fn open(
        package: &CargoPackage,
        PrebuiltFolderName(name): &PrebuiltFolderName,
        fixed: ProjectPins<'_>,
        setup: Option<&Setup>,
    ) -> Result<Self> {
        let folder = PrebuiltFolder::new(&package.root, name);
        package.watch(&folder.path);
        let manifest = folder.manifest()?;
        let first =
            manifest.variants.first().ok_or_else(|| Error::check(format!("{name} is empty")))?;
        let toolkit = first.toolkit;

        let mut selection =
            setup.map_or_else(|| select(fixed, toolkit), |it| Ok(it.selection.clone()))?;
        // They may have to be compiled after all, and this toolkit may have dropped an arch.
        let mut archs = first.archs.clone();
        archs.retain(|it| {
            setup.is_none_or(|setup| setup.toolkit.facts.support.archs.contains(&it.arch))
        });
        if selection.origin == TargetOrigin::Fallback && !archs.is_empty() {
            (selection.targets, selection.origin) = (archs, TargetOrigin::Prebuilt);
        }
        let locked = match (setup.and_then(|setup| setup.locked.as_ref()), fixed) {
            (Some(locked), _) => Some(locked.release),
            (None, ProjectPins::Lock(file)) => file.lock.toolkits.iter().map(|it| it.release).min(),
            (None, ProjectPins::Archs(_)) => None,
        };
        let driver_limit = locked.map(DriverLimit::LockedToolkit).or_else(|| {
            let driver = driver::probe_if_older_than(toolkit).filter(|it| !it.gpus.is_empty())?;
            driver.library.iter().for_each(|library| package.watch(library));
            driver.cuda.map(DriverLimit::OwnDriver)
        });
        Ok(Self { folder, manifest, toolkit, selection, driver_limit })
    }
}

/// As a toolkit's setup would. PTX also serves a GPU that its toolkit never knew.
fn select(fixed: ProjectPins<'_>, toolkit: Version) -> Result<Selection> {
    cargo::watch_variables(vars::TARGET_LISTS.into_iter().chain(["CUDA_VISIBLE_DEVICES"]));
    let overrides = Overrides { is_release: cargo::is_release(), ..Overrides::default() };
    setup::select(&overrides, fixed, &Support::on_record(toolkit))
        .or_else(|_| setup::select(&overrides, fixed, &Support::for_any_arch(toolkit)))
}
