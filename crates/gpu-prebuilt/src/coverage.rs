//! Whether a prebuilt module runs where its user needs it to.

use gpu_core::{
    image::{self, Code, Fit, Shipped},
    target::{Form, Target},
    version::Version,
};

use crate::manifest::Module;

/// The newest release whose driver the user can count on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriverLimit {
    LockedToolkit(Version),
    OwnDriver(Version),
}

impl DriverLimit {
    fn release(self) -> Version {
        let (Self::LockedToolkit(release) | Self::OwnDriver(release)) = self;
        release
    }
}

/// Why the module will not do for this target. `toolkit` is the one that compiled it.
pub fn gap(
    module: &Module,
    toolkit: Version,
    target: Target,
    limit: Option<DriverLimit>,
) -> Option<String> {
    let (name, all) = (&module.name, module.images.iter().map(|held| held.image));
    let shipped = all.clone().map(|image| Shipped::new(toolkit, image));
    let shipped = shipped.map(|it| Shipped { driver: it.driver.max(module.min_driver), ..it });
    // A suffix asks for instructions that code without it may not have.
    let shipped = shipped.filter(|it| target.arch.is_plain() || it.image.arch == target.arch);
    let needed: &[_] = match target.form {
        Form::Default => &[None],
        Form::Real => &[Some(Code::Sass)],
        Form::Virtual => &[Some(Code::Ptx)],
        Form::WithPtx => &[None, Some(Code::Ptx)],
    };
    let has_sass = all.clone().any(|image| image.code == Code::Sass);
    needed.iter().find_map(|code| {
        // A module of PTX alone is that for every target.
        let images =
            shipped.clone().filter(|it| !has_sass || code.is_none_or(|code| it.image.code == code));
        match (image::fit(images, target.arch.sm, limit.map(DriverLimit::release)), limit) {
            (Fit::Runs(_), _) => None,
            (Fit::DriverTooOld(Shipped { image, driver }), Some(limit)) => {
                let whose = match limit {
                    DriverLimit::LockedToolkit(_) => "the locked toolkit stands for",
                    DriverLimit::OwnDriver(_) => "this machine has",
                };
                let (needed, present) = (driver.as_driver(), limit.release().as_driver());
                Some(format!(
                    "the {image} of `{name}` needs driver {needed}, and {whose} {present}"
                ))
            }
            _ => Some(format!(
                "`{name}` has no code for {target}: it holds {}",
                image::describe(all.clone())
            )),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::tests::variant;

    fn gap_for(target: &str, driver: Option<(u32, u32)>) -> String {
        let limit = driver.map(|(major, minor)| DriverLimit::OwnDriver(Version::new(major, minor)));
        let module = &variant(&["a"]).groups[0].modules[0];
        gap(module, Version::new(12, 9), target.parse().unwrap(), limit).unwrap_or_default()
    }

    #[test]
    fn sass_serves_its_family_and_ptx_what_is_newer() {
        for target in ["80", "86", "90+PTX", "120", "120-virtual"] {
            assert_eq!(gap_for(target, None), "", "{target}");
        }
        for target in ["75", "90a", "120-real", "80-virtual"] {
            assert!(gap_for(target, None).starts_with("`a` has no code for"), "{target}");
        }
    }

    #[test]
    fn an_older_driver_runs_the_sass_of_its_major_release_and_no_ptx() {
        assert_eq!(gap_for("86", Some((12, 2))), "");
        assert!(
            gap_for("120", Some((12, 8))).starts_with("the compute_90 of `a` needs driver 575")
        );
        assert!(gap_for("80", Some((11, 8))).contains("needs driver 525"));
    }
}
