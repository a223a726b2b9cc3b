//! Has cargo run the script again when an input changes.
//!
//! Cargo watches a folder with all that is under it, and takes a missing path for a changed one.
//! So it cannot be given a missing path, or a folder that holds the target folder, as they are.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    path::{Component, Path},
};

use gpu_cache::{
    input::{Input, Subject},
    listing,
};
use gpu_core::{digest::Digest, vars};
use gpu_host::{env, files};

use crate::cargo::{self, CargoPackage};

/// Under `OUT_DIR`: a link to each missing path. Cargo passes over a link that leads nowhere, and
/// sees a change as soon as it leads somewhere.
const ABSENT_PATHS: &str = ".gpu-absent";

/// Under `OUT_DIR`, and never made. `cargo -v` gives its name as the reason for a rebuild.
const ALWAYS_MISSING: &str = "sources-are-searched-beside-the-target-folder";

impl CargoPackage {
    /// Drops what an earlier run of the script waited for.
    pub(crate) fn forget_absent_paths(&self) -> io::Result<()> {
        files::remove(&self.out_dir.join(ABSENT_PATHS))
    }

    /// Watches a file, or all that is in a folder, whether or not it exists yet.
    pub(crate) fn watch(&self, path: impl AsRef<Path>) {
        self.watch_with_new(&self.root.join(path), &BTreeSet::new());
    }

    pub(crate) fn watch_inputs(&self, inputs: &BTreeSet<Input>) {
        let names = names_in_paths(inputs);
        for input in inputs {
            match &input.subject {
                Subject::Variable(name) | Subject::WatchedVariable(name) => {
                    cargo::watch_variables([name.as_str()])
                }
                Subject::File(path) | Subject::WatchedPath(path) => self.watch(path),
                Subject::HeadersUnder(folder) => {
                    self.watch_with_new(&self.root.join(folder), &names)
                }
                Subject::SourcesUnder(folder) => self.watch_sources(&self.root.join(folder)),
                // Only the command checks these. Cargo would read all of a system folder at every build.
                Subject::Setting(_) | Subject::Program(_) | Subject::NamesIn(_) => {}
            }
        }
    }

    /// A new source can have any name, so beside the target folder only a search finds it. The
    /// command searches at each build, and under plain cargo the script has to run each time.
    fn watch_sources(&self, folder: &Path) {
        self.watch(folder);
        if folder.canonicalize().is_ok_and(|real| self.out_dir.starts_with(real)) {
            cargo::watch_variables([vars::LOCK]);
            if env::path(vars::LOCK).is_none() {
                cargo::tell("rerun-if-changed", self.out_dir.join(ALWAYS_MISSING).display());
            }
        }
    }

    /// A folder that holds the target folder is watched entry by entry, and for these new ones.
    fn watch_with_new(&self, path: &Path, names: &BTreeSet<&OsStr>) {
        match path.canonicalize() {
            Ok(real) if real.starts_with(&self.out_dir) => {}
            Ok(real) if self.out_dir.starts_with(&real) => {
                for child in files::children(path, "") {
                    if listing::is_searched(&child) {
                        self.watch_with_new(&child, names);
                    }
                }
                let new = names.iter().map(|name| path.join(name));
                new.filter(|path| !path.exists()).for_each(|path| self.watch_absent(&path));
            }
            Ok(_) => cargo::tell("rerun-if-changed", path.display()),
            Err(_) => self.watch_absent(path),
        }
    }

    fn watch_absent(&self, path: &Path) {
        if path.starts_with(&self.out_dir) || path.starts_with(&self.out_dir_as_given) {
            return;
        }
        let folder = self.out_dir.join(ABSENT_PATHS);
        let is_first = !folder.exists();
        let link = folder.join(Digest::new(path.as_os_str().as_encoded_bytes()).as_str());
        match files::link(&link, path).and_then(|()| files::back_date(&folder)) {
            Ok(()) if is_first => cargo::tell("rerun-if-changed", folder.display()),
            Ok(()) => {}
            // With no links, cargo runs the script until the path exists.
            Err(_) => cargo::tell("rerun-if-changed", path.display()),
        }
    }
}

/// A new entry shadows a header only if its name is a part of that header's path.
fn names_in_paths(inputs: &BTreeSet<Input>) -> BTreeSet<&OsStr> {
    let files = inputs.iter().filter_map(|input| match &input.subject {
        Subject::File(path) => Some(Path::new(path)),
        _ => None,
    });
    let parts = files.flat_map(Path::components);
    parts.filter(|part| matches!(part, Component::Normal(_))).map(Component::as_os_str).collect()
}
