//! What one CPU job builds, and which GPUs can run it.

use std::collections::BTreeSet;

use gpu_core::{
    arch::Sm,
    image,
    target::{self, Target},
    version::Version,
};
use serde::Serialize;

use crate::config::Line;

#[derive(Debug, Serialize)]
pub(crate) struct Bundle {
    pub name: String,
    pub toolkit: Version,
    pub archs: Vec<Target>,
    pub features: BTreeSet<Line>,
    pub release: bool,
    /// Whether it carries compute-sanitizer.
    pub sanitizer: bool,
}

/// The locked targets that `toolkit` can compile for.
pub(crate) fn targets(locked: &[Target], toolkit: Version) -> Vec<Target> {
    locked.iter().filter(|target| !target.arch.is_absent_from(toolkit)).copied().collect()
}

/// Why a bundle from `toolkit` is no test of `gpu`, if it is none.
pub(crate) fn why_not_for(gpu: Sm, locked: &[Target], toolkit: Version) -> Option<String> {
    let built = targets(locked, toolkit);
    let own = |targets: &[Target]| targets.iter().find(|it| it.arch.sm == gpu).map(|it| it.arch);
    // Older PTX might run there, and would pass for a test of code that was never compiled.
    if let (Some(arch), None) = (own(locked), own(&built)) {
        return Some(format!("that toolkit cannot compile for {arch}"));
    }
    let images = target::images(&built);
    let runs = images.iter().any(|image| image.suits(gpu));
    (!runs).then(|| format!("its bundle holds {}", image::describe(images)))
}
