//! What a kernel crate's build script made.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    arch::Arch, config::Output, dump::DumpedImage, gate::Gate, image::Shipped, join,
    resources::KernelResources, version::Version,
};

/// A static library defines a symbol with this in front for each of its functions. The linker takes
/// a function from the first library that has it and says nothing, but it reports these.
pub const FUNCTION_MARK: &str = "two_kernel_crates_define.";

pub const QUICK_WARNING: &str = "with `--quick`, this is not the code that you ship";

/// Under `OUT_DIR`: a link to the environment's libraries.
pub const LIBRARY_FOLDER: &str = ".gpu-libraries";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildOutcome {
    Built(Box<BuiltKernels>),
    /// The crate was built without kernels, for this reason.
    NoKernels(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuiltKernels {
    pub modules: Vec<BuiltModule>,
    pub skipped: Vec<SkippedGroup>,
    pub warnings: Vec<String>,
    /// What only the kernels' author can act on, and plain cargo does not repeat at each build.
    pub advice: Vec<String>,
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
    /// What ptxas made, as a check, of the PTX that has no SASS beside it.
    pub trial_cubins: BTreeMap<Arch, PathBuf>,
    /// For an editor, relative to the package.
    pub clang_options: Vec<String>,
}

impl BuiltModule {
    /// The symbols of the kernels in any of its images.
    pub fn kernels(&self) -> BTreeSet<&str> {
        self.held.iter().flat_map(|held| &held.kernels).map(String::as_str).collect()
    }

    pub fn shipped(&self) -> impl Iterator<Item = Shipped> {
        let shipped = self.held.iter().map(|held| Shipped::new(self.toolkit, held.image));
        shipped.map(|image| Shipped { driver: image.driver.max(self.min_driver), ..image })
    }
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
