//! The record of the libraries that a machine or image came with, kept apart from the lock.

mod drift;
mod restore;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error, Result,
    library::{LIBRARIES, Library},
    vars::SNAPSHOT,
    version::Version,
};
use gpu_host::files;
use serde::{Deserialize, Serialize};

use crate::{
    libraries::{self, Libraries, LibraryCopy, Owner},
    pinned::PinnedLibrary,
    prober::Prober,
};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    version: u32,
    pub libraries: Vec<RecordedCopy>,
}

/// One copy, as it was. The fields mean what they do in [`LibraryCopy`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RecordedCopy {
    pub library: Library,
    pub name: String,
    pub path: PathBuf,
    pub version: Option<String>,
    pub cuda: Option<Version>,
    pub owner: Option<Owner>,
    pub picked: bool,
    /// The file's size, which tells two builds apart when their versions cannot.
    size: Option<u64>,
    stray_parts: Vec<PathBuf>,
}

impl Snapshot {
    /// Records every copy, apart from the pinned libraries and what came along with them.
    pub fn take(prober: &Prober, pinned: &[PinnedLibrary]) -> Result<Self> {
        let unpinned = LIBRARIES.iter().copied().filter(|library| !is_pinned(*library, pinned));
        let found = Libraries::probe_only(prober, &Vec::from_iter(unpinned), &[])?;
        let recorded = found.copies.iter().filter(|copy| !came_with_pin(copy, pinned));
        Ok(Self { version: FORMAT, libraries: recorded.map(RecordedCopy::new).collect() })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self).map_err(io::Error::from)?;
        Ok(files::write_atomically(&std::path::absolute(path)?, format!("{json}\n").as_bytes())?)
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct SnapshotHeader {
            version: u32,
        }

        let json = match fs_err::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json?,
        };
        let refuse = |why: String| {
            Error::input(format!("the snapshot {} {why}", path.display())).hint(format!(
                "take a new one with `cargo gpu lock --from-host`, or name another in {SNAPSHOT}"
            ))
        };
        let damaged = |error| refuse(format!("is damaged: {error}"));
        let SnapshotHeader { version } = serde_json::from_slice(&json).map_err(damaged)?;
        if version != FORMAT {
            return Err(refuse(format!("has format {version}, and this cargo gpu reads {FORMAT}")));
        }
        let snapshot: Self = serde_json::from_slice(&json).map_err(damaged)?;
        for Owner { name, version, .. } in snapshot.libraries.iter().flat_map(|copy| &copy.owner) {
            if let Some(word) = [name, version].into_iter().find(|word| !is_plain(word)) {
                return Err(refuse(format!("is damaged: {word:?} is not a plain name")));
            }
        }
        Ok(Some(snapshot))
    }
}

impl RecordedCopy {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn new(copy: &LibraryCopy) -> Self {
        Self {
            library: copy.library,
            name: copy.name.clone(),
            path: copy.path.clone(),
            version: copy.version.clone(),
            cuda: copy.cuda,
            owner: copy.owner.clone(),
            picked: copy.picked,
            size: copy.file.metadata().ok().map(|metadata| metadata.len()),
            stray_parts: copy.stray_parts.iter().map(|part| part.file.clone()).collect(),
        }
    }
}

impl fmt::Display for RecordedCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { library, version, cuda, owner, path, .. } = self;
        let label = libraries::label(*library, version.as_deref(), *cuda, owner.as_ref());
        write!(f, "{label} at {}", path.display())
    }
}

fn is_pinned(library: Library, pinned: &[PinnedLibrary]) -> bool {
    pinned.iter().any(|pin| pin.library == library)
}

/// Pinning cuDNN installs cuBLAS beside it, and the lock covers both.
fn came_with_pin(copy: &LibraryCopy, pinned: &[PinnedLibrary]) -> bool {
    pinned.iter().any(|pin| copy.is_in(&pin.folder))
}

/// A package's name and version go to pip, which must not take them for an option, a path or a URL.
fn is_plain(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!~:^".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_a_path_or_a_url_is_not_a_plain_name() {
        for word in ["nvidia-nccl-cu12", "1:2.27.7-1+cuda12.9"] {
            assert!(is_plain(word), "{word}");
        }
        for word in ["", "--pre", "./wheel", "file:///wheel", "two words"] {
            assert!(!is_plain(word), "{word}");
        }
    }
}
