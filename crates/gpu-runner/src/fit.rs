//! Says from the images alone what a GPU can run. It does no IO.

use gpu_bundle::{TestBuild, TestModule, UnbuiltGroup};
use gpu_core::{
    Error,
    image::{self, Fit, Shipped},
    machine::Gpu,
    old_driver::{self, how_to_add},
    version::Version,
};

pub(crate) struct PickedImage<'a> {
    pub(crate) module: &'a TestModule,
    pub(crate) shipped: Shipped,
}

impl PickedImage<'_> {
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &String> {
        let images = self.module.images.iter().filter(|image| image.shipped == self.shipped);
        images.flat_map(|image| &image.kernels)
    }
}

/// The image that the driver will pick from each module that is meant for the GPU.
pub(crate) fn picks<'a>(
    build: &'a TestBuild,
    gpu: &Gpu,
    driver: Option<Version>,
) -> Result<Vec<PickedImage<'a>>, Error> {
    let picks = build.modules_for(gpu).map(|module| pick(module, gpu, driver));
    let picks = picks.collect::<Result<_, _>>()?;
    match build.unbuilt.iter().find(|group| group.gate.admits(gpu.arch)) {
        Some(UnbuiltGroup { group, gate, .. }) => {
            Err(Error::check(format!("the group `{group}` is meant for {gpu}, and was not built"))
                .note(format!("it needs {gate}, which none of the build's targets is"))
                .hint(how_to_add(gpu)))
        }
        None => Ok(picks),
    }
}

fn pick<'a>(
    module: &'a TestModule,
    gpu: &Gpu,
    driver: Option<Version>,
) -> Result<PickedImage<'a>, Error> {
    let name = &module.name;
    match (image::fit(module.shipped(), gpu.arch, driver), driver) {
        (Fit::Runs(shipped), _) => Ok(PickedImage { module, shipped }),
        (Fit::DriverTooOld(nearest), Some(driver)) => {
            Err(old_driver::error(name, module.output, nearest, gpu, driver).note(holds(module)))
        }
        _ => Err(Error::check(format!("`{name}` has no code that runs on {gpu}"))
            .note(holds(module))
            .hint(how_to_add(gpu))),
    }
}

pub(crate) fn holds(module: &TestModule) -> String {
    format!("it holds: {}", image::describe(module.shipped().map(|shipped| shipped.image)))
}

#[cfg(test)]
mod tests {
    use gpu_core::{ErrorKind, image::Code};

    use super::*;
    use crate::fixtures::{build, gpu, module, version};

    #[test]
    fn missing_code_is_the_builds_fault_and_an_old_driver_is_the_machines() {
        let build = build(vec![module("a", &[86], &[86])]);
        let pick = |sm, driver| {
            picks(&build, &gpu(0, sm), Some(version(driver)))
                .map(|picks| picks[0].shipped.image.code)
        };
        assert_eq!(pick(86, "12.2"), Ok(Code::Sass));
        assert_eq!(pick(90, "12.9"), Ok(Code::Ptx));
        assert_eq!(pick(75, "12.9").unwrap_err().kind, ErrorKind::Check);
        let too_old = pick(90, "12.2").unwrap_err();
        assert_eq!(too_old.kind, ErrorKind::Machine);
        assert!(too_old.notes[0].starts_with("its compute_86 needs driver 575"), "{too_old}");
    }
}
