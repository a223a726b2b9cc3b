//! Gathers what this machine has. A part that fails costs its own line, and never the report.

use std::path::PathBuf;

use anyhow::Result;
use gpu_bundle::{LockInUse, TestBuild};
use gpu_core::{
    Error,
    image::{self, Code, Fit, Shipped},
    machine::{Driver, Gpu},
    target::{self, Target},
    target_selection::Support,
    version::Version,
};
use gpu_host::{
    compiler::HostCompiler,
    setup::{self, Overrides, ProjectPins},
    store::Store,
    toolkit::{Toolkit, ToolkitRequest, ToolkitSearch},
};
use gpu_probe::{gpus::GpuDetails, libraries::Libraries, mpi::Mpi};
use gpu_process::parallel;
use gpu_runner::machine::Machine;
use itertools::chain;
use serde::Serialize;

use crate::lock_source::LockSource;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MachineSurvey {
    pub(crate) driver: Driver,
    pub(super) details: GpuDetails,
    pub(super) toolkits: Vec<SurveyedToolkit>,
    /// Why no toolkit is used. A bundle needs none.
    pub(crate) missing_toolkit: Option<Error>,
    pub(super) host_compiler: Option<String>,
    /// What a build would compile with. `None` if there is no toolkit.
    #[serde(skip)]
    pub(crate) compilers: Option<Result<(Toolkit, HostCompiler), Error>>,
    pub(super) libraries: Option<Libraries>,
    pub(super) mpi: Option<Mpi>,
    pub(super) verdict: Option<BuildForecast>,
    /// What stood in the way of a part above.
    faults: Vec<Error>,
}

#[derive(Serialize)]
pub(super) struct SurveyedToolkit {
    pub(super) path: PathBuf,
    pub(super) origin: &'static str,
    pub(super) nvcc: Option<String>,
    /// Why it is not the one that is used.
    pub(super) objection: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct BuildForecast {
    pub(super) toolkit: Version,
    pub(super) targets: Vec<Target>,
    pub(super) targets_from: String,
    /// One for each visible GPU.
    pub(super) gpus: Vec<GpuForecast>,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case", tag = "runs")]
pub(super) enum GpuForecast {
    Sass,
    Jit,
    DriverTooOld { needs: Version },
    Nothing,
}

impl GpuForecast {
    fn new(images: impl IntoIterator<Item = Shipped>, gpu: &Gpu, driver: &Driver) -> Self {
        match image::fit(images, gpu.arch, driver.cuda) {
            Fit::Runs(shipped) if shipped.image.code == Code::Sass => Self::Sass,
            Fit::Runs(_) => Self::Jit,
            Fit::DriverTooOld(shipped) => Self::DriverTooOld { needs: shipped.driver },
            Fit::Nothing => Self::Nothing,
        }
    }
}

impl MachineSurvey {
    pub(crate) fn gather(
        source: &LockSource,
        in_use: Option<&LockInUse>,
        machine: &Machine,
        request: &ToolkitRequest,
        overrides: &Overrides,
    ) -> Result<Self> {
        let (prober, store) = (machine.prober()?, Store::locate()?);
        let pinned_folders: Vec<_> =
            machine.pinned.iter().map(|library| library.folder.clone()).collect();
        let search =
            ToolkitSearch { store: &store, request, locked: in_use.map(|in_use| &in_use.toolkit) };
        // This may fork, so it comes before there are threads that load libraries.
        let driver = machine.driver()?;
        let probe_details = || GpuDetails::probe(&prober, &driver.gpus);
        let probe_libraries = || Libraries::probe(&prober, &pinned_folders);
        let ((details, libraries), (mpi, (toolkits, used))) = parallel::join(
            || parallel::join(probe_details, probe_libraries),
            || parallel::join(|| Mpi::probe(&prober), || toolkits(&search)),
        );

        let mut faults = Vec::new();
        let locked_compiler = in_use.and_then(|in_use| store.host_compiler(&in_use.toolkit));
        let compilers = used.clone().map(|toolkit| {
            let compiler = HostCompiler::find(&toolkit, None, locked_compiler.as_ref())?;
            compiler.check(&toolkit).map(|()| (toolkit, compiler))
        });
        let host_compiler =
            compilers.clone().map(|found| found.map(|(_, compiler)| compiler.to_string()));
        let verdict = match source {
            LockSource::Bundle(bundle) => Ok(BuildForecast::for_bundle(&bundle.build, &driver)),
            _ => BuildForecast::for_build(source, in_use, used.as_ref(), overrides, &driver),
        };
        Ok(Self {
            missing_toolkit: search
                .find()
                .err()
                .filter(|_| !matches!(source, LockSource::Bundle(_))),
            host_compiler: ok_or_record(host_compiler.transpose(), &mut faults).flatten(),
            libraries: ok_or_record(libraries, &mut faults),
            mpi: ok_or_record(mpi, &mut faults).flatten(),
            verdict: ok_or_record(verdict, &mut faults),
            compilers,
            driver,
            details,
            toolkits,
            faults,
        })
    }

    pub(crate) fn warnings(&self) -> Vec<Error> {
        let libraries = self.libraries.iter().flat_map(Libraries::warnings);
        let mpi = self.mpi.iter().flat_map(Mpi::warnings);
        chain!(self.details.warnings(), libraries, mpi, self.faults.clone()).collect()
    }

    /// Those that the report itself shows.
    pub(crate) fn errors_mut(&mut self) -> impl Iterator<Item = &mut Error> {
        self.faults.iter_mut().chain(&mut self.missing_toolkit)
    }
}

fn ok_or_record<T>(result: Result<T, Error>, faults: &mut Vec<Error>) -> Option<T> {
    result.map_err(|fault| faults.push(fault)).ok()
}

/// Every candidate, and the one that a build would use.
fn toolkits(search: &ToolkitSearch<'_>) -> (Vec<SurveyedToolkit>, Option<Toolkit>) {
    let mut used = None;
    let found = search.candidates().map(|candidate| {
        let objection =
            candidate.objection.or(used.as_ref().map(|_| "an earlier one is used".to_owned()));
        let nvcc = candidate.toolkit.as_ref().map(|toolkit| toolkit.facts.nvcc.clone());
        if objection.is_none() {
            used = candidate.toolkit;
        }
        SurveyedToolkit { path: candidate.folder, origin: candidate.origin, nvcc, objection }
    });
    (found.collect(), used)
}

impl BuildForecast {
    fn for_build(
        source: &LockSource,
        in_use: Option<&LockInUse>,
        used: Option<&Toolkit>,
        overrides: &Overrides,
        driver: &Driver,
    ) -> Result<Self, Error> {
        // `build` would first bring the lock in line with the policy.
        let (wanted, archs, lock) = match source.project() {
            Some(project) => {
                let lock = project.lock().ok().flatten();
                (Some(project.policy.toolkits()[0]), project.policy.archs(), lock)
            }
            None => (None, Vec::new(), None),
        };
        let fixed = lock
            .as_ref()
            .filter(|file| file.lock.archs == archs)
            .map_or(ProjectPins::Archs(&archs), ProjectPins::Lock);
        let release =
            in_use.map(|in_use| in_use.toolkit.release).or(wanted).or(used.map(Toolkit::release));
        let toolkit = release.unwrap_or(Version::DEFAULT_TOOLKIT);
        let support =
            used.filter(|used| used.release() == toolkit).map(|used| used.facts.support.clone());
        let selection = setup::select(
            overrides,
            fixed,
            &support.unwrap_or_else(|| Support::on_record(toolkit)),
        )?;
        let images = || {
            target::images(&selection.targets).into_iter().map(|image| Shipped::new(toolkit, image))
        };
        let gpus = driver.gpus.iter().map(|gpu| GpuForecast::new(images(), gpu, driver)).collect();
        Ok(Self {
            toolkit,
            targets_from: selection.origin.to_string(),
            targets: selection.targets,
            gpus,
        })
    }

    fn for_bundle(build: &TestBuild, driver: &Driver) -> Self {
        let worst = |gpu: &Gpu| {
            build
                .modules_for(gpu)
                .map(|module| GpuForecast::new(module.shipped(), gpu, driver))
                .max()
                .unwrap_or(GpuForecast::Nothing)
        };
        let gpus = driver.gpus.iter().map(worst).collect();
        Self {
            toolkit: build.toolkit,
            targets: build.targets.clone(),
            targets_from: "the bundle".to_owned(),
            gpus,
        }
    }
}
