//! Learns which file and sub-libraries the loader picks for a name. Runs in the child.

use std::path::{Path, PathBuf};

use gpu_core::library::Library;
use gpu_host::env;
use serde::{Deserialize, Serialize};

use super::{elf, search};
use crate::{foreign, protocol::ProbeResult};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LoaderPick {
    pub file: PathBuf,
    pub parts: Vec<PickedPart>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PickedPart {
    pub name: String,
    pub file: PathBuf,
}

/// `None` if the loader finds no file of that name.
pub(crate) fn pick(library: Library, name: &str) -> ProbeResult<Option<LoaderPick>> {
    let file = foreign::resolve(name, library.call.symbol())?;
    Ok(file.map(|file| LoaderPick { parts: parts(library, name, &file), file }))
}

/// cuDNN opens each part when it first needs it, which takes a GPU. Opening them from here would
/// skip the search path in cuDNN's own file, so this applies the loader's rules by itself.
fn parts(library: Library, name: &str, file: &Path) -> Vec<PickedPart> {
    let own = elf::loader_needs(file).unwrap_or_default();
    let folders = [own.rpath, env::paths("LD_LIBRARY_PATH"), own.runpath].concat();
    let cached = search::cached_files();
    let locate = |part: &&str| {
        let name = name.replacen(".so", &format!("{part}.so"), 1);
        let in_folders = folders.iter().map(|folder| folder.join(&name));
        let in_cache = cached.iter().filter(|path| path.ends_with(&name)).cloned();
        let file = in_folders.chain(in_cache).find_map(|path| path.canonicalize().ok())?;
        Some(PickedPart { name, file })
    };
    library.parts.iter().filter_map(locate).collect()
}
