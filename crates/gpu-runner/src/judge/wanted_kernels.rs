//! Which launches show that a command ran the code that it is meant to test.

use std::collections::BTreeSet;

use gpu_core::{
    Error, count,
    symbol::{KernelGlob, abbreviate},
};
use gpu_watch::{KernelLaunch, Launches};

use crate::watch::coverage::KernelCoverage;

const FALLBACK_HINT: &str =
    "look for a fallback to the CPU or to another library, or a step that resets LD_LIBRARY_PATH";

pub(crate) struct WantedKernels<'a> {
    own: &'a KernelCoverage,
    globs: &'a [KernelGlob],
    /// A glob that matches one of the project's kernels does not match another library's, since
    /// PyTorch has a `softmax` too. These are the others.
    foreign_globs: Vec<&'a KernelGlob>,
}

impl<'a> WantedKernels<'a> {
    pub(crate) fn new(own: &'a KernelCoverage, globs: &'a [KernelGlob]) -> Self {
        let is_foreign = |glob: &&KernelGlob| !own.symbols().any(|symbol| glob.matches(symbol));
        Self { own, globs, foreign_globs: globs.iter().filter(is_foreign).collect() }
    }

    pub(crate) fn among(&self, launches: &Launches) -> Launches {
        let is_wanted = |kernel: &&KernelLaunch| {
            let matches = |symbol| self.foreign_globs.iter().any(|glob| glob.matches(symbol));
            self.own.has(kernel) || kernel.symbol.as_deref().is_some_and(matches)
        };
        Launches {
            kernels: launches.kernels.iter().filter(is_wanted).cloned().collect(),
            blind_spots: launches.blind_spots.clone(),
            ..Launches::default()
        }
    }

    /// `wanted` are the symbols that count, of `all` that the command launched.
    pub(crate) fn check(&self, wanted: &BTreeSet<&str>, all: &Launches) -> Result<(), Error> {
        let is_missed = |glob: &&KernelGlob| !wanted.iter().any(|symbol| glob.matches(symbol));
        let error = Error::check(match self.globs.iter().find(is_missed) {
            Some(glob) => {
                format!("the command passed, and launched no kernel that matches `{glob}`")
            }
            None if wanted.is_empty() => {
                "the command passed, and launched none of the project's kernels".to_owned()
            }
            None => return Ok(()),
        });
        let (symbols, counted) = (all.symbols(), self.among(all));
        let is_from_other_copy =
            |own: &&str| symbols.contains(own) && !counted.symbols().contains(own);
        let copies = Vec::from_iter(self.own.symbols().filter(is_from_other_copy));
        Err(if !copies.is_empty() {
            error
                .note(format!(
                    "these came from another copy than this build's: {}",
                    abbreviate(copies, 8)
                ))
                .hint(
                    "install this build's artifact in `setup` of [test], and remove the older one",
                )
        } else if symbols.is_empty() {
            error.note("it launched none at all").hint(FALLBACK_HINT)
        } else {
            let number = count(symbols.len(), "kernel");
            let untested = (wanted.is_empty() && counted.any())
                .then_some("the project's were not launched by a test that passed");
            error
                .note(format!("it launched {number}: {}", abbreviate(symbols, 8)))
                .notes(untested)
                .hint(FALLBACK_HINT)
        })
    }
}

#[cfg(test)]
mod tests {
    use gpu_watch::ImageFingerprint;

    use super::*;

    /// For a project whose kernel is `softmax`. Each launch is a symbol and its image.
    fn check(globs: &[&str], launched: &[(&str, &str)]) -> Result<(), String> {
        let own = KernelCoverage::with_kernels(&[], &["softmax"]);
        let globs = Vec::from_iter(globs.iter().map(|glob| glob.parse().unwrap()));
        let kernels = launched.iter().map(|(symbol, image)| KernelLaunch {
            symbol: Some((*symbol).into()),
            image: Some(ImageFingerprint::new(image.as_bytes())),
            binaries: None,
        });
        let all = Launches { kernels: kernels.collect(), ..Launches::default() };
        let wanted = WantedKernels::new(&own, &globs);
        wanted.check(&wanted.among(&all).symbols(), &all).map_err(|error| error.notes.concat())
    }

    #[test]
    fn only_this_builds_kernels_count() {
        assert_eq!(check(&[], &[("softmax", "own")]), Ok(()));
        assert_eq!(check(&[], &[]).unwrap_err(), "it launched none at all");
        assert_eq!(check(&[], &[("gemm", "cublas")]).unwrap_err(), "it launched 1 kernel: gemm");
        assert!(check(&[], &[("softmax", "older")]).unwrap_err().contains("another copy"));
    }

    #[test]
    fn a_glob_reaches_another_librarys_kernels_only_if_it_matches_none_of_the_projects() {
        assert!(check(&["softmax*"], &[("softmax_warp", "torch")]).is_err());
        assert_eq!(check(&["ns::axpy*"], &[("_ZN2ns4axpyIfEEvPT_", "other")]), Ok(()));
        assert!(check(&["softmax*", "nccl*"], &[("softmax", "own")]).is_err());
    }
}
