//! What the options of `inspect` ask.

use std::{collections::BTreeSet, str::FromStr};

use gpu_core::{
    Error, Result,
    arch::Sm,
    target::{self, Word},
    version::{GlibcVersion, Version},
};
use serde::{Serialize, Serializer};

use crate::{contents::BinaryName, gpus, verdict::GpuVerdict};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct InspectRequest {
    /// The GPUs that must run every file. With none, the common GPUs are listed and none must.
    #[serde(rename = "for")]
    pub gpus: Vec<Sm>,
    /// The CUDA release that the driver supports. With none, it is taken to be new enough.
    pub driver: Option<Version>,
    /// Whether the GPUs need SASS, so that JIT does not count.
    pub native: bool,
    /// The binaries that the user knows to choose among their kernels at run time.
    pub allow_partial: Vec<NameGlob>,
    /// The oldest that the binaries must run on.
    pub glibc: Option<GlibcVersion>,
}

impl InspectRequest {
    pub(crate) fn is_met_by(&self, verdict: GpuVerdict) -> bool {
        match verdict {
            GpuVerdict::Jit { .. } => !self.native,
            verdict => verdict.runs(),
        }
    }

    pub(crate) fn allows_partial(&self, binary: &BinaryName) -> bool {
        let matches = |NameGlob(glob): &NameGlob| {
            glob.matches(&binary.file_name) || glob.as_str() == binary.whole
        };
        self.allow_partial.iter().any(matches)
    }
}

/// A glob for a binary's file name, or its whole name as the report gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameGlob(glob::Pattern);

impl FromStr for NameGlob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        glob::Pattern::new(text).map(Self).map_err(|error| {
            Error::input(format!("`{text}` is not a glob: {}", error.msg))
                .hint("write a file name, with `*` for any text, such as 'libcublas*'")
        })
    }
}

impl Serialize for NameGlob {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

/// The GPUs of a list of targets, sorted. `native` and `locked` are called for those words.
pub fn parse_gpus(
    list: &str,
    native: impl Fn() -> Result<Vec<Sm>>,
    locked: impl Fn() -> Result<Vec<Sm>>,
) -> Result<Vec<Sm>> {
    refuse_releases(list)?;
    let mut all = BTreeSet::new();
    for word in target::parse_words(list)? {
        let gpus = match word {
            Word::Target(target) => vec![target.arch.sm],
            Word::Generation(_, targets) => targets.iter().map(|target| target.arch.sm).collect(),
            Word::Native => native()?,
            Word::Locked => locked()?,
            Word::All => gpus::listed().collect(),
            Word::AllMajor => gpus::listed().filter(|gpu| gpu.minor() == 0).collect(),
        };
        // An empty list would ask for nothing, and so pass.
        if gpus.is_empty() {
            return Err(Error::input(format!(
                "`native` or `locked` in `--for {list}` matches no GPU"
            ))
            .hint("name the archs themselves, such as 80 and 90"));
        }
        all.extend(gpus);
    }
    Ok(all.into_iter().collect())
}

/// `12.4` would be read as sm_124. No such GPU exists, and any plain PTX would pass for it.
fn refuse_releases(list: &str) -> Result<()> {
    let words = list.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c));
    let numbers = words.filter_map(|word| word.parse::<Version>().ok());
    for number in numbers.filter(|number| Version::releases().any(|release| release == *number)) {
        let sm = Sm::new(number.major, number.minor);
        if sm.first_release().is_none() {
            return Err(Error::input(format!(
                "`{number}` is a CUDA release, not a known GPU arch"
            ))
            .hint(format!("pass it as `--driver {number}`, or write {sm} if you mean that GPU")));
        }
    }
    Ok(())
}

/// The CUDA release that a driver supports, from `535`, `535.104.05` or `12.2`.
pub fn parse_driver(text: &str) -> Result<Version> {
    let numbers: Option<Vec<u32>> =
        text.trim().split('.').map(|number| number.parse().ok()).collect();
    let release = match numbers.as_deref() {
        Some(&[major @ 10..100, minor] | &[major @ 10..100, minor, _]) => {
            Some(Version::new(major, minor))
        }
        Some(&[branch @ 100..1000, ref rest @ ..]) if rest.len() <= 2 => {
            Version::from_driver_branch(branch)
        }
        _ => None,
    };
    release.ok_or_else(|| {
        Error::input(format!("`{}` is not a driver for CUDA 10 or later", text.trim()))
            .hint("write a branch (535), a full version (535.104.05) or a CUDA release (12.2)")
    })
}

#[cfg(test)]
mod tests {
    use gpu_core::{ErrorKind, join};

    use super::*;

    fn gpus(list: &str) -> Result<String> {
        Ok(join(parse_gpus(list, || Ok(vec![Sm(89)]), || Ok(Vec::new()))?, " "))
    }

    #[test]
    fn every_spelling_of_a_target_names_its_gpu() {
        let list = "Ampere;9.0a compute_90,12.0+PTX 75-real native sm_124";
        assert_eq!(gpus(list).unwrap(), "sm_75 sm_80 sm_86 sm_89 sm_90 sm_120 sm_124");
        assert!(gpus("all").unwrap().contains("sm_86 sm_87 sm_89"));
        assert!(gpus("all-major").unwrap().contains("sm_70 sm_80 sm_90"));
    }

    #[test]
    fn a_list_that_would_pass_by_mistake_is_refused() {
        assert!(gpus("80,12.4").unwrap_err().hint.unwrap().contains("--driver 12.4"));
        for list in ["", "locked", "banana"] {
            assert_eq!(gpus(list).unwrap_err().kind, ErrorKind::Input, "{list}");
        }
    }

    #[test]
    fn a_driver_is_a_branch_a_full_version_or_a_release() {
        for text in ["535", "535.104", " 535.104.05 ", "12.2", "12.2.1", "540"] {
            assert_eq!(parse_driver(text), Ok(Version::new(12, 2)), "{text}");
        }
        for text in ["", "12", "8.6", "390", "535.x", "535.1.2.3", "12020", "latest"] {
            assert!(parse_driver(text).unwrap_err().hint.is_some(), "{text}");
        }
    }
}
