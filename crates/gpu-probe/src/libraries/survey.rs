//! Puts the answers of the search, of each copy and of the loader together.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error, Result,
    library::{LIBRARIES, Library},
    vars,
};

use super::{
    FailedLoad, Libraries, LibraryCopy, Place, StrayPart, agree,
    identify::Build,
    pick::{Part, Pick},
    search::{self, Found},
};
use crate::{parallel, prober::Prober, protocol::Question};

impl Libraries {
    /// Looks in `folders` as well as the usual places. A library's fault is part of the answer;
    /// only a search that fails is an error.
    pub fn probe(prober: &Prober, folders: &[PathBuf]) -> Result<Self> {
        Self::probe_only(prober, LIBRARIES, folders)
    }

    pub(crate) fn probe_only(
        prober: &Prober,
        libraries: &[Library],
        folders: &[PathBuf],
    ) -> Result<Self> {
        if libraries.is_empty() {
            return Ok(Self::default());
        }
        let search = Question::Search { libraries: libraries.to_vec(), folders: folders.to_vec() };
        let found: Vec<Found> = prober.ask(&search).map_err(|fault| {
            Error::machine(format!("the search for libraries {fault}")).hint(format!(
                "check the folders in LD_LIBRARY_PATH, or allow more time with {}",
                vars::PROBE_TIMEOUT
            ))
        })?;
        let names: BTreeSet<_> = found.iter().map(|it| (it.library, loader_name(it))).collect();
        let pick = |(library, name): (Library, String)| {
            let pick = prober.ask(&Question::Pick { library, name: name.clone() });
            (library, name, pick)
        };
        let (copies, picks) = parallel::both(
            || parallel::each(found, |found| examine(prober, found)),
            || parallel::each(names, pick),
        );
        let mut all = Self { copies, failed_loads: Vec::new() };
        for (library, name, pick) in picks {
            match pick {
                Ok(Some(pick)) => all.mark_picked(prober, library, name, pick),
                Ok(None) => {}
                Err(fault) => all.failed_loads.push(FailedLoad { name, fault }),
            }
        }
        all.copies.sort_by_key(|copy| copy.library);
        Ok(all)
    }

    fn mark_picked(&mut self, prober: &Prober, library: Library, name: String, pick: Pick) {
        let Pick { file, parts } = pick;
        let index = self.copies.iter().position(|copy| copy.file == file).unwrap_or_else(|| {
            // The loader has places of its own, such as `glibc-hwcaps` and `LD_PRELOAD`.
            let found = Found { library, path: file.clone(), file, place: Place::LoaderPath };
            self.copies.push(examine(prober, found));
            self.copies.len() - 1
        });
        let strays = parts.into_iter().filter_map(|part| self.stray(&self.copies[index], part));
        let stray_parts = strays.collect();
        let copy = &mut self.copies[index];
        (copy.name, copy.picked, copy.stray_parts) = (name, true, stray_parts);
    }

    /// A part has the version in its file's name. A wheel's has only the major there, and is taken
    /// to be of the copy beside it.
    fn stray(&self, main: &LibraryCopy, Part { name, file }: Part) -> Option<StrayPart> {
        let is_beside = |copy: &LibraryCopy| copy.file.parent() == file.parent();
        let in_name = full_suffix(&file);
        if is_beside(main) && in_name == full_suffix(&main.file) {
            return None;
        }
        let beside = self.copies.iter().find(|copy| copy.name == main.name && is_beside(copy));
        let version = in_name.or_else(|| beside?.version.as_deref()).map(str::to_owned);
        // cuDNN answers with the version of its graph part, so its own file's name counts first.
        let own = full_suffix(&main.file).or(main.version.as_deref());
        let matches = version.as_deref().zip(own).is_some_and(|(part, own)| agree(part, own));
        (!matches).then_some(StrayPart { name, file, version })
    }
}

fn examine(prober: &Prober, found: Found) -> LibraryCopy {
    let name = loader_name(&found);
    let Found { library, path, file, place } = found;
    // Otherwise cuDNN would give the version of whichever parts are first on the loader's path.
    let at_home = prober.preferring(path.parent().unwrap_or(&path));
    let (build, owner) = parallel::both(
        || at_home.ask(&Question::Build { library, path: path.clone() }),
        || prober.ask(&Question::Owner { path: path.clone() }).ok().flatten(),
    );
    let (version, cuda, fault) = match build {
        Ok(Build { version, cuda }) => (Some(version), cuda, None),
        Err(fault) => (None, None, Some(fault)),
    };
    let (picked, stray_parts) = (false, Vec::new());
    LibraryCopy {
        library,
        name,
        path,
        file,
        place,
        version,
        cuda,
        fault,
        owner,
        picked,
        stray_parts,
    }
}

fn loader_name(Found { library, path, .. }: &Found) -> String {
    let major = search::suffix(library.stem, path).and_then(|it| it.split('.').next());
    format!("lib{}.so.{}", library.stem, major.unwrap_or_default())
}

/// `9.10.2` from `libcudnn_ops.so.9.10.2`. `None` if the name has only the major.
fn full_suffix(file: &Path) -> Option<&str> {
    let (_, numbers) = file.file_name()?.to_str()?.split_once(".so.")?;
    numbers.contains('.').then_some(numbers)
}
