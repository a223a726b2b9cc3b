//! Which targets a build gets, and where they came from.

use std::{collections::BTreeSet, fmt};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    arch::{Arch, Sm, Variant},
    image::Code,
    join,
    target::{self, Form, Target, Word},
    vars,
    version::Version,
};

/// The oldest arch that both CUDA 12 and 13 compile for.
const FALLBACK: Arch = Arch::plain(75);

#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub enum TargetOrigin {
    /// A flag or variable, by name.
    Named(String),
    #[display("the visible GPUs")]
    Gpus,
    #[display("gpu.lock")]
    Lock,
    /// `archs`, when there is no lock.
    #[display("Cargo.toml")]
    Manifest,
    #[display("the prebuilt kernels")]
    Prebuilt,
    #[display("the default")]
    Fallback,
}

/// The archs that one toolkit compiles for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Support {
    pub release: Version,
    pub archs: BTreeSet<Arch>,
}

/// Everything that can name targets.
pub struct Sources<'a> {
    /// The first flag or variable that is set, as name and value.
    pub named: Option<(String, String)>,
    /// Called only if the answer matters, since it starts the driver.
    pub gpus: &'a dyn Fn() -> Vec<Sm>,
    pub locked: &'a [Target],
    /// Where `locked` was read: the lock, or the manifest.
    pub locked_from: TargetOrigin,
    /// Whether what is built may be shipped, so that the local GPUs alone will not do.
    pub is_release: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// Sorted, and never empty.
    pub targets: Vec<Target>,
    pub origin: TargetOrigin,
    /// What each name such as `Ampere` became, and what a release got besides `archs`.
    pub expansions: Vec<String>,
    /// Whether this machine's GPUs chose any of the targets.
    pub is_local: bool,
}

impl Selection {
    pub fn choose(sources: &Sources<'_>, support: &Support) -> Result<Self> {
        let (origin, words) = match &sources.named {
            Some((name, list)) => {
                let words =
                    target::parse_words(list).map_err(|error| error.note(format!("in {name}")))?;
                let origin = if words == [Word::Locked] {
                    sources.locked_from.clone()
                } else {
                    TargetOrigin::Named(name.clone())
                };
                (origin, words)
            }
            None if sources.is_release && !sources.locked.is_empty() => {
                (sources.locked_from.clone(), vec![Word::Locked])
            }
            None if !(sources.gpus)().is_empty() => (TargetOrigin::Gpus, vec![Word::Native]),
            None if !sources.locked.is_empty() => (sources.locked_from.clone(), vec![Word::Locked]),
            None => (TargetOrigin::Fallback, vec![Word::Target(FALLBACK.into())]),
        };
        let mut targets = BTreeSet::new();
        let mut expansions = Vec::new();
        for word in &words {
            let (name, members) = expand(word, sources, support)?;
            if let (Some(name), TargetOrigin::Named(_)) = (name, &origin) {
                expansions.push(format!("{name} = {}", join(&members, " ")));
            }
            targets.extend(members);
        }
        let mut is_local = words.contains(&Word::Native);
        if sources.named.is_none() && !is_local {
            let added = sass_for_other_gpus(&targets, &(sources.gpus)());
            is_local = !added.is_empty();
            expansions
                .extend(is_local.then(|| format!("{} for the visible GPUs", join(&added, " "))));
            targets.extend(added);
        }
        let targets: Vec<_> = targets.into_iter().collect();
        let gpus = if is_local { (sources.gpus)() } else { Vec::new() };
        let is_new_gpu = |gpu: &&Sm| !support.archs.contains(&Arch::from(**gpu));
        let checked = match gpus.iter().filter(is_new_gpu).find(|gpu| gpu.first_release().is_none())
        {
            Some(gpu) => Err(support.lacks(Arch::from(*gpu)).hint(
                "this GPU is newer than the toolkit: lock a newer one, or pass an older `--arch`, \
                 whose PTX will run on it",
            )),
            None => support.check(&targets),
        };
        checked.map_err(|error| error.note(format!("targets come from {origin}")))?;
        Ok(Self { targets, origin, expansions, is_local })
    }

    pub fn warning(&self) -> Option<String> {
        (self.origin == TargetOrigin::Fallback).then(|| {
            format!(
                "no GPU is visible and no arch is named, so kernels are built for {}; \
                 set `archs` in [workspace.metadata.gpu], or {}",
                join(&self.targets, " "),
                vars::ARCH
            )
        })
    }

    /// The locked archs whose GPUs these targets give no SASS.
    pub fn left_out(&self, locked: &[Target]) -> Vec<Arch> {
        let mut sass = target::images(&self.targets);
        sass.retain(|image| image.code == Code::Sass);
        let archs = locked.iter().map(|target| target.arch);
        archs.filter(|arch| !sass.iter().any(|image| image.suits(arch.sm))).collect()
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (from {}", join(&self.targets, " "), self.origin)?;
        for expansion in &self.expansions {
            write!(f, "; {expansion}")?;
        }
        f.write_str(")")
    }
}

/// A target for each GPU that has no SASS of its own arch. It is SASS alone: a newer target with
/// PTX would take the PTX from the newest of `targets`, and the GPUs between the two would lose it.
fn sass_for_other_gpus(targets: &BTreeSet<Target>, gpus: &[Sm]) -> BTreeSet<Target> {
    let has_sass = |gpu: Sm| {
        targets.iter().any(|target| target.arch.sm == gpu && target.form != Form::Virtual)
    };
    let others = gpus.iter().filter(|gpu| !has_sass(**gpu));
    others.map(|gpu| Target { arch: Arch::from(*gpu), form: Form::Real }).collect()
}

fn expand(
    word: &Word,
    sources: &Sources<'_>,
    support: &Support,
) -> Result<(Option<&'static str>, Vec<Target>)> {
    let plain = || support.archs.iter().filter(|arch| arch.is_plain()).copied();
    Ok(match word {
        Word::Target(target) => (None, vec![*target]),
        Word::Generation(name, members) => (Some(name), members.clone()),
        Word::Native => {
            let gpus = (sources.gpus)();
            if gpus.is_empty() {
                return Err(Error::machine("`native` needs a GPU, and none is visible")
                    .hint("name the arch, such as `--arch 86`; `cargo gpu detect` says why"));
            }
            (Some("native"), gpus.into_iter().map(|sm| Arch::from(sm).into()).collect())
        }
        Word::Locked if sources.locked.is_empty() => {
            return Err(Error::input(
                "the target `locked` stands for the archs in gpu.lock, which has none",
            )
            .hint("set `archs` in [workspace.metadata.gpu], or pass `--arch`"));
        }
        Word::Locked => (Some("locked"), sources.locked.to_vec()),
        Word::All => (Some("all"), plain().map(Target::from).collect()),
        Word::AllMajor => {
            let majors = plain().enumerate().filter(|(i, arch)| *i == 0 || arch.sm.minor() == 0);
            (Some("all-major"), majors.map(|(_, arch)| arch.into()).collect())
        }
    })
}

impl Support {
    /// What a release is on record as supporting, for when it is not here to be asked.
    pub fn on_record(release: Version) -> Self {
        let mut support = Self::for_any_arch(release);
        support.archs.retain(|arch| arch.releases().is_some() && !arch.is_absent_from(release));
        support
    }

    /// For choosing targets that nothing will be compiled for.
    pub fn for_any_arch(release: Version) -> Self {
        let variants = [Variant::Plain, Variant::Family, Variant::Specific];
        let all = (50..1000).flat_map(|sm| variants.map(|variant| Arch { sm: Sm(sm), variant }));
        Self { release, archs: all.collect() }
    }

    /// Refuses targets that this toolkit lacks, or that cannot share a fatbin.
    pub fn check(&self, targets: &[Target]) -> Result<()> {
        if let Some(target) = targets.iter().find(|target| !self.archs.contains(&target.arch)) {
            return Err(self.lacks(target.arch));
        }
        let mut sass = target::images(targets);
        sass.retain(|image| image.code == Code::Sass);
        for family in
            sass.iter().map(|image| image.arch).filter(|arch| arch.variant == Variant::Family)
        {
            let plain = Arch::from(family.sm);
            if sass.iter().any(|image| image.arch == plain) {
                return Err(Error::input(format!("{plain} and {family} cannot be in one fatbin"))
                    .hint(format!("keep {family}: its SASS runs wherever that of {plain} does")));
            }
        }
        Ok(())
    }

    fn lacks(&self, arch: Arch) -> Error {
        let as_release = Version::new(arch.sm.major(), arch.sm.minor());
        let set = |release| format!("`toolkit = \"{release}\"` in [workspace.metadata.gpu]");
        let renamed = Arch { sm: arch.sm.current_name(), ..arch };
        let hint = match arch.releases() {
            _ if self.archs.contains(&renamed) => {
                format!("CUDA 13 calls this GPU {}: use {}", renamed.sm, renamed.bare())
            }
            Some((_, Some(last))) if self.release > last => {
                format!("CUDA {last} is the last release that supports it: set {}", set(last))
            }
            Some((first, _)) => {
                format!("CUDA {first} is the first release that supports it: set {}", set(first))
            }
            None if !arch.is_plain() && arch.sm.first_release().is_some() => {
                format!("{} has no `{}` variant: drop the suffix", arch.sm, arch.suffix())
            }
            None if Version::releases().any(|release| release == as_release) => {
                format!(
                    "{as_release} is a CUDA release: name a GPU's compute capability, such as 8.6"
                )
            }
            None => "check the arch, or lock a newer toolkit".to_owned(),
        };
        let plain = self.archs.iter().filter(|arch| arch.is_plain()).map(|arch| arch.bare());
        Error::input(format!("CUDA {} cannot compile for {arch}", self.release))
            .note(format!("it compiles for: {}", join(plain, " ")))
            .hint(hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn choose(named: Option<&str>, gpus: &[u32], locked: &str) -> Result<Selection> {
        choose_for(false, named, gpus, locked)
    }

    fn choose_for(
        is_release: bool,
        named: Option<&str>,
        gpus: &[u32],
        locked: &str,
    ) -> Result<Selection> {
        let archs =
            "75 80 86 89 90 90a 100 100f 110 120".split(' ').map(|arch| arch.parse().unwrap());
        let support = Support { release: Version::new(13, 1), archs: archs.collect() };
        let sources = Sources {
            named: named.map(|list| ("--arch".to_owned(), list.to_owned())),
            gpus: &|| gpus.iter().copied().map(Sm).collect(),
            locked: &target::parse_fixed(locked).unwrap_or_default(),
            locked_from: TargetOrigin::Lock,
            is_release,
        };
        Selection::choose(&sources, &support)
    }

    #[test]
    fn the_first_source_that_applies_wins_and_is_named() {
        let shown = |named, gpus, locked| choose(named, gpus, locked).unwrap().to_string();
        assert_eq!(shown(Some("89"), &[86], "80"), "sm_89 (from --arch)");
        assert_eq!(shown(None, &[90, 86, 90], "80"), "sm_86 sm_90 (from the visible GPUs)");
        assert_eq!(shown(None, &[], "80"), "sm_80 (from gpu.lock)");
        assert_eq!(shown(None, &[], ""), "sm_75 (from the default)");
        assert_eq!(
            shown(Some("ampere"), &[], ""),
            "sm_80 sm_86 (from --arch; Ampere = sm_80 sm_86)"
        );
    }

    #[test]
    fn a_release_has_every_image_of_archs_and_sass_for_the_local_gpus() {
        let images = |named, gpus, locked| {
            join(target::images(&choose_for(true, named, gpus, locked).unwrap().targets), " ")
        };
        assert_eq!(images(None, &[86], "80 90"), "sm_80 sm_86 sm_90 compute_90");
        assert_eq!(images(None, &[120], "80"), "sm_80 compute_80 sm_120");
        assert_eq!(images(None, &[90], "90-virtual"), "sm_90 compute_90");
        assert_eq!(images(None, &[90, 100], "90a 100f"), "sm_90a sm_100f compute_100f");
        assert_eq!(images(None, &[], "80"), "sm_80 compute_80");
        assert_eq!(images(None, &[86], ""), "sm_86 compute_86");
        assert_eq!(images(Some("locked"), &[86], "80"), "sm_80 compute_80");
        assert_eq!(images(Some("native"), &[86], "80"), "sm_86 compute_86");
    }

    #[test]
    fn all_major_keeps_the_oldest_arch() {
        let targets = choose(Some("all-major"), &[], "").unwrap().targets;
        assert_eq!(join(targets, " "), "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120");
    }

    #[test]
    fn a_refused_arch_comes_with_its_own_way_out() {
        for (list, hint) in [
            ("70", "CUDA 12.9 is the last"),
            ("101", "calls this GPU sm_110"),
            ("107", "CUDA 13.4 is the first"),
            ("80a", "no `a` variant"),
            ("12.4", "is a CUDA release"),
            ("100,100f", "keep sm_100f"),
            ("locked", "set `archs`"),
        ] {
            let error = choose(Some(list), &[], "").unwrap_err();
            assert_eq!(error.kind, ErrorKind::Input);
            assert!(error.hint.as_ref().unwrap().contains(hint), "{error}");
        }
        assert_eq!(choose(Some("native"), &[], "80").unwrap_err().kind, ErrorKind::Machine);
    }

    #[test]
    fn a_visible_gpu_is_never_taken_for_a_cuda_release() {
        let hint = choose(None, &[130], "").unwrap_err().hint.unwrap();
        assert!(hint.starts_with("this GPU is newer than the toolkit"), "{hint}");
    }

    #[test]
    fn a_local_build_knows_which_locked_archs_it_leaves_out() {
        let locked = target::parse_fixed("80 89 90").unwrap();
        let left_out = choose(None, &[86], "").unwrap().left_out(&locked);
        assert_eq!(join(left_out, " "), "sm_80 sm_90");
    }
}
