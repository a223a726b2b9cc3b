//! Learns which file the loader picks for a name, and which sub-libraries would join it.
//! Runs in the child.

use std::path::{Path, PathBuf};

use gpu_core::library::Library;
use gpu_host::env;
use serde::{Deserialize, Serialize};

use super::{elf, search};
use crate::{foreign, protocol::Outcome};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pick {
    pub file: PathBuf,
    pub parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub name: String,
    pub file: PathBuf,
}

/// `None` if the loader finds no file of that name.
pub(crate) fn pick(library: Library, name: &str) -> Outcome<Option<Pick>> {
    let file = foreign::resolve(name, library.call.symbol())?;
    Ok(file.map(|file| Pick { parts: parts(library, name, &file), file }))
}

/// cuDNN opens each part when it first needs it, which takes a GPU. Opening them from here would
/// skip its own search path, so this follows the loader's rules.
fn parts(library: Library, name: &str, file: &Path) -> Vec<Part> {
    let own = elf::own_path(file).unwrap_or_default();
    let folders = [own.before, env::paths("LD_LIBRARY_PATH"), own.after].concat();
    let cached = search::cached_files();
    let locate = |part: &&str| {
        let name = name.replacen(".so", &format!("{part}.so"), 1);
        let in_folders = folders.iter().map(|folder| folder.join(&name));
        let in_cache = cached.iter().filter(|path| path.ends_with(&name)).cloned();
        let file = in_folders.chain(in_cache).find_map(|path| path.canonicalize().ok())?;
        Some(Part { name, file })
    };
    library.parts.iter().filter_map(locate).collect()
}
