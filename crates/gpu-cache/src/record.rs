//! What the cache keeps of a step.

use gpu_core::{digest::Digest, dump::DumpedImage, resources::ResourceReport};
use serde::{Deserialize, Serialize};

use crate::input::{self, Input};

/// Enough to move among a few branches and sets of defines.
pub(crate) const MOST_ATTEMPTS: usize = 12;

/// What a step made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Product {
    /// Names the blob. `None` for a step that only reads an artifact.
    pub content: Option<Digest>,
    pub diagnostics: String,
    /// What cuobjdump found, for a step that runs it.
    pub images: Vec<DumpedImage>,
    /// What ptxas or nvlink reported, for a step that runs one.
    pub resources: ResourceReport,
    /// Names a blob with the object that the source's host code became.
    pub host_object: Option<Digest>,
    /// Equal for two archs whose device code fits the same host code.
    pub host_interface: Option<Digest>,
    /// Names a blob with the kernels' declarations.
    pub declarations: Option<Digest>,
}

impl Product {
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Digest> {
        [&self.content, &self.host_object, &self.declarations].into_iter().flatten()
    }
}

/// One compile of a source.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    /// The key of the inputs that reach the result only through the preprocessed text.
    pub(crate) preprocessing: Digest,
    pub package_inputs: Vec<Input>,
    /// Names a blob with the inputs outside the package, which most sources have in common.
    pub(crate) outside_inputs: Digest,
    /// Names a blob with the files that the preprocessor read.
    pub(crate) files: Digest,
    pub(crate) code: Digest,
    /// The project's root, if the code holds that path.
    pub(crate) project: Option<String>,
    pub product: Product,
}

impl Attempt {
    /// Tells it from the other attempts of its source.
    pub(crate) fn identity(&self) -> Digest {
        let package_inputs = input::key(&self.package_inputs);
        let parts = [&self.preprocessing, &package_inputs, &self.outside_inputs, &self.code];
        Digest::from_parts(parts.map(Digest::as_str))
    }
}

/// Names a result in the cache.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResultName {
    pub(crate) key: Digest,
    /// For a source, which of the entry's attempts it is.
    pub(crate) attempt: Option<Digest>,
}
