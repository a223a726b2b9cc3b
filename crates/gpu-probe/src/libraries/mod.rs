//! The copies of the CUDA libraries on this machine, and what is wrong with them.

mod elf;
pub(crate) mod identify;
pub(crate) mod owner;
pub(crate) mod pick;
pub(crate) mod search;
mod survey;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use gpu_core::{Error, library::Library, version::Version};
use serde::Serialize;

pub use self::{
    owner::{Owner, PackageManager},
    search::SearchPlace,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Libraries {
    /// Sorted by library, and then in the order that they were found.
    pub copies: Vec<LibraryCopy>,
    pub failed_loads: Vec<FailedLoad>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct LibraryCopy {
    pub library: Library,
    /// The name that a program asks the loader for, such as `libnccl.so.2`.
    pub name: String,
    /// Where it was found.
    pub path: PathBuf,
    /// `path` with links resolved.
    pub file: PathBuf,
    pub place: SearchPlace,
    /// The version that the library reports. `None` after a fault.
    pub version: Option<String>,
    /// The CUDA release that it was built for.
    pub cuda: Option<Version>,
    /// Why it did not report its version, such as "crashed with signal 6".
    pub fault: Option<String>,
    pub owner: Option<Owner>,
    /// Whether the loader picks this copy for `name`.
    pub picked: bool,
    /// Sub-libraries of another version that would be loaded with it, if it is picked.
    pub stray_parts: Vec<StrayPart>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, derive_more::Display)]
#[display("from {}: {}", version.as_deref().unwrap_or("an unknown version"), file.display())]
pub struct StrayPart {
    pub name: String,
    pub file: PathBuf,
    pub version: Option<String>,
}

/// A name for which the loader found a file, and could not load it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FailedLoad {
    pub name: String,
    pub fault: String,
}

impl Libraries {
    /// The copy that the loader picks for `name`.
    pub(crate) fn picked(&self, name: &str) -> Option<&LibraryCopy> {
        self.copies.iter().find(|copy| copy.picked && copy.name == name)
    }

    /// What a program gets when it asks for `name`, as a sentence.
    pub(crate) fn describe_pick(&self, name: &str) -> String {
        match (self.picked(name), self.failed_loads.iter().find(|load| load.name == name)) {
            (Some(copy), _) => format!("the loader picks {copy}"),
            (_, Some(load)) => format!("the loader picks a {name} that {}", load.fault),
            _ => format!("the loader finds no {name}"),
        }
    }

    /// A copy's own fault is not a warning, since the copy is shown with it.
    pub fn warnings(&self) -> Vec<Error> {
        let mut warnings = Vec::new();
        for picked in self.copies.iter().filter(|copy| copy.picked) {
            warnings.extend(self.shadowing_warning(picked));
            warnings.extend(picked.mixed_parts_warning());
        }
        for FailedLoad { name, fault } in &self.failed_loads {
            let mut copies = self.copies.iter();
            if !copies.any(|copy| copy.name == *name && copy.fault.as_ref() == Some(fault)) {
                let hint = "put the folder of a working copy first in LD_LIBRARY_PATH";
                warnings.push(Error::machine(format!("the loader's {name} {fault}")).hint(hint));
            }
        }
        warnings
    }

    fn shadowing_warning(&self, picked: &LibraryCopy) -> Option<Error> {
        let cuda_major = |copy: &LibraryCopy| copy.cuda.map(|release| release.major);
        let shadowed = self.copies.iter().filter(|copy| {
            let differs = copy.version != picked.version || cuda_major(copy) != cuda_major(picked);
            copy.name == picked.name && copy.version.is_some() && differs
        });
        let notes: Vec<_> = shadowed.map(|copy| format!("shadowed: {copy}")).collect();
        // A copy in a named folder is meant to be picked over the others.
        (picked.place != SearchPlace::Named && !notes.is_empty()).then(|| {
            Error::machine(format!("one {} shadows another version", picked.library.title))
                .note(format!("picked: {picked}"))
                .notes(notes)
                .hint("remove the one that is not wanted, or pin the library in `libraries`")
        })
    }
}

impl LibraryCopy {
    /// Whether `folder` has this very file under its name, directly or through a link.
    pub(crate) fn is_in(&self, folder: &Path) -> bool {
        folder.join(&self.name).canonicalize().is_ok_and(|file| file == self.file)
    }

    fn mixed_parts_warning(&self) -> Option<Error> {
        let title = self.library.title;
        (!self.stray_parts.is_empty()).then(|| {
            Error::machine(format!("{title} would mix sub-libraries of two versions"))
                .note(format!("picked: {self}"))
                .notes(self.stray_parts.iter().map(ToString::to_string))
                .hint("remove the other copy, or put one whole copy first in LD_LIBRARY_PATH")
        })
    }
}

/// `NCCL 2.27.7 for CUDA 12.9 (pip nvidia-nccl-cu12 2.27.7)`, without the parts that are unknown.
pub(crate) fn label(
    library: Library,
    version: Option<&str>,
    cuda: Option<Version>,
    owner: Option<&Owner>,
) -> String {
    let parts = [
        Some(library.title.to_owned()),
        version.map(str::to_owned),
        cuda.map(|release| format!("for CUDA {release}")),
        owner.map(|owner| format!("({owner})")),
    ];
    gpu_core::join(parts.into_iter().flatten(), " ")
}

impl fmt::Display for LibraryCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = label(self.library, self.version.as_deref(), self.cuda, self.owner.as_ref());
        let fault = self.fault.as_ref().map(|fault| format!(", which {fault}"));
        write!(f, "{label} at {}{}", self.path.display(), fault.unwrap_or_default())
    }
}

/// Whether two versions are equal as far as both go. A package's often has one part more than the
/// library gives: cuDNN 9.10.2 comes in 9.10.2.21.
pub(crate) fn agree(one: &str, other: &str) -> bool {
    one.split('.').zip(other.split('.')).all(|(one, other)| one == other)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A copy of NCCL for CUDA 12.9 that the loader does not pick.
    pub(crate) fn nccl(folder: &str, version: &str) -> LibraryCopy {
        let path = Path::new(folder).join("libnccl.so.2");
        LibraryCopy {
            library: "nccl".parse().unwrap(),
            name: "libnccl.so.2".into(),
            file: path.clone(),
            path,
            place: SearchPlace::LoaderPath,
            version: Some(version.into()),
            cuda: Some(Version::new(12, 9)),
            fault: None,
            owner: None,
            picked: false,
            stray_parts: Vec::new(),
        }
    }

    pub(crate) fn picked(copy: LibraryCopy) -> LibraryCopy {
        LibraryCopy { picked: true, ..copy }
    }

    pub(crate) fn machine<const N: usize>(copies: [LibraryCopy; N]) -> Libraries {
        Libraries { copies: copies.into(), failed_loads: Vec::new() }
    }

    #[test]
    fn a_copy_of_another_version_is_shadowed() {
        let warnings = machine([picked(nccl("old", "2.1.0")), nccl("new", "2.2.0")]).warnings();
        assert_eq!(
            gpu_core::join(warnings, "\n"),
            "one NCCL shadows another version
  picked: NCCL 2.1.0 for CUDA 12.9 at old/libnccl.so.2
  shadowed: NCCL 2.2.0 for CUDA 12.9 at new/libnccl.so.2
  hint: remove the one that is not wanted, or pin the library in `libraries`"
        );
    }

    #[test]
    fn a_copy_of_the_same_version_is_shadowed_only_if_its_cuda_major_differs() {
        let warnings = |cuda| {
            let other = LibraryCopy { cuda: Some(cuda), ..nccl("b", "2.1.0") };
            machine([picked(nccl("a", "2.1.0")), other]).warnings().len()
        };
        assert_eq!(warnings(Version::new(12, 4)), 0);
        assert_eq!(warnings(Version::new(13, 0)), 1);
    }

    #[test]
    fn a_copy_in_a_named_folder_may_shadow_others() {
        let named = LibraryCopy { place: SearchPlace::Named, ..nccl("store", "2.1.0") };
        assert_eq!(machine([picked(named), nccl("b", "2.2.0")]).warnings(), []);
    }

    #[test]
    fn a_failed_load_is_a_warning_unless_a_copy_shows_the_same_fault() {
        let mut found = machine([nccl("a", "2.1.0")]);
        found.failed_loads.push(FailedLoad { name: "libnccl.so.2".into(), fault: "hung".into() });
        assert_eq!(found.warnings()[0].message, "the loader's libnccl.so.2 hung");
        assert_eq!(
            found.describe_pick("libnccl.so.2"),
            "the loader picks a libnccl.so.2 that hung"
        );
        found.copies[0].fault = Some("hung".into());
        assert_eq!(found.warnings(), []);
    }

    #[test]
    fn versions_agree_by_whole_parts() {
        assert!(agree("9.10.2", "9.10.2.21"));
        assert!(!agree("9.10.2", "9.10.21"));
    }
}
