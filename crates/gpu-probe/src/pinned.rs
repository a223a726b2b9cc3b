//! Checks that programs would get the libraries that the lock pins.

use std::path::PathBuf;

use gpu_core::{Error, Result, library::Library};

use crate::{
    libraries::{Libraries, LibraryCopy, agree},
    prober::Prober,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PinnedLibrary {
    pub library: Library,
    /// Its package's version in the lock.
    pub version: String,
    /// The folder that should hold its `.so` files.
    pub folder: PathBuf,
}

/// Fails unless each library is installed, reports its locked version, and is picked by the loader.
pub fn check_pinned(prober: &Prober, pinned: &[PinnedLibrary]) -> Result<()> {
    let libraries: Vec<_> = pinned.iter().map(|pin| pin.library).collect();
    let folders: Vec<_> = pinned.iter().map(|pin| pin.folder.clone()).collect();
    let found = Libraries::probe_only(prober, &libraries, &folders)?;
    pinned.iter().try_for_each(|pin| pin.check(&found))
}

impl PinnedLibrary {
    fn check(&self, found: &Libraries) -> Result<()> {
        let Self { library, version, folder } = self;
        let failure = |how| Error::machine(format!("the pinned {} {version} {how}", library.title));
        let is_installed = |copy: &&LibraryCopy| copy.library == *library && copy.is_in(folder);
        let Some(copy) = found.copies.iter().find(is_installed) else {
            return Err(failure("is not installed")
                .note(format!("looked in: {}", folder.display()))
                .hint("run `cargo gpu sync`"));
        };
        if !copy.version.as_ref().is_some_and(|reported| agree(reported, version)) {
            return Err(failure("is not what its folder holds")
                .note(format!("found: {copy}"))
                .hint("delete that installation from the store, then run `cargo gpu sync`"));
        }
        let put_first = format!("put {} first in LD_LIBRARY_PATH", folder.display());
        if !copy.picked {
            return Err(failure("is not the copy that programs would load")
                .note(found.describe_pick(&copy.name))
                .hint(format!("{put_first}, and keep other copies out of LD_PRELOAD")));
        }
        // This version never loads a part that it lacks, even if a newer copy elsewhere has it.
        let displaced = copy.stray_parts.iter().filter(|part| folder.join(&part.name).exists());
        let notes: Vec<_> = displaced.map(ToString::to_string).collect();
        if notes.is_empty() {
            return Ok(());
        }
        Err(failure("would load parts of another version").notes(notes).hint(put_first))
    }
}
