//! What a build made: a kernel crate's script, or another builder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    arch::Arch,
    config::Output,
    dump::DumpedImage,
    gate::Gate,
    image::{Image, Shipped},
    join,
    resources::KernelResources,
    version::Version,
};

/// A static library defines a symbol with this in front for each of its functions. The linker takes
/// a function from the first library that has it and says nothing, but it reports these.
pub const FUNCTION_MARK: &str = "two_kernel_crates_define.";

pub const QUICK_WARNING: &str = "with `--quick`, this is not the code that you ship";

/// Under `OUT_DIR`: a link to the environment's libraries.
pub const LIBRARY_FOLDER: &str = ".gpu-libraries";

/// The oldest driver that reads what `--compress-mode` makes.
const COMPRESS_MODE_DRIVER: Version = Version::new(12, 4);

/// For [`BuiltModule::min_driver`].
pub fn min_driver(toolkit: Version, has_compress_mode: bool) -> Version {
    let oldest = toolkit.first_of_major();
    if has_compress_mode { oldest.max(COMPRESS_MODE_DRIVER) } else { oldest }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildOutcome {
    Built(Box<BuiltKernels>),
    /// The crate was built without kernels, for this reason.
    NoKernels(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BuiltKernels {
    pub modules: Vec<BuiltModule>,
    #[serde(default)]
    pub host_objects: Vec<HostObject>,
    /// The toolkit that the crate's author compiled them with, if they came with the crate.
    #[serde(default)]
    pub prebuilt_with: Option<Version>,
    pub skipped: Vec<SkippedGroup>,
    pub warnings: Vec<String>,
    /// What only the kernels' author can act on, and plain cargo does not repeat at each build.
    pub advice: Vec<String>,
}

impl BuiltKernels {
    /// The groups that were built, with their gates.
    pub fn groups(&self) -> BTreeMap<&String, &Gate> {
        let of_modules = self.modules.iter().map(|module| (&module.group, &module.gate));
        let all = of_modules.chain(self.host_objects.iter().map(|it| (&it.group, &it.gate)));
        all.filter_map(|(group, gate)| Some((group.as_ref()?, gate))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.host_objects.is_empty()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuiltModule {
    pub name: String,
    pub source: String,
    /// With `rdc`, the other sources whose device code is linked with that one's.
    pub linked_sources: Vec<String>,
    pub group: Option<String>,
    pub gate: Gate,
    pub output: Output,
    pub artifact: PathBuf,
    pub size: u64,
    pub toolkit: Version,
    /// No image loads on a driver older than this, whatever it is.
    pub min_driver: Version,
    pub held: Vec<DumpedImage>,
    /// Of each kernel, for each arch that ptxas has assembled it for.
    pub resources: Vec<KernelResources>,
    /// What ptxas made of the PTX that has no SASS beside it, where its figures were needed.
    pub trial_cubins: BTreeMap<Arch, PathBuf>,
    /// Those that such PTX is assembled with.
    #[serde(default)]
    pub nvcc_flags: Vec<String>,
    /// For an editor, relative to the package.
    pub clang_options: Vec<String>,
}

impl BuiltModule {
    /// The symbols of the kernels in any of its images.
    pub fn kernels(&self) -> BTreeSet<&str> {
        self.held.iter().flat_map(|held| &held.kernels).map(String::as_str).collect()
    }

    /// The archs of the PTX that has no SASS beside it.
    pub fn bare_ptx_archs(&self) -> Vec<Arch> {
        let images = Vec::from_iter(self.held.iter().map(|held| held.image));
        let is_bare = |image: &&Image| !images.contains(&Image::sass(image.arch));
        images.iter().filter(is_bare).map(|image| image.arch).collect()
    }

    pub fn shipped(&self) -> impl Iterator<Item = Shipped> {
        let shipped = self.held.iter().map(|held| Shipped::new(self.toolkit, held.image));
        shipped.map(|image| Shipped { driver: image.driver.max(self.min_driver), ..image })
    }
}

/// What a source of C or host C++ became. It is in the static library, and is no module.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostObject {
    pub source: String,
    pub group: Option<String>,
    pub gate: Gate,
    pub artifact: PathBuf,
    /// For an editor, relative to the package.
    pub clang_options: Vec<String>,
}

/// A group that this build leaves out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedGroup {
    pub name: String,
    pub gate: Gate,
    /// The cargo features that it needs and that are off. If none, no target suited it.
    pub missing_features: Vec<String>,
}

impl SkippedGroup {
    pub fn reason(&self) -> String {
        match self.missing_features.as_slice() {
            [] => format!("it needs {}, and the build has no such target", self.gate),
            features => format!("it needs the feature {}", join(features, " and ")),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A module whose SASS for each arch holds the kernels that are named beside it.
    pub(crate) fn module(images: &[(&str, &[&str])]) -> BuiltModule {
        let held = images.iter().map(|(arch, kernels)| DumpedImage {
            image: Image::sass(arch.parse().unwrap()),
            kernels: kernels.iter().map(ToString::to_string).collect(),
            registers: 0,
            stack: 0,
        });
        BuiltModule {
            name: "a".into(),
            source: "a.cu".into(),
            linked_sources: Vec::new(),
            group: None,
            gate: Gate::default(),
            output: Output::Fatbin,
            artifact: "a.fatbin".into(),
            size: 1,
            toolkit: Version::new(12, 9),
            min_driver: Version::new(12, 0),
            held: held.collect(),
            resources: Vec::new(),
            trial_cubins: BTreeMap::new(),
            nvcc_flags: Vec::new(),
            clang_options: Vec::new(),
        }
    }

    #[test]
    fn ptx_is_bare_unless_the_module_has_sass_of_its_arch() {
        let mut module = module(&[("80", &[]), ("80", &[]), ("90", &[])]);
        for held in &mut module.held[1..] {
            held.image = Image::ptx(held.image.arch);
        }
        assert_eq!(module.bare_ptx_archs(), [Arch::plain(90)]);
    }
}
