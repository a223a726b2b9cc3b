//! Which of a build's kernels were launched.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::Result;
use gpu_core::{config::Output, count, machine::Driver};
use gpu_watch::{ImageFingerprint, KernelLaunch, Launches};
use serde::{Deserialize, Serialize};

use super::names;
use crate::{
    fit::{self, PickedImage},
    test_build::{TestBuild, TestModule},
};

/// The text names this many kernels of a module. The JSON has them all.
const MOST_NAMES: usize = 12;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct KernelCoverage {
    pub(crate) modules: Vec<ModuleCoverage>,
    /// Whether a graph was launched, whose kernels are not counted.
    pub(crate) has_graph: bool,
}

/// The symbols are those that the module has for the GPUs of the run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ModuleCoverage {
    pub(crate) package: String,
    pub(crate) module: String,
    pub(crate) launched: BTreeSet<String>,
    pub(crate) not_launched: BTreeSet<String>,
    /// Of the image that the module is loaded from. A static library has none, since
    /// cudart does not always show which image a kernel came from.
    #[serde(skip)]
    fingerprint: Option<ImageFingerprint>,
}

impl KernelCoverage {
    /// Nothing has been launched yet.
    pub(crate) fn of(build: &TestBuild, driver: &Driver) -> Result<Self> {
        let mut modules = BTreeMap::new();
        for gpu in &driver.gpus {
            for PickedImage { module, shipped } in fit::picks(build, gpu, driver.cuda)? {
                let (_, symbols) = modules.entry(&module.file).or_insert((module, BTreeSet::new()));
                let images = module.images.iter().filter(|image| image.shipped == shipped);
                symbols.extend(images.flat_map(|image| image.kernels.clone()));
            }
        }
        let unlaunched = |(module, not_launched): (&TestModule, _)| {
            let bytes = (module.output != Output::Static).then(|| fs_err::read(&module.file));
            Ok(ModuleCoverage {
                package: module.package.clone(),
                module: module.name.clone(),
                launched: BTreeSet::new(),
                not_launched,
                fingerprint: bytes.transpose()?.map(|bytes| ImageFingerprint::of(&bytes)),
            })
        };
        let mut modules: Vec<_> = modules.into_values().map(unlaunched).collect::<Result<_>>()?;
        modules.sort_by_key(|it| (it.package.clone(), it.module.clone()));
        Ok(Self { modules, has_graph: false })
    }

    pub(crate) fn add(&mut self, launches: &Launches) {
        self.has_graph |= launches.has_graph;
        for KernelLaunch { symbol, image } in &launches.kernels {
            let Some(symbol) = symbol else { continue };
            let is_ours = image.is_some() && self.modules.iter().any(|it| it.fingerprint == *image);
            for module in &mut self.modules {
                // Only where one side has no fingerprint does the name decide alone.
                let is_from_it = image.is_none()
                    || module.fingerprint == *image
                    || (module.fingerprint.is_none() && !is_ours);
                if is_from_it && module.not_launched.remove(symbol) {
                    module.launched.insert(symbol.clone());
                }
            }
        }
    }

    pub(crate) fn launched(&self) -> usize {
        self.modules.iter().map(|module| module.launched.len()).sum()
    }

    pub(crate) fn built(&self) -> usize {
        self.launched() + self.modules.iter().map(|module| module.not_launched.len()).sum::<usize>()
    }

    /// Rounded down, so that 100 means all. `None` if there is no kernel.
    pub(crate) fn percent(&self) -> Option<usize> {
        (100 * self.launched()).checked_div(self.built())
    }
}

impl fmt::Display for KernelCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_graph {
            writeln!(f, "a graph was launched, and its kernels could not be counted")?;
        }
        let Some(percent) = self.percent() else { return Ok(()) };
        writeln!(
            f,
            "launched {} of {} ({percent}%)",
            self.launched(),
            count(self.built(), "kernel")
        )?;
        for module in self.modules.iter().filter(|module| !module.not_launched.is_empty()) {
            let names = names::some_of(module.not_launched.iter().map(String::as_str), MOST_NAMES);
            writeln!(f, "  never launched, in {}/{}: {names}", module.package, module.module)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of two fatbins and a static library, each with a kernel `k`, a launch counts for.
    fn counted_for(image: Option<&str>) -> Vec<String> {
        let fingerprint = |text: &str| ImageFingerprint::of(text.as_bytes());
        let modules = ["a", "b", "static"].map(|name| ModuleCoverage {
            package: "demo".into(),
            module: name.into(),
            launched: BTreeSet::new(),
            not_launched: BTreeSet::from(["k".into(), "other".into()]),
            fingerprint: (name != "static").then(|| fingerprint(name)),
        });
        let mut coverage = KernelCoverage { modules: modules.into(), has_graph: false };
        let launch = KernelLaunch { symbol: Some("k".into()), image: image.map(fingerprint) };
        coverage.add(&Launches { kernels: BTreeSet::from([launch]), ..Launches::default() });
        assert_eq!(coverage.percent(), Some(100 * coverage.launched() / 6));
        let launched = coverage.modules.into_iter().filter(|module| module.launched.contains("k"));
        launched.map(|module| module.module).collect()
    }

    #[test]
    fn a_kernel_of_the_same_name_in_another_image_does_not_count() {
        assert_eq!(counted_for(Some("b")), ["b"]);
        assert_eq!(counted_for(Some("some other copy")), ["static"]);
        assert_eq!(counted_for(None), ["a", "b", "static"]);
    }

    #[test]
    fn a_build_with_no_kernel_has_no_percentage() {
        assert_eq!(KernelCoverage::default().percent(), None);
    }
}
