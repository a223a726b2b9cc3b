//! The files that kernels were compiled from, named and hashed alike in every checkout.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use gpu_cache::{hashing, preprocessed};
use gpu_core::{Error, Result, digest::Digest};
use serde::{Deserialize, Serialize};

use crate::places::Places;

/// nvcc includes this in every source.
const NVCCS_OWN_INCLUDE: &str = "cuda_runtime.h";

/// Each path is as [`Places::portable`] gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SourceHashes {
    /// The sources and headers, but for those of the toolkit, the pinned libraries and the system.
    pub read: BTreeMap<String, Digest>,
    /// The files that an `#include` could name, and that the compiler passed over. Any other such
    /// file is new, and may be found in place of one that was read.
    pub unread: BTreeSet<String>,
    /// The names by which the headers that are left out of `read` were or may be included. The
    /// compiler looks for those in the crate's folders first.
    pub system_includes: BTreeSet<String>,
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

/// The names in a text's `#include`s and `__has_include`s.
fn included_names(text: &str) -> impl Iterator<Item = &str> {
    let included = text.split('#').skip(1).filter_map(|directive| {
        let rest =
            directive.trim_ascii_start().strip_prefix("include")?.trim_start_matches("_next");
        rest.trim_ascii_start().strip_prefix(['"', '<'])?.split(['"', '>', '\n']).next()
    });
    included.chain(preprocessed::probed_names(text))
}

/// Whether the name stays inside the folder that it is looked for in.
fn leads_down(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

/// The names that lead to a system header from each folder between it and its `include`.
fn possible_names(header: &Path) -> Vec<&Path> {
    let folders = Vec::from_iter(header.ancestors().skip(1));
    let depth = folders.iter().position(|folder| folder.ends_with("include")).unwrap_or(0);
    let searched = folders.into_iter().take(depth + 1);
    searched.filter_map(|folder| header.strip_prefix(folder).ok()).collect()
}

impl Places {
    /// The folders in which a new header may matter.
    pub fn header_folders(&self, sources: &SourceHashes) -> BTreeSet<PathBuf> {
        let beside =
            sources.read.keys().filter_map(|file| Some(self.real(file)?.parent()?.to_owned()));
        beside.chain(self.include_folders()).collect()
    }

    fn include_folders(&self) -> impl Iterator<Item = PathBuf> + Clone {
        self.search_path.iter().map(|folder| self.root.join(folder))
    }

    /// The files that this text's `#include`s could name.
    fn includable(&self, portable: &str, content: &[u8]) -> Vec<PathBuf> {
        let own = self.real(portable).and_then(|file| Some(file.parent()?.to_owned()));
        let folders = own.into_iter().chain(self.include_folders());
        files_named(included_names(&String::from_utf8_lossy(content)), folders)
    }

    /// The files that could be included by a name that no `#include` of the crate spells out. A
    /// system header has its own, and a macro or a flag may name any header that was read.
    fn includable_indirectly(&self, sources: &SourceHashes) -> Vec<PathBuf> {
        let read = Vec::from_iter(sources.read.keys().filter_map(|file| self.real(file)));
        let names = self
            .include_folders()
            .flat_map(|folder| read.iter().filter_map(move |file| file.strip_prefix(&folder).ok()));
        let names = names.chain(sources.system_includes.iter().map(Path::new));
        // `-include` looks in the package's folder first.
        files_named(names, self.header_folders(sources).iter().chain([&self.root]))
    }
}

/// The files that have one of the names in one of the folders.
fn files_named(
    names: impl IntoIterator<Item = impl AsRef<Path>>,
    folders: impl Iterator<Item = impl AsRef<Path>> + Clone,
) -> Vec<PathBuf> {
    let in_folders = |name| folders.clone().map(move |folder| folder.as_ref().join(&name));
    names.into_iter().flat_map(in_folders).filter(|path| path.is_file()).collect()
}

impl SourceHashes {
    /// Together, `own` and `system` are the files that the compiler read. Those of `own` that are
    /// in no known folder are left out.
    pub fn record(own: &[&Path], system: &[&Path], places: &Places) -> Result<Self> {
        let mut hashes = Self::default();
        hashes.system_includes.insert(NVCCS_OWN_INCLUDE.to_owned());
        for path in system {
            let content = fs_err::read(places.root.join(path))?;
            let text = String::from_utf8_lossy(&content);
            let names = included_names(&text).filter(|name| leads_down(name));
            hashes.system_includes.extend(names.map(str::to_owned));
        }
        // No system header includes these, so the crate does, perhaps by a macro or a flag.
        let is_named = |path: &Path| hashes.system_includes.iter().any(|name| path.ends_with(name));
        let unnamed = Vec::from_iter(system.iter().filter(|path| !is_named(path)));
        let names = unnamed.into_iter().flat_map(|path| possible_names(path));
        let names = names.filter_map(Path::to_str).filter(|name| leads_down(name));
        hashes.system_includes.extend(names.map(str::to_owned));
        for (path, name) in own.iter().filter_map(|path| Some((path, places.portable(path)?))) {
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
        let others = places.includable_indirectly(&hashes);
        hashes.unread.extend(others.iter().filter_map(|other| places.portable(other)));
        hashes.unread.retain(|name| !hashes.read.contains_key(name));
        Ok(hashes)
    }

    /// The first file that is not as it was.
    pub fn difference(&self, places: &Places) -> Option<String> {
        let first_new = |files: Vec<PathBuf>| {
            let name = |file: PathBuf| places.portable(&file).unwrap_or(file.display().to_string());
            files.into_iter().map(name).find(|name| !self.knows(name))
        };
        let of_read = self.read.iter().find_map(|(name, digest)| {
            let Some(content) = places.real(name).and_then(|path| std::fs::read(path).ok()) else {
                return Some(format!("{name} is missing"));
            };
            if text_digest(&content) != *digest {
                return Some(format!("{name} has changed"));
            }
            let new = first_new(places.includable(name, &content))?;
            Some(format!("{new} is new, and {name} may include it"))
        });
        of_read.or_else(|| {
            let new = first_new(places.includable_indirectly(self))?;
            Some(format!("{new} is new, and may be included in place of another header"))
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
            ("crate/include/by_macro.h", "4\n"),
            ("dependency/value.h", "passed over\n"),
            ("dependency/unused.h", "passed over\n"),
            (
                "system/stdio.h",
                "#include <bits/types.h>\n#include <unused.h>\n#include \"../up.h\"\n",
            ),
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
        let relative = ["src/a.cu", "src/../include/value.h", "include/by_macro.h"].map(Path::new);
        let own = Vec::from_iter(absolute.iter().map(PathBuf::as_path).chain(relative));
        SourceHashes::record(&own, &[&folder.path().join("system/stdio.h")], &places).unwrap()
    }

    #[test]
    fn files_have_the_same_names_and_hashes_in_another_checkout() {
        let hashes = recorded();
        let names = [
            "$INCLUDE_1/dep.h",
            "$OUT_DIR/made.h",
            "include/by_macro.h",
            "include/value.h",
            "src/a.cu",
        ];
        assert_eq!(Vec::from_iter(hashes.read.keys()), names);
        assert_eq!(Vec::from_iter(&hashes.unread), ["$INCLUDE_1/unused.h", "$INCLUDE_1/value.h"]);
        let system = ["bits/types.h", "cuda_runtime.h", "stdio.h", "unused.h"];
        assert_eq!(Vec::from_iter(&hashes.system_includes), system);
        assert_eq!(hashes.difference(&checkout("\r\n").1), None);
    }

    #[test]
    fn a_system_header_has_no_name_from_above_its_include_folder() {
        let nested = possible_names(Path::new("/cuda/include/cccl/cub/cub.cuh"));
        assert_eq!(nested, ["cub.cuh", "cub/cub.cuh", "cccl/cub/cub.cuh"].map(Path::new));
        assert_eq!(possible_names(Path::new("/home/me/sdk/a.h")), [Path::new("a.h")]);
    }

    #[test]
    fn a_changed_file_is_named_and_so_is_one_that_may_shadow_another() {
        for (file, expected) in [
            ("dependency/dep.h", Some("$INCLUDE_1/dep.h has changed")),
            ("crate/src/value.h", Some("src/value.h is new, and src/a.cu may include it")),
            ("crate/src/unrelated.h", None),
            ("dependency/value.h", None),
        ] {
            let (folder, places) = checkout("\n");
            fs_err::write(folder.path().join(file), "new").unwrap();
            assert_eq!(recorded().difference(&places).as_deref(), expected);
        }
    }

    #[test]
    fn a_new_header_that_only_nvcc_the_system_or_a_macro_would_include_is_named() {
        for (file, name) in [
            ("crate/include/cuda_runtime.h", "include/cuda_runtime.h"),
            ("dependency/bits/types.h", "$INCLUDE_1/bits/types.h"),
            ("crate/src/by_macro.h", "src/by_macro.h"),
            ("crate/include/stdio.h", "include/stdio.h"),
            ("crate/src/stdio.h", "src/stdio.h"),
            ("crate/by_macro.h", "by_macro.h"),
        ] {
            let (folder, places) = checkout("\n");
            files::write_atomically(&folder.path().join(file), b"new").unwrap();
            let expected = format!("{name} is new, and may be included in place of another header");
            assert_eq!(recorded().difference(&places), Some(expected));
        }
    }
}
