//! Lists the sources or headers under a folder.

use std::{ffi::OsStr, path::Path};

use gpu_host::files;
use walkdir::WalkDir;

const SOURCE_ENDINGS: &[&str] = &["cu", "cpp", "cc", "cxx", "c"];
const HEADER_ENDINGS: &[&str] =
    &["", "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tcc", "tpp", "def"];

/// Each path is spelled from the folder that was asked for, and that from the package's.
#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<String>,
    /// Links that lead nowhere or in a circle, and folders that may not be read.
    pub unreadable: Vec<String>,
}

/// A source that cannot be read is among the files, so that it is not silently left out.
pub fn sources(root: &Path, start: &str) -> Listing {
    let mut listing = list(root, start, SOURCE_ENDINGS);
    let broken =
        listing.unreadable.extract_if(.., |path| has_ending(path.as_ref(), SOURCE_ENDINGS));
    listing.files.extend(broken);
    listing
}

pub fn headers(root: &Path, start: &str) -> Vec<String> {
    list(root, start, HEADER_ENDINGS).files
}

/// Whether a listing of headers would have a file of this relative name.
pub(crate) fn would_list_header(name: &Path) -> bool {
    name.iter().all(|part| !is_hidden(part) && part != "/") && has_ending(name, HEADER_ENDINGS)
}

/// Whether a search goes into this entry: not if it is hidden, or a target folder.
pub fn is_searched(path: &Path) -> bool {
    !path.file_name().is_some_and(is_hidden) && !path.join("CACHEDIR.TAG").exists()
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let ending = path.extension().unwrap_or_default();
    endings.iter().any(|wanted| ending.eq_ignore_ascii_case(wanted))
}

fn list(root: &Path, start: &str, endings: &[&str]) -> Listing {
    let base = root.join(start);
    let spelled = |path: &Path| match path.strip_prefix(&base) {
        Ok(rest) if rest != Path::new("") => files::with_slashes(&Path::new(start).join(rest)),
        _ => start.to_owned(),
    };
    let mut listing = Listing::default();
    let walk = WalkDir::new(&base).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || is_searched(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && has_ending(entry.path(), endings) => {
                listing.files.push(spelled(entry.path()));
            }
            Ok(_) => {}
            Err(error) => {
                let path = error
                    .path()
                    .filter(|path| path.symlink_metadata().is_ok() && is_searched(path));
                listing.unreadable.extend(path.map(spelled));
            }
        }
    }
    listing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_link_is_named_and_an_editors_hidden_one_is_not() {
        let root = tempfile::tempdir().unwrap();
        files::write_atomically(&root.path().join("src/a.cu"), b"").unwrap();
        for name in ["src/gone.cu", "src/vendored", "src/.#a.cu"] {
            files::link(&root.path().join(name), "nowhere".as_ref()).unwrap();
        }
        let listing = sources(root.path(), "src");
        assert_eq!(listing.files, ["src/a.cu", "src/gone.cu"]);
        assert_eq!(listing.unreadable, ["src/vendored"]);
        assert!(sources(root.path(), "absent").unreadable.is_empty());
    }
}
