//! The files that a compile did not read, and would if they appeared.

use std::{collections::BTreeSet, path::Path};

use gpu_core::{
    preprocessed::{self, Preprocessed},
    receipt::{Input, InputKind},
};
use gpu_host::inputs::{self, Inputs};

/// One listing stands for all the headers under the package's folders and the search path. For what
/// a listing does not cover, each path that could be found is recorded by itself.
pub(super) fn of(seen: &Inputs, text: &Preprocessed, search_path: &[String]) -> Vec<Input> {
    let files: Vec<_> =
        text.files.iter().filter(|(_, is_system)| !**is_system).map(|it| Path::new(it.0)).collect();
    let searched: Vec<_> = search_path.iter().map(Path::new).collect();
    let folders: BTreeSet<_> =
        files.iter().filter_map(|file| file.parent()).chain(searched.clone()).collect();
    let listed: Vec<_> =
        folders.iter().filter(|it| it.is_relative() || searched.contains(it)).collect();

    let mut names = BTreeSet::new();
    for file in &files {
        let spellings = searched.iter().filter_map(|folder| file.strip_prefix(folder).ok());
        names.extend(spellings.map(Path::to_owned));
        // Third-party headers run to megabytes, and what they probe for is listed.
        if file.is_relative() {
            let source = std::fs::read(seen.root().join(file)).unwrap_or_default();
            names.extend(
                preprocessed::probed_names(&String::from_utf8_lossy(&source)).map(Into::into),
            );
        }
    }
    let (plain, odd): (Vec<_>, Vec<_>) =
        names.iter().partition(|name| inputs::is_listed_header(name));
    let mut single = BTreeSet::new();
    for folder in &folders {
        let is_listed = listed
            .iter()
            .any(|it| folder.starts_with(it) && folder.is_relative() == it.is_relative());
        let unlisted = odd.iter().chain(plain.iter().filter(|_| !is_listed));
        single.extend(unlisted.map(|name| folder.join(name)));
    }

    let listings = listed.iter().map(|it| seen.observe(InputKind::Headers, &it.to_string_lossy()));
    listings
        .chain(single.iter().map(|it| seen.observe(InputKind::File, &it.to_string_lossy())))
        .collect()
}
