//! Says from the images alone what a GPU can run, and in which ways a case should.

use std::fmt;

use gpu_core::{
    Error,
    image::{self, Code, Fit, Shipped},
    machine::Gpu,
    version::Version,
};
use serde::{Deserialize, Serialize};

use crate::bundle::{Module, Suite};

/// Which code a run is made to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    /// Every module has SASS.
    Sass,
    /// The JIT compiler is forced, or is all that there is.
    Jit,
    /// Some modules have only PTX, and the driver chooses.
    Mixed,
    /// No GPU is visible, or no code can load.
    Control,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sass => "SASS",
            Self::Jit => "JIT",
            Self::Mixed => "SASS+JIT",
            Self::Control => "control",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    /// With this variable set to 1.
    Run(Mode, Option<&'static str>),
    /// The PTX needs this driver.
    DriverTooOld(Version),
}

pub(super) const DISABLE_JIT: &str = "CUDA_DISABLE_PTX_JIT";
pub(super) const FORCE_JIT: &str = "CUDA_FORCE_PTX_JIT";

/// With both set, the driver ignores SASS and refuses PTX.
pub(super) const NO_CODE: [&str; 2] = [DISABLE_JIT, FORCE_JIT];

/// The image that the driver will pick from each module that is meant for the GPU.
pub(crate) fn picks<'a>(
    suite: &'a Suite,
    gpu: &Gpu,
    driver: Option<Version>,
) -> Result<Vec<(&'a Module, Shipped)>, Error> {
    let add = format!("add \"{}\" to `archs` in Cargo.toml, or pass `--arch native`", gpu.arch.0);
    let pick = |module: &'a Module| match image::fit(module.shipped(), gpu.arch, driver) {
        Fit::Runs(shipped) => Ok((module, shipped)),
        Fit::Nothing => {
            Err(Error::check(format!("`{}` has no code that runs on {gpu}", module.name))
                .note(holds(module))
                .hint(&add))
        }
        Fit::DriverTooOld(Shipped { image, driver: needed }) => {
            let hint = match image.code {
                Code::Sass => "update the driver, or lock an older toolkit".to_owned(),
                Code::Ptx => format!("update the driver; or, since SASS needs no JIT, {add}"),
            };
            Err(Error::machine(format!("the driver is too old to run `{}` on {gpu}", module.name))
                .note(holds(module))
                .notes(driver.map(|it| {
                    format!(
                        "its {image} needs driver {}, and this one is {}",
                        needed.as_driver(),
                        it.as_driver()
                    )
                }))
                .hint(hint))
        }
    };
    let picks = suite
        .modules
        .iter()
        .filter(|it| it.gate.admits(gpu.arch))
        .map(pick)
        .collect::<Result<Vec<_>, _>>()?;
    match suite.unbuilt.iter().find(|group| group.gate.admits(gpu.arch)) {
        Some(group) => Err(Error::check(format!(
            "the group `{}` is meant for {gpu}, and was not built",
            group.group
        ))
        .note(format!("it needs {}, and no target is", group.gate))
        .hint(add)),
        None => Ok(picks),
    }
}

pub(super) fn holds(module: &Module) -> String {
    format!("it holds: {}", image::describe(module.shipped().map(|it| it.image)))
}

/// The runs that between them use all the code that `modules` have for the GPU.
pub(super) fn passes(
    modules: &[&Module],
    gpu: &Gpu,
    driver: Option<Version>,
    may_force_jit: bool,
) -> Vec<Pass> {
    let fits = |code| {
        let fit = |module: &&Module| {
            image::fit(module.shipped().filter(|it| it.image.code == code), gpu.arch, driver)
        };
        modules.iter().map(fit).collect::<Vec<_>>()
    };
    let runs = |fit: &Fit| matches!(fit, Fit::Runs(_));
    let (sass, ptx) = (fits(Code::Sass), fits(Code::Ptx));
    let can_force = may_force_jit && !ptx.contains(&Fit::Nothing);
    let too_old = ptx.iter().filter_map(|fit| match fit {
        Fit::DriverTooOld(shipped) => Some(shipped.driver),
        _ => None,
    });
    let forced = too_old.max().map_or(Pass::Run(Mode::Jit, Some(FORCE_JIT)), Pass::DriverTooOld);
    let natural = match (sass.iter().all(runs), sass.iter().any(runs)) {
        // A case that opts out may have another library compile PTX. The driver still prefers our SASS.
        (true, _) => Some(Pass::Run(Mode::Sass, may_force_jit.then_some(DISABLE_JIT))),
        (_, true) => Some(Pass::Run(Mode::Mixed, None)),
        _ => (!can_force).then_some(Pass::Run(Mode::Jit, None)),
    };
    natural.into_iter().chain(can_force.then_some(forced)).collect()
}
