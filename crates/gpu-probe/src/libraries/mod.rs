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
    owner::{Manager, Owner},
    search::Place,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Libraries {
    /// In the order of the table, and then of the search.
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
    /// The same, with links resolved.
    pub file: PathBuf,
    pub place: Place,
    /// As the library gives it. `None` after a fault.
    pub version: Option<String>,
    /// The CUDA release that it was built for.
    pub cuda: Option<Version>,
    /// What became of asking it, such as "crashed with signal 6".
    pub fault: Option<String>,
    pub owner: Option<Owner>,
    /// Whether the loader picks this copy for `name`.
    pub picked: bool,
    /// Sub-libraries of another version that would be loaded with it, if it is picked.
    pub stray_parts: Vec<StrayPart>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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

    /// What a program gets when it asks for `name`, to follow the words "the loader".
    pub(crate) fn describe_pick(&self, name: &str) -> String {
        match (self.picked(name), self.failed_loads.iter().find(|load| load.name == name)) {
            (Some(copy), _) => format!("picks {copy}"),
            (_, Some(load)) => format!("picks a {name} that {}", load.fault),
            _ => format!("finds no {name}"),
        }
    }

    /// A copy's own fault is not among them, since its line shows it.
    pub fn warnings(&self) -> Vec<Error> {
        let picked = self.copies.iter().filter(|copy| copy.picked);
        let conflicts = picked.flat_map(|copy| [self.shadowed_by(copy), copy.mixture()]).flatten();
        let unexplained = self.failed_loads.iter().filter(|FailedLoad { name, fault }| {
            !self.copies.iter().any(|it| it.name == *name && it.fault.as_ref() == Some(fault))
        });
        let unexplained = unexplained.map(|FailedLoad { name, fault }| {
            Error::machine(format!("the loader's {name} {fault}"))
                .hint("put the folder of a working copy first in LD_LIBRARY_PATH")
        });
        conflicts.chain(unexplained).collect()
    }

    /// A copy in a named folder is there to be picked over the others.
    fn shadowed_by(&self, picked: &LibraryCopy) -> Option<Error> {
        let build = |copy: &LibraryCopy| (copy.version.clone(), copy.cuda.map(|it| it.major));
        let shadowed = self.copies.iter().filter(|copy| {
            copy.name == picked.name && copy.version.is_some() && build(copy) != build(picked)
        });
        let notes: Vec<_> = shadowed.map(|copy| format!("shadowed: {copy}")).collect();
        (picked.place != Place::Named && !notes.is_empty()).then(|| {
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

    fn mixture(&self) -> Option<Error> {
        (!self.stray_parts.is_empty()).then(|| {
            Error::machine(format!(
                "{} would mix sub-libraries of two versions",
                self.library.title
            ))
            .note(format!("picked: {self}"))
            .notes(self.stray_parts.iter().map(ToString::to_string))
            .hint("remove the other copy, or put one whole copy first in LD_LIBRARY_PATH")
        })
    }
}

/// `NCCL 2.27.7 for CUDA 12.9 (pip nvidia-nccl-cu12 2.27.7)`, less what is not known.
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
        write!(f, "{label} at {}", self.path.display())?;
        self.fault.iter().try_for_each(|fault| write!(f, ", which {fault}"))
    }
}

impl fmt::Display for StrayPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.as_deref().unwrap_or("an unknown version");
        write!(f, "from {version}: {}", self.file.display())
    }
}

/// Whether two versions are equal as far as both go. A package's often has one part more than the
/// library gives: cuDNN 9.10.2 comes in 9.10.2.21.
pub(crate) fn agree(one: &str, other: &str) -> bool {
    one.split('.').zip(other.split('.')).all(|(one, other)| one == other)
}
