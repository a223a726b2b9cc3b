//! Keeps the files that a folder has, and its bundle's manifest does not list, away from the tests.
//!
//! Only the bundle's own folders count, so logs and the archive may lie beside them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::Error;
use gpu_process::{Cancel, TemporaryFolder};
use walkdir::WalkDir;

use crate::manifest::{DATA, LIBRARIES, MODULES, SANITIZER, TESTS};

/// The loader would take a stray library. A stray test is what is left of another bundle, and the
/// manifest may then be that one's.
pub(crate) fn refuse_code(root: &Path, listed: &[PathBuf]) -> Result<()> {
    for folder in [LIBRARIES, TESTS, MODULES, SANITIZER] {
        if let Some(file) = first_unlisted(root, folder, listed)? {
            return Err(Error::check(format!(
                "the bundle {} has {}, which its manifest does not list",
                root.display(),
                file.display()
            ))
            .hint("unpack the bundle into an empty folder, or give `--bundle` the tar itself")
            .into());
        }
    }
    Ok(())
}

/// A folder with a copy of the listed data, if there is more beside it. That is no error, since
/// tests run there and may leave files.
pub(crate) fn clean_data(
    root: &Path,
    listed: &[PathBuf],
    cancel: &Cancel,
) -> Result<Option<TemporaryFolder>> {
    let data: Vec<_> = listed.iter().filter(|file| file.starts_with(DATA)).collect();
    if data.is_empty() || first_unlisted(root, DATA, listed)?.is_none() {
        return Ok(None);
    }
    let copy = cancel.temporary_folder()?;
    for file in data {
        let to = copy.path().join(file);
        fs_err::create_dir_all(to.parent().unwrap_or(copy.path()))?;
        fs_err::copy(root.join(file), to)?;
    }
    Ok(Some(copy))
}

/// An entry under `folder` that is neither listed nor above a listed file.
fn first_unlisted(root: &Path, folder: &str, listed: &[PathBuf]) -> Result<Option<PathBuf>> {
    if !root.join(folder).is_dir() {
        return Ok(None);
    }
    let known: BTreeSet<_> = listed.iter().flat_map(|file| file.ancestors()).collect();
    for entry in WalkDir::new(root.join(folder)).min_depth(1).follow_links(true).sort_by_file_name()
    {
        let (path, error) = match entry {
            Ok(entry) => (entry.into_path(), None),
            Err(error) => (error.path().unwrap_or(root).to_owned(), Some(error)),
        };
        let relative = path.strip_prefix(root)?;
        if !known.contains(relative) {
            return Ok(Some(relative.to_owned()));
        }
        if let Some(error) = error {
            return Err(error.into());
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use gpu_host::files;
    use tempfile::TempDir;

    use super::*;

    const LISTED: [&str; 3] = ["lib/liba.so", "tests/0-a", "files/data/a.bin"];

    fn folder_with(more: &[&str]) -> TempDir {
        let root = tempfile::tempdir().unwrap();
        for file in LISTED.iter().chain(more) {
            files::write_atomically(&root.path().join(file), b"text").unwrap();
        }
        root
    }

    #[test]
    fn stray_code_is_refused_and_what_lies_beside_the_bundle_is_not() {
        let is_refused = |root: TempDir| refuse_code(root.path(), &LISTED.map(Into::into)).is_err();
        for stray in
            ["lib/libgcc_s.so.1", "lib/glibc-hwcaps/x86-64-v2/liba.so", "tests/1-b", "modules/0-a"]
        {
            assert!(is_refused(folder_with(&[stray])), "{stray}");
        }
        assert!(!is_refused(folder_with(&["tests.tar.gz", "logs/smoke.log", "files/output"])));
        let with_link = folder_with(&[]);
        files::link(&with_link.path().join("lib/libb.so"), "nowhere".as_ref()).unwrap();
        assert!(is_refused(with_link));
    }

    #[test]
    fn data_is_copied_only_if_there_is_more_than_is_listed() {
        let copy = |more| {
            clean_data(folder_with(more).path(), &LISTED.map(Into::into), &Cancel::default())
                .unwrap()
        };
        assert!(copy(&[]).is_none());
        let data = copy(&["files/data/older.bin"]).unwrap();
        let folder = data.path().join("files/data");
        assert_eq!(files::children(&folder, ""), [folder.join("a.bin")]);
    }
}
