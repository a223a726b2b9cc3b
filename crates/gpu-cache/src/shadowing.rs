//! The files that a compile did not read, and would read if they appeared.

use std::{collections::BTreeSet, path::Path};

use crate::{
    input::Subject,
    listing,
    preprocessed::{self, HeaderKind, Preprocessed},
};

/// Where the preprocessor looks for a header, besides the folder of the file that includes it.
#[derive(Debug, Clone, Default)]
pub struct IncludeFolders {
    /// Those that flags and variables name.
    pub named: Vec<String>,
    /// Those that the host compiler searches by itself.
    pub compilers_own: Vec<String>,
    /// For these headers, which come before the source, it looks in the working folder first.
    pub pre_included: Vec<String>,
}

/// What has to stay as it is for the same headers to be found again.
///
/// One listing stands for all the headers under a folder of the user's. For what a listing does
/// not cover, each path that could be found is a subject by itself.
pub(crate) fn subjects(
    root: &Path,
    text: &Preprocessed,
    search: &IncludeFolders,
) -> BTreeSet<Subject> {
    let spelled = |path: &Path| path.to_string_lossy().into_owned();
    let named: Vec<_> = search.named.iter().map(Path::new).collect();
    let compilers_own: Vec<_> = search.compilers_own.iter().map(Path::new).collect();
    let users_files = text.files.iter().filter(|(_, kind)| **kind == HeaderKind::User);
    let users_files: Vec<_> = users_files.map(|(file, _)| Path::new(file)).collect();
    let pre_included = search.pre_included.iter().filter(|name| Path::new(name).is_relative());
    let mut subjects = BTreeSet::from_iter(pre_included.cloned().map(Subject::File));

    let parents = users_files.iter().filter_map(|file| file.parent());
    let folders: BTreeSet<_> = parents.chain(named.iter().copied()).collect();
    let listed: Vec<_> =
        folders.iter().filter(|folder| folder.is_relative() || named.contains(folder)).collect();
    subjects.extend(listed.iter().map(|folder| Subject::HeadersUnder(spelled(folder))));

    let is_listed = |folder: &Path| {
        listed
            .iter()
            .any(|above| folder.starts_with(above) && folder.is_relative() == above.is_relative())
    };
    for name in users_files.iter().flat_map(|file| spellings(file, &named)) {
        let unlisted =
            folders.iter().filter(|folder| !is_listed(folder) || !listing::would_list_header(name));
        subjects.extend(unlisted.map(|folder| Subject::File(spelled(&folder.join(name)))));
    }

    for name in probed_names(root, &users_files) {
        let places = folders.iter().chain(&compilers_own);
        subjects.extend(places.map(|folder| Subject::File(spelled(&folder.join(&name)))));
        subjects.extend(compilers_own.iter().map(|folder| Subject::WatchedPath(spelled(folder))));
    }

    // A new header in /usr/local/include shadows one in /usr/include. Those folders are too large
    // to list whole, so only the subfolders that headers came from are listed.
    let names = text.files.keys().flat_map(|file| spellings(Path::new(file), &compilers_own));
    let subfolders: BTreeSet<_> = names.filter_map(Path::parent).chain([Path::new("")]).collect();
    for folder in &compilers_own {
        subjects.extend(subfolders.iter().map(|sub| Subject::NamesIn(spelled(&folder.join(sub)))));
    }
    subjects
}

/// How an `#include` could have named the file.
fn spellings<'a>(file: &'a Path, folders: &[&Path]) -> Vec<&'a Path> {
    folders.iter().filter_map(|folder| file.strip_prefix(folder).ok()).collect()
}

fn probed_names(root: &Path, files: &[&Path]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for file in files {
        let source = std::fs::read(root.join(file)).unwrap_or_default();
        names.extend(
            preprocessed::probed_names(&String::from_utf8_lossy(&source)).map(str::to_owned),
        );
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listings_cover_plain_names_and_other_names_are_tracked_one_by_one() {
        let files = [
            ("src/a.cu", HeaderKind::User),
            ("inc/v.h", HeaderKind::User),
            ("inc/table.txt", HeaderKind::User),
            ("/usr/include/sys/types.h", HeaderKind::System),
        ];
        let files = files.into_iter().map(|(file, kind)| (file.to_owned(), kind)).collect();
        let text = Preprocessed { files, ..Preprocessed::read(&[]) };
        let compilers_own = vec!["/usr/local/include".into(), "/usr/include".into()];
        let search = IncludeFolders {
            named: vec!["inc".into()],
            compilers_own,
            pre_included: vec!["v.h".into()],
        };

        let found = subjects("/nowhere".as_ref(), &text, &search);
        assert!(found.contains(&Subject::HeadersUnder("src".into())));
        assert!(found.contains(&Subject::File("src/table.txt".into())));
        assert!(!found.contains(&Subject::File("src/v.h".into())));
        assert!(found.contains(&Subject::File("v.h".into())));
        assert!(found.contains(&Subject::NamesIn("/usr/local/include/sys".into())));
    }

    #[test]
    fn a_header_outside_the_listed_folders_or_only_asked_about_is_tracked_by_name() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("a.cu"), "#if __has_include(<probed.h>)").unwrap();
        let mut text = Preprocessed::read(&[]);
        let files = ["a.cu", "/named/v.h", "/unnamed/w.h"];
        text.files = files.map(|file| (file.to_owned(), HeaderKind::User)).into();
        let search = IncludeFolders {
            named: vec!["/named".into()],
            compilers_own: vec!["/own".into()],
            pre_included: Vec::new(),
        };

        let found = subjects(root.path(), &text, &search);
        for folder in ["", "/named"] {
            assert!(found.contains(&Subject::HeadersUnder(folder.into())), "{folder}");
        }
        for file in ["/unnamed/v.h", "probed.h", "/named/probed.h", "/own/probed.h"] {
            assert!(found.contains(&Subject::File(file.into())), "{file}");
        }
    }
}
