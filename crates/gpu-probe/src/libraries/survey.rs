//! Puts the answers of the search, of each copy and of the loader together.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error, Result,
    library::{LIBRARIES, Library},
    vars::PROBE_TIMEOUT,
};
use gpu_process::parallel;

use super::{
    FailedLoad, Libraries, LibraryCopy, StrayPart, agree,
    identify::LibraryBuild,
    pick::{LoaderPick, PickedPart},
    search::{LibraryFile, SearchPlace},
};
use crate::{prober::Prober, protocol::Question};

impl Libraries {
    /// Looks in `folders` as well as the usual places. It fails only if the search does.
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
        let found: Vec<LibraryFile> = prober.ask(&search).map_err(|fault| {
            Error::machine(format!("the search for libraries {fault}")).hint(format!(
                "check the folders in LD_LIBRARY_PATH, or allow more time with {PROBE_TIMEOUT}"
            ))
        })?;
        let names: BTreeMap<_, _> = found.iter().map(|file| (file.name(), file.library)).collect();
        let pick = |(name, &library): (&String, _)| {
            prober.ask::<Option<LoaderPick>>(&Question::Pick { library, name: name.clone() })
        };
        let (copies, picks) = parallel::join(
            || parallel::map(&found, |file| examine(prober, file.clone())),
            || parallel::map(&Vec::from_iter(&names), |name| pick(*name)),
        );
        let mut all = Self { copies, failed_loads: Vec::new() };
        for ((name, library), pick) in names.into_iter().zip(picks) {
            match pick {
                Ok(Some(pick)) => all.mark_picked(prober, library, name, pick),
                Ok(None) => {}
                Err(fault) => all.failed_loads.push(FailedLoad { name, fault }),
            }
        }
        all.copies.sort_by_key(|copy| copy.library);
        Ok(all)
    }

    fn mark_picked(&mut self, prober: &Prober, library: Library, name: String, pick: LoaderPick) {
        let LoaderPick { file, parts } = pick;
        let index = self.copies.iter().position(|copy| copy.file == file).unwrap_or_else(|| {
            // The loader has places of its own, such as `glibc-hwcaps` and `LD_PRELOAD`.
            let found =
                LibraryFile { library, path: file.clone(), file, place: SearchPlace::LoaderPath };
            self.copies.push(examine(prober, found));
            self.copies.len() - 1
        });
        let strays = parts.into_iter().filter_map(|part| self.stray(&self.copies[index], part));
        self.copies[index].stray_parts = strays.collect();
        self.copies[index].name = name;
        self.copies[index].picked = true;
    }

    /// `None` if the part has the version of `main`. A wheel names its files by the major alone,
    /// so a part from one is taken to have the version of the copy beside it.
    fn stray(&self, main: &LibraryCopy, part: PickedPart) -> Option<StrayPart> {
        let PickedPart { name, file } = part;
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

fn examine(prober: &Prober, found: LibraryFile) -> LibraryCopy {
    let LibraryFile { library, ref path, .. } = found;
    // Otherwise cuDNN would give the version of whichever parts are first on the loader's path.
    let own_folder_first = prober.preferring(path.parent().unwrap_or(path));
    let (build, owner) = parallel::join(
        || own_folder_first.ask::<LibraryBuild>(&Question::Build { library, path: path.clone() }),
        || prober.ask(&Question::Owner { path: path.clone() }).ok()?,
    );
    LibraryCopy {
        library,
        name: found.name(),
        path: found.path,
        file: found.file,
        place: found.place,
        version: build.as_ref().ok().map(|build| build.version.clone()),
        cuda: build.as_ref().ok().and_then(|build| build.cuda),
        fault: build.err(),
        owner,
        picked: false,
        stray_parts: Vec::new(),
    }
}

/// `9.10.2` from `libcudnn_ops.so.9.10.2`. `None` if the name has only the major.
fn full_suffix(file: &Path) -> Option<&str> {
    let (_, numbers) = file.file_name()?.to_str()?.split_once(".so.")?;
    numbers.contains('.').then_some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libraries::tests::{machine, nccl};

    /// The part in `file`, if it is stray beside version 2.1.0 in the folder `main`.
    fn stray(file: &str) -> Option<String> {
        let found = machine([nccl("main", "2.1.0"), nccl("twin", "2.1.0"), nccl("new", "2.2.0")]);
        let part = PickedPart { name: "libpart.so.2".into(), file: file.into() };
        found.stray(&found.copies[0], part).map(|part| part.to_string())
    }

    #[test]
    fn a_part_with_a_version_in_its_name_is_judged_by_that() {
        assert_eq!(stray("new/libpart.so.2.1.0"), None);
        assert_eq!(stray("main/libpart.so.2.0.5").unwrap(), "from 2.0.5: main/libpart.so.2.0.5");
    }

    #[test]
    fn a_part_without_one_is_judged_by_the_copy_beside_it() {
        assert_eq!(stray("main/libpart.so.2"), None);
        assert_eq!(stray("twin/libpart.so.2"), None);
        assert_eq!(stray("new/libpart.so.2").unwrap(), "from 2.2.0: new/libpart.so.2");
        assert_eq!(stray("x/libpart.so.2").unwrap(), "from an unknown version: x/libpart.so.2");
    }
}
