//! Names a file alike on every machine, wherever the package and its dependencies are.

use std::path::{Path, PathBuf};

use gpu_host::files;

const OUT_DIR: &str = "$OUT_DIR";
const INCLUDE: &str = "$INCLUDE_";

/// The folders that differ from one machine to the next.
#[derive(Debug, Clone)]
pub struct Places {
    pub(crate) root: PathBuf,
    /// With the word that stands for each, which is empty for the package. One may be there twice,
    /// with and without links.
    folders: Vec<(String, PathBuf)>,
    /// The folders that flags name.
    pub(crate) search_path: Vec<PathBuf>,
}

impl Places {
    /// A folder outside the package goes by its place in `search_path`.
    pub fn new(root: &Path, out_dir: Option<&Path>, search_path: &[String]) -> Self {
        let real_root = root.canonicalize().unwrap_or(root.to_owned());
        let mut places = Self { root: real_root, folders: Vec::new(), search_path: Vec::new() };
        places.add(String::new(), root);
        out_dir.into_iter().for_each(|folder| places.add(OUT_DIR.to_owned(), folder));
        let mut words = (1..).map(|number| format!("{INCLUDE}{number}"));
        for folder in search_path.iter().map(PathBuf::from) {
            if places.search_path.contains(&folder) {
                continue;
            }
            if folder.is_absolute() && !places.is_in_package_or_out_dir(&folder) {
                places.add(words.next().unwrap_or_default(), &folder);
            }
            places.search_path.push(folder);
        }
        places
    }

    fn add(&mut self, word: String, folder: &Path) {
        self.folders.push((word.clone(), folder.to_owned()));
        self.folders
            .extend(folder.canonicalize().ok().filter(|it| it != folder).map(|it| (word, it)));
    }

    /// Another package, or a target folder, may be under this one's folder and is no part of it.
    fn is_in_package_or_out_dir(&self, folder: &Path) -> bool {
        let is_foreign =
            |it: &Path| ["Cargo.toml", "CACHEDIR.TAG"].iter().any(|name| it.join(name).exists());
        self.nearest(folder).is_some_and(|(word, above)| {
            let mut between = folder.ancestors().take_while(|it| it != above);
            word == OUT_DIR || word.is_empty() && !between.any(is_foreign)
        })
    }

    /// Goes by the spelling, since `cargo package` puts a copy in place of a link.
    fn nearest(&self, path: &Path) -> Option<&(String, PathBuf)> {
        let above = self.folders.iter().rev().filter(|(_, folder)| path.starts_with(folder));
        above.max_by_key(|(_, folder)| folder.components().count())
    }

    /// With the word that stands for each, and the outer ones first.
    pub fn folders(&self) -> Vec<(&str, &Path)> {
        let mut all =
            Vec::from_iter(self.folders.iter().map(|(word, it)| (word.as_str(), it.as_path())));
        all.sort_by_key(|(_, folder)| folder.components().count());
        all
    }

    /// A path in the package is relative. `None` for an absolute one that is in no known folder.
    pub fn portable(&self, path: &Path) -> Option<String> {
        let whole = PathBuf::from_iter(self.root.components().chain(path.components()));
        let whole = if path.is_absolute() { path } else { &whole };
        let (word, folder) = self.nearest(whole)?;
        let rest = files::with_slashes(whole.strip_prefix(folder).ok()?);
        let short = without_dots(&rest);
        // `..` does not lead back through a link.
        let is_same = folder.join(&short).canonicalize().ok() == whole.canonicalize().ok();
        let rest = if is_same { short } else { rest };
        Some(if word.is_empty() { rest } else { format!("{word}/{rest}") })
    }

    /// `None` if it starts with a word that stands for no folder here.
    pub fn real(&self, portable: &str) -> Option<PathBuf> {
        let is_word = |part: &str| part == OUT_DIR || part.starts_with(INCLUDE);
        let Some((word, rest)) = portable.split_once('/').filter(|(word, _)| is_word(word)) else {
            return Some(self.root.join(portable));
        };
        self.folders.iter().find(|(known, _)| known == word).map(|(_, folder)| folder.join(rest))
    }
}

fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(last) if part == ".." && *last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_as_the_packaged_crates_user_will_name_it() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for name in [
            "crate/nested/Cargo.toml",
            "crate/nested/include/a.h",
            "crate/nested/b.h",
            "shared/k/c.h",
            "shared/d.h",
        ] {
            files::write_atomically(&top.join(name), b"").unwrap();
        }
        files::link(&top.join("crate/linked"), &top.join("shared/k")).unwrap();
        let search_path =
            ["crate/nested/include", "crate/linked"].map(|it| top.join(it).display().to_string());
        let places = Places::new(&top.join("crate"), None, &search_path);
        for (path, name) in [
            ("./nested/include/a.h", "$INCLUDE_1/a.h"),
            ("nested/include/../b.h", "$INCLUDE_1/../b.h"),
            (&search_path[1], "linked"),
            ("linked/../d.h", "linked/../d.h"),
        ] {
            assert_eq!(places.portable(path.as_ref()).unwrap(), name);
            assert!(places.real(name).unwrap().exists());
        }
        assert_eq!(places.portable(&top.join("shared/d.h")), None);
    }
}
