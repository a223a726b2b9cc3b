//! The files that kernels were compiled from, named and hashed alike in every checkout.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use gpu_cache::{hashing, preprocessed};
use gpu_core::{Error, Result, digest::Digest};
use serde::{Deserialize, Serialize};

use crate::places::Places;

/// nvcc includes this in every source.
const NVCCS_OWN_INCLUDE: &str = "cuda_runtime.h";

/// Each path is as [`Places::portable`] gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceHashes {
    /// The sources and headers, but for those of the toolkit, the pinned libraries and the system.
    pub read: BTreeMap<String, Digest>,
    /// The files that an `#include` in those could name, and that the compiler passed over. Any
    /// other such file is new, and may be found in place of one that was read.
    pub unread: BTreeSet<String>,
}

/// Equal for a file with any line endings, and with or without a byte order mark.
pub fn text_digest(content: &[u8]) -> Digest {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    if !content.contains(&b'\r') {
        return hashing::digest(content);
    }
    let lines = content.split_inclusive(|byte| *byte == b'\n');
    let lines =
        lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |it| [it, b"\n"]));
    hashing::digest(&Vec::from_iter(lines).concat())
}

impl Places {
    /// The folders in which a new header may matter.
    pub fn header_folders(&self, sources: &SourceHashes) -> BTreeSet<PathBuf> {
        let beside =
            sources.read.keys().filter_map(|file| Some(self.real(file)?.parent()?.to_owned()));
        beside.chain(self.search_path.iter().map(|folder| self.root.join(folder))).collect()
    }

    /// The files that this text's `#include`s could name.
    fn includable(&self, portable: &str, content: &[u8]) -> Vec<PathBuf> {
        let text = String::from_utf8_lossy(content);
        let included = text.split('#').skip(1).filter_map(|directive| {
            let rest =
                directive.trim_ascii_start().strip_prefix("include")?.trim_start_matches("_next");
            rest.trim_ascii_start().strip_prefix(['"', '<'])?.split(['"', '>', '\n']).next()
        });
        let own = self.real(portable);
        let folders = own.as_deref().and_then(Path::parent).into_iter();
        let folders = folders.chain(self.search_path.iter().map(PathBuf::as_path));
        let names = included.chain(preprocessed::probed_names(&text)).chain([NVCCS_OWN_INCLUDE]);
        let paths = names.flat_map(|name| folders.clone().map(move |folder| folder.join(name)));
        paths.filter(|path| self.root.join(path).is_file()).collect()
    }
}

impl SourceHashes {
    /// `read` has every file that the compiler read. Those in no known folder are left out.
    pub fn record<'a>(read: impl IntoIterator<Item = &'a Path>, places: &Places) -> Result<Self> {
        let mut hashes = Self::default();
        for (path, name) in read.into_iter().filter_map(|path| Some((path, places.portable(path)?)))
        {
            let content = fs_err::read(places.root.join(path))?;
            for other in places.includable(&name, &content) {
                hashes.unread.insert(places.portable(&other).ok_or_else(|| {
                    Error::input(format!(
                        "{name} includes {} by its absolute path",
                        other.display()
                    ))
                    .hint("put its folder in `include`, and name the header from there")
                })?);
            }
            hashes.read.insert(name, text_digest(&content));
        }
        hashes.unread.retain(|name| !hashes.read.contains_key(name));
        Ok(hashes)
    }

    /// The first file that is not as it was.
    pub fn difference(&self, places: &Places) -> Option<String> {
        self.read.iter().find_map(|(name, digest)| {
            let Some(content) = places.real(name).and_then(|path| std::fs::read(path).ok()) else {
                return Some(format!("{name} is missing"));
            };
            if text_digest(&content) != *digest {
                return Some(format!("{name} has changed"));
            }
            let mut others = places.includable(name, &content).into_iter();
            let new =
                others.find(|other| !places.portable(other).is_some_and(|it| self.knows(&it)));
            new.map(|new| {
                let new = places.portable(&new).unwrap_or(new.display().to_string());
                format!("{new} is new, and {name} may include it")
            })
        })
    }

    /// As [`Self::difference`], for the files in the package alone and without new ones.
    pub fn changed_in_package(&self, root: &Path) -> Option<String> {
        let places = Places::new(root, None, &[]);
        let has_changed = |(name, digest): &(&String, &Digest)| {
            let content = places.real(name).map(std::fs::read);
            content.is_some_and(|content| !content.is_ok_and(|it| text_digest(&it) == **digest))
        };
        self.read.iter().find(has_changed).map(|(name, _)| format!("{name} has changed"))
    }

    pub(crate) fn knows(&self, name: &str) -> bool {
        self.read.contains_key(name) || self.unread.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use gpu_host::files;

    use super::*;

    /// The package is `crate`, and a dependency's headers are beside it.
    fn checkout(line_end: &str) -> (tempfile::TempDir, Places) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for (name, text) in [
            ("crate/src/a.cu", "# include \"value.h\"\n#include <dep.h>\n#include \"../made.h\"\n"),
            ("crate/include/value.h", "1\n"),
            ("crate/out/made.h", "2\n"),
            ("dependency/dep.h", "3\n"),
            ("dependency/value.h", "passed over\n"),
        ] {
            files::write_atomically(&top.join(name), text.replace('\n', line_end).as_bytes())
                .unwrap();
        }
        let search_path = ["./include".to_owned(), top.join("dependency").display().to_string()];
        (folder, Places::new(&top.join("crate"), Some(&top.join("crate/out")), &search_path))
    }

    fn recorded() -> SourceHashes {
        let (folder, places) = checkout("\n");
        let absolute = ["crate/out/made.h", "dependency/dep.h"].map(|it| folder.path().join(it));
        let relative =
            ["src/a.cu", "src/../include/value.h", "/usr/include/stdio.h"].map(Path::new);
        SourceHashes::record(absolute.iter().map(PathBuf::as_path).chain(relative), &places)
            .unwrap()
    }

    #[test]
    fn files_have_the_same_names_and_hashes_in_another_checkout() {
        let hashes = recorded();
        let names = ["$INCLUDE_1/dep.h", "$OUT_DIR/made.h", "include/value.h", "src/a.cu"];
        assert_eq!(Vec::from_iter(hashes.read.keys()), names);
        assert_eq!(Vec::from_iter(&hashes.unread), ["$INCLUDE_1/value.h"]);
        assert_eq!(hashes.difference(&checkout("\r\n").1), None);
    }

    #[test]
    fn a_changed_file_is_named_and_so_is_one_that_may_shadow_another() {
        for (file, expected) in [
            ("dependency/dep.h", Some("$INCLUDE_1/dep.h has changed")),
            ("crate/src/value.h", Some("src/value.h is new, and src/a.cu may include it")),
            (
                "crate/include/cuda_runtime.h",
                Some("include/cuda_runtime.h is new, and $INCLUDE_1/dep.h may include it"),
            ),
            ("crate/src/unrelated.h", None),
            ("dependency/value.h", None),
        ] {
            let (folder, places) = checkout("\n");
            fs_err::write(folder.path().join(file), "new").unwrap();
            assert_eq!(recorded().difference(&places).as_deref(), expected);
        }
    }
}
