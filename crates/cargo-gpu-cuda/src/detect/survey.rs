//! Gathers what this machine has. A part that fails costs its own line, and never the report.

use std::{path::PathBuf, thread};

use anyhow::Result;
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
    setup::{self, Fixed, Overrides},
    store::Store,
    toolkit::{Toolkit, ToolkitRequest, ToolkitSearch},
};
use gpu_probe::{gpus::GpuDetails, libraries::Libraries, mpi::Mpi};
use gpu_runner::{
    host::machine::{LockInUse, TestHost},
    test_build::TestBuild,
};
use serde::Serialize;

use crate::origin::Origin;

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
    fn of(images: impl IntoIterator<Item = Shipped>, gpu: &Gpu, driver: &Driver) -> Self {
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
        origin: &Origin,
        in_use: Option<&LockInUse>,
        host: &TestHost,
        request: &ToolkitRequest,
        overrides: &Overrides,
    ) -> Result<Self> {
        let (prober, store) = (host.prober()?, Store::locate()?);
        let pinned_folders: Vec<_> =
            host.pinned.iter().map(|library| library.folder.clone()).collect();
        let search =
            ToolkitSearch { store: &store, request, locked: in_use.map(|in_use| &in_use.toolkit) };
        // This may fork, so it comes before there are threads that load libraries.
        let driver = host.driver()?;
        let (details, libraries, mpi, (toolkits, used)) = thread::scope(|scope| {
            let details = scope.spawn(|| GpuDetails::probe(&prober, &driver.gpus));
            let libraries = scope.spawn(|| Libraries::probe(&prober, &pinned_folders));
            let mpi = scope.spawn(|| Mpi::probe(&prober));
            let toolkits = toolkits(&search);
            (joined(details), joined(libraries), joined(mpi), toolkits)
        });

        let mut faults = Vec::new();
        let locked_compiler = in_use.and_then(|in_use| store.host_compiler(&in_use.toolkit));
        let compilers = used.clone().map(|toolkit| {
            let compiler = HostCompiler::find(&toolkit, None, locked_compiler.as_ref())?;
            compiler.check(&toolkit).map(|()| (toolkit, compiler))
        });
        let host_compiler =
            compilers.clone().map(|found| found.map(|(_, compiler)| compiler.to_string()));
        let verdict = match origin {
            Origin::Bundle(bundle) => Ok(BuildForecast::of_bundle(&bundle.build, &driver)),
            _ => BuildForecast::of_build(origin, in_use, used.as_ref(), overrides, &driver),
        };
        Ok(Self {
            missing_toolkit: search.find().err().filter(|_| !matches!(origin, Origin::Bundle(_))),
            host_compiler: kept(host_compiler.transpose(), &mut faults).flatten(),
            libraries: kept(libraries, &mut faults),
            mpi: kept(mpi, &mut faults).flatten(),
            verdict: kept(verdict, &mut faults),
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
        self.details
            .warnings()
            .into_iter()
            .chain(libraries)
            .chain(mpi)
            .chain(self.faults.clone())
            .collect()
    }
}

fn joined<T>(probe: thread::ScopedJoinHandle<'_, T>) -> T {
    probe.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn kept<T>(result: Result<T, Error>, faults: &mut Vec<Error>) -> Option<T> {
    result.map_err(|fault| faults.push(fault)).ok()
}

/// Every candidate, and the one that a build would use.
fn toolkits(search: &ToolkitSearch<'_>) -> (Vec<SurveyedToolkit>, Option<Toolkit>) {
    let mut used = None;
    let found = search.candidates().map(|candidate| {
        let objection =
            candidate.objection.or(used.as_ref().map(|_| "an earlier one will do".to_owned()));
        let nvcc = candidate.toolkit.as_ref().map(|toolkit| toolkit.facts.nvcc.clone());
        if objection.is_none() {
            used = candidate.toolkit;
        }
        SurveyedToolkit { path: candidate.folder, origin: candidate.origin, nvcc, objection }
    });
    (found.collect(), used)
}

impl BuildForecast {
    fn of_build(
        origin: &Origin,
        in_use: Option<&LockInUse>,
        used: Option<&Toolkit>,
        overrides: &Overrides,
        driver: &Driver,
    ) -> Result<Self, Error> {
        // `build` would first bring the lock in line with the policy.
        let (wanted, archs, lock) = match origin {
            Origin::Project(project) => {
                let lock = project.lock().ok().flatten();
                (Some(project.policy.toolkits()[0]), project.policy.archs(), lock)
            }
            _ => (None, Vec::new(), None),
        };
        let fixed = lock
            .as_ref()
            .filter(|file| file.lock.archs == archs)
            .map_or(Fixed::Archs(&archs), Fixed::Lock);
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
            target::images(&selection.targets).into_iter().map(|image| Shipped::by(toolkit, image))
        };
        let gpus = driver.gpus.iter().map(|gpu| GpuForecast::of(images(), gpu, driver)).collect();
        Ok(Self {
            toolkit,
            targets_from: selection.origin.to_string(),
            targets: selection.targets,
            gpus,
        })
    }

    fn of_bundle(build: &TestBuild, driver: &Driver) -> Self {
        let worst = |gpu: &Gpu| {
            build
                .modules_for(gpu)
                .map(|module| GpuForecast::of(module.shipped(), gpu, driver))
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
