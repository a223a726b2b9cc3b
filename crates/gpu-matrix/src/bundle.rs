//! What one CPU job builds, and which GPUs can run it.

use std::collections::BTreeSet;

use gpu_core::{
    arch::Sm,
    image,
    target::{self, Target},
    version::Version,
};
use serde::Serialize;

use crate::config::TextLine;

#[derive(Debug, Serialize)]
pub(crate) struct PlannedBundle {
    pub name: String,
    pub toolkit: Version,
    pub archs: Vec<Target>,
    pub features: BTreeSet<TextLine>,
    pub release: bool,
    /// Whether it carries compute-sanitizer.
    pub sanitizer: bool,
}

/// The locked targets that `toolkit` can compile for.
pub(crate) fn targets(locked: &[Target], toolkit: Version) -> Vec<Target> {
    locked.iter().filter(|target| !target.arch.is_absent_from(toolkit)).copied().collect()
}

/// Why a bundle from `toolkit` cannot test `gpu`, or `None` if it can.
pub(crate) fn why_not_for(gpu: Sm, locked: &[Target], toolkit: Version) -> Option<String> {
    let built = targets(locked, toolkit);
    let is_for_gpu = |target: &&Target| target.arch.sm == gpu;
    // Older PTX might run there, and would pass for a test of code that was never compiled.
    if let (Some(wanted), None) = (locked.iter().find(is_for_gpu), built.iter().find(is_for_gpu)) {
        return Some(format!("that toolkit cannot compile for {}", wanted.arch));
    }
    let images = target::images(&built);
    let runs = images.iter().any(|image| image.suits(gpu));
    (!runs).then(|| format!("its bundle holds {}", image::describe(images)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn why_not(gpu: u32, locked: &str, toolkit: &str) -> Option<String> {
        why_not_for(Sm(gpu), &target::parse_fixed(locked).unwrap(), toolkit.parse().unwrap())
    }

    #[test]
    fn ptx_tests_a_newer_gpu_only_if_that_gpu_is_not_locked() {
        assert_eq!(why_not(120, "80", "12.4"), None);
        assert_eq!(
            why_not(120, "80+PTX,120", "12.4").unwrap(),
            "that toolkit cannot compile for sm_120"
        );
    }

    #[test]
    fn a_gpu_older_than_every_image_is_not_tested() {
        assert_eq!(
            why_not(75, "80", "12.9").unwrap(),
            "its bundle holds SASS sm_80, PTX compute_80"
        );
    }
}
