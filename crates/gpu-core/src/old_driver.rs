//! What to say of code that suits a GPU, and that its driver is too old for.

use crate::{
    Error,
    built::BuiltModule,
    config::Output,
    image::{self, Code, Fit, Shipped},
    machine::{Driver, Gpu},
    version::Version,
};

/// `nearest` is the module's image that suits `gpu` and needs the oldest driver.
pub fn error(module: &str, output: Output, nearest: Shipped, gpu: &Gpu, driver: Version) -> Error {
    let Shipped { image, driver: needed } = nearest;
    let mut ways = vec!["update the driver".to_owned()];
    let toolkit = Version::releases().rfind(|it| (Version::OLDEST_TOOLKIT..=driver).contains(it));
    ways.extend(toolkit.map(|toolkit| format!("set `toolkit = \"{toolkit}\"` in Cargo.toml")));
    // SASS needs only a driver of the toolkit's major release.
    if image.code == Code::Ptx && needed.first_of_major() <= driver {
        ways.push(match output {
            Output::Ptx => "set `output = \"fatbin\"`, which also holds SASS".to_owned(),
            Output::Fatbin | Output::Static => format!("build SASS: {}", how_to_add(gpu)),
        });
    }
    let (needed, present) = (needed.as_driver(), driver.as_driver());
    Error::machine(format!("the driver is too old to run `{module}` on {gpu}"))
        .note(format!("its {image} needs driver {needed}, and this one is {present}"))
        .hint(ways.join("; or "))
}

/// How a build gets code for this GPU.
pub fn how_to_add(gpu: &Gpu) -> String {
    format!("add \"{}\" to `archs` in Cargo.toml, or pass `--arch native`", gpu.arch.0)
}

/// The error for a GPU that the module is meant for, and that only the driver keeps it from.
pub fn on_gpu(module: &BuiltModule, gpu: &Gpu, driver: &Driver) -> Option<Error> {
    match image::fit(module.shipped(), gpu.arch, driver.cuda) {
        Fit::DriverTooOld(nearest) if module.gate.admits(gpu.arch) => {
            Some(error(&module.name, module.output, nearest, gpu, driver.cuda?))
        }
        _ => None,
    }
}

/// One for each GPU, since the cause is the same for all the modules that fail on it.
pub fn warnings(modules: &[BuiltModule], driver: &Driver) -> Vec<String> {
    let first = |gpu| modules.iter().find_map(|module| on_gpu(module, gpu, driver));
    driver.gpus.iter().filter_map(first).map(|error| error.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        arch::{Arch, Sm},
        image::Image,
    };

    #[test]
    fn the_hint_offers_sass_only_where_that_would_run() {
        let hint = |output, toolkit: &str, driver: &str| {
            let ptx = Shipped::new(toolkit.parse().unwrap(), Image::ptx(Arch::plain(80)));
            let gpu =
                Gpu { index: 0, name: "a".into(), uuid: "".into(), arch: Sm(90), memory: None };
            error("a", output, ptx, &gpu, driver.parse().unwrap()).hint.unwrap()
        };
        assert!(hint(Output::Fatbin, "12.9", "12.2").contains("add \"90\" to `archs`"));
        let for_ptx = hint(Output::Ptx, "12.9", "12.7");
        assert!(
            for_ptx.contains("`output = \"fatbin\"`") && !for_ptx.contains("archs"),
            "{for_ptx}"
        );
        assert!(for_ptx.contains("`toolkit = \"12.6\"`"), "{for_ptx}");
        assert!(
            hint(Output::Fatbin, "13.1", "12.9").ends_with("`toolkit = \"12.9\"` in Cargo.toml")
        );
        assert_eq!(hint(Output::Fatbin, "12.9", "11.8"), "update the driver");
    }
}
