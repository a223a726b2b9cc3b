//! Checks that programs would get the libraries that the lock pins.

use std::path::PathBuf;

use gpu_core::{Error, Result, library::Library};
use serde::Serialize;

use crate::{
    libraries::{Libraries, agree},
    prober::Prober,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Pinned {
    pub library: Library,
    /// Its package's version in the lock.
    pub version: String,
    /// The folder that should hold its `.so` files.
    pub folder: PathBuf,
}

/// A machine error unless each is installed, answers with its version, and is what the loader picks
/// in the prober's environment.
pub fn check_pinned(prober: &Prober, pinned: &[Pinned]) -> Result<()> {
    let (libraries, folders): (Vec<_>, Vec<_>) =
        pinned.iter().map(|pin| (pin.library, pin.folder.clone())).unzip();
    let found = Libraries::probe_only(prober, &libraries, &folders)?;
    pinned.iter().try_for_each(|pin| pin.check(&found))
}

impl Pinned {
    fn check(&self, found: &Libraries) -> Result<()> {
        let Self { library, version, folder } = self;
        let failure = |how| Error::machine(format!("the pinned {} {version} {how}", library.title));
        let installed = found.copies.iter().find(|it| it.library == *library && it.is_in(folder));
        let Some(copy) = installed else {
            return Err(failure("is not installed")
                .note(format!("looked in: {}", folder.display()))
                .hint("run `cargo gpu sync`"));
        };
        if !copy.version.as_ref().is_some_and(|found| agree(found, version)) {
            return Err(failure("is not what its folder holds")
                .note(format!("found: {copy}"))
                .hint("delete that installation from the store, then run `cargo gpu sync`"));
        }
        let put_first = format!("put {} first in LD_LIBRARY_PATH", folder.display());
        if !copy.picked {
            return Err(failure("is not the copy that programs would load")
                .note(format!("the loader {}", found.describe_pick(&copy.name)))
                .hint(format!("{put_first}, and keep other copies out of LD_PRELOAD")));
        }
        // A newer copy elsewhere has parts that this version lacks, and so never asks for.
        let displaced = copy.stray_parts.iter().filter(|part| folder.join(&part.name).exists());
        let notes: Vec<_> = displaced.map(ToString::to_string).collect();
        if !notes.is_empty() {
            return Err(failure("would load parts of another version")
                .notes(notes)
                .hint(put_first));
        }
        Ok(())
    }
}
