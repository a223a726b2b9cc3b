//! Which of a build's kernels were launched.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::Result;
use gpu_bundle::{TestBuild, TestModule};
use gpu_core::{config::Output, count, machine::Driver, symbol::abbreviate};
use gpu_watch::{BinaryFingerprint, BlindSpot, ImageFingerprint, KernelLaunch, Launches};
use serde::{Deserialize, Serialize};

use crate::fit;

/// The text names this many kernels of a module. The JSON has them all.
const MOST_NAMES: usize = 12;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct KernelCoverage {
    pub(crate) modules: Vec<ModuleCoverage>,
    /// Whether a launched graph has a node whose kernels are not counted.
    pub(crate) has_graph: bool,
}

/// The symbols are those that the module has for the GPUs of the run.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ModuleCoverage {
    pub(crate) package: String,
    pub(crate) module: String,
    pub(crate) launched: BTreeSet<String>,
    pub(crate) not_launched: BTreeSet<String>,
    /// Of the image that the module is loaded from, if that is known.
    #[serde(skip)]
    fingerprint: Option<ImageFingerprint>,
    /// If there are any, a command's process has to have loaded one of them.
    #[serde(skip)]
    holders: Vec<BinaryFingerprint>,
}

impl KernelCoverage {
    /// Nothing has been launched yet.
    pub(crate) fn new(build: &TestBuild, driver: &Driver) -> Result<Self> {
        let mut modules = BTreeMap::new();
        for gpu in &driver.gpus {
            for pick in fit::picks(build, gpu, driver.cuda)? {
                let (_, symbols) =
                    modules.entry(&pick.module.file).or_insert((pick.module, BTreeSet::new()));
                symbols.extend(pick.kernels().cloned());
            }
        }
        let unlaunched = |(module, not_launched): (&TestModule, _)| {
            let holders = module.holders.iter().map(|it| BinaryFingerprint(it.fingerprint.clone()));
            Ok(ModuleCoverage {
                package: module.package.clone(),
                module: module.name.clone(),
                launched: BTreeSet::new(),
                not_launched,
                fingerprint: image_fingerprint(module)?,
                holders: holders.collect(),
            })
        };
        let mut modules: Vec<_> = modules.into_values().map(unlaunched).collect::<Result<_>>()?;
        modules.sort_by_key(|it| (it.package.clone(), it.module.clone()));
        Ok(Self { modules, has_graph: false })
    }

    pub(crate) fn add(&mut self, launches: &Launches) {
        self.has_graph |= launches.blind_spots.contains(&BlindSpot::UnseenNode);
        for kernel in &launches.kernels {
            let Some(symbol) = &kernel.symbol else { continue };
            for index in self.possible_modules(kernel) {
                self.modules[index].not_launched.remove(symbol);
                self.modules[index].launched.insert(symbol.clone());
            }
        }
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = &str> {
        let all =
            self.modules.iter().flat_map(|module| module.launched.union(&module.not_launched));
        all.map(String::as_str)
    }

    /// Whether it is one of the project's kernels.
    pub(crate) fn has(&self, kernel: &KernelLaunch) -> bool {
        !self.possible_modules(kernel).is_empty()
    }

    /// The project's module that is loaded from this image.
    pub(crate) fn module_with(&self, image: ImageFingerprint) -> Option<&str> {
        let module = self.modules.iter().find(|module| module.fingerprint == Some(image));
        module.map(|module| module.module.as_str())
    }

    /// The indices of the modules that the kernel may be from.
    fn possible_modules(&self, kernel: &KernelLaunch) -> Vec<usize> {
        let KernelLaunch { symbol: Some(symbol), image, binaries } = kernel else {
            return Vec::new();
        };
        let is_ours = image.is_some() && self.modules.iter().any(|it| it.fingerprint == *image);
        let holds_it = |module: &ModuleCoverage| {
            // Only where one side has no fingerprint does the name decide alone.
            let is_same_image = image.is_none()
                || module.fingerprint == *image
                || (module.fingerprint.is_none() && !is_ours);
            let is_loaded = binaries.as_ref().is_none_or(|loaded| {
                module.holders.is_empty() || module.holders.iter().any(|it| loaded.contains(it))
            });
            is_same_image
                && is_loaded
                && (module.launched.contains(symbol) || module.not_launched.contains(symbol))
        };
        (0..self.modules.len()).filter(|index| holds_it(&self.modules[*index])).collect()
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

/// `None` where the module's file is not just what the driver gets: an object, a cubin that was
/// packed afterwards, or PTX that was cut out of a library.
fn image_fingerprint(module: &TestModule) -> Result<Option<ImageFingerprint>> {
    let is_exact = match module.output {
        Output::Fatbin => true,
        Output::Ptx => module.holders.is_empty(),
        Output::Static => {
            !module.holders.is_empty() && module.file.extension() == Some("fatbin".as_ref())
        }
    };
    let bytes = is_exact.then(|| fs_err::read(&module.file)).transpose()?;
    Ok(bytes.map(|bytes| ImageFingerprint::new(&bytes)))
}

impl fmt::Display for KernelCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_graph {
            writeln!(f, "{}", BlindSpot::UnseenNode)?;
        }
        let Some(percent) = self.percent() else { return Ok(()) };
        writeln!(
            f,
            "launched {} of {} ({percent}%)",
            self.launched(),
            count(self.built(), "kernel")
        )?;
        for module in self.modules.iter().filter(|module| !module.not_launched.is_empty()) {
            let names = abbreviate(module.not_launched.iter().map(String::as_str), MOST_NAMES);
            writeln!(f, "  never launched, in {}/{}: {names}", module.package, module.module)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl KernelCoverage {
        /// One module, whose image is the text `own`.
        pub(crate) fn with_kernels(launched: &[&str], not_launched: &[&str]) -> Self {
            let set = |names: &[&str]| names.iter().map(ToString::to_string).collect();
            let module = ModuleCoverage {
                launched: set(launched),
                not_launched: set(not_launched),
                fingerprint: Some(ImageFingerprint::new(b"own")),
                ..ModuleCoverage::default()
            };
            Self { modules: vec![module], ..Self::default() }
        }
    }

    /// Which of two fatbins and a static library, each with a kernel `k`, a launch counts for.
    fn counted_for(image: Option<&str>) -> Vec<String> {
        let fingerprint = |text: &str| ImageFingerprint::new(text.as_bytes());
        let modules = ["a", "b", "static"].map(|name| ModuleCoverage {
            package: "demo".into(),
            module: name.into(),
            launched: BTreeSet::new(),
            not_launched: BTreeSet::from(["k".into(), "other".into()]),
            fingerprint: (name != "static").then(|| fingerprint(name)),
            holders: Vec::new(),
        });
        let mut coverage = KernelCoverage { modules: modules.into(), has_graph: false };
        let launch = KernelLaunch {
            symbol: Some("k".into()),
            image: image.map(fingerprint),
            binaries: None,
        };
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
    fn a_commands_process_has_to_have_loaded_the_library_that_holds_the_kernel() {
        let binaries = |text: &str| vec![BinaryFingerprint(text.into())];
        let mut own = KernelCoverage::with_kernels(&[], &["k"]);
        own.modules[0].holders = binaries("new");
        let has =
            |binaries| own.has(&KernelLaunch { symbol: Some("k".into()), image: None, binaries });
        assert!(has(Some(binaries("new"))) && has(None));
        assert!(!has(Some(binaries("other"))) && !has(Some(Vec::new())));
    }

    #[test]
    fn a_build_with_no_kernel_has_no_percentage() {
        assert_eq!(KernelCoverage::default().percent(), None);
    }
}
