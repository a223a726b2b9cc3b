//! Finds the files that `test-files` lists.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use glob::{MatchOptions, Pattern};
use gpu_core::Error;
use walkdir::{DirEntry, WalkDir};

use crate::test_build::BuildOrigin;

/// Each is relative to the workspace's root.
pub(crate) fn find(origin: &BuildOrigin) -> Result<BTreeSet<PathBuf>, Error> {
    let mut found = BTreeSet::new();
    for text in &origin.test_files {
        let files = DataPattern::parse(text)?.find(origin)?;
        if files.is_empty() {
            return Err(refusal(text, "matches no file").hint(
                "give it from the workspace's root; hidden files and the target folder are not searched",
            ));
        }
        found.extend(files);
    }
    Ok(found)
}

fn refusal(text: &str, why: &str) -> Error {
    Error::input(format!("`{text}` in `test-files` {why}"))
}

struct DataPattern<'a> {
    text: &'a str,
    glob: Pattern,
    /// The part before the first wildcard.
    start: PathBuf,
}

impl<'a> DataPattern<'a> {
    fn parse(text: &'a str) -> Result<Self, Error> {
        let path: PathBuf =
            Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
        if text.is_empty() || !super::archive::is_inside(&path) {
            return Err(refusal(text, "is not inside the workspace")
                .hint("give a path from the workspace's root, with no `..`"));
        }
        let glob = Pattern::new(&path.to_string_lossy()).map_err(|error| {
            refusal(text, &format!("is not a glob: {}", error.msg))
                .hint("write it as `data/**/*.bin`")
        })?;
        let start =
            path.iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
        Ok(Self { text, glob, start: start.collect() })
    }

    /// Whether it matches the file, or a folder that has the file.
    fn covers(&self, file: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        file.ancestors().any(|path| self.glob.matches_path_with(path, options))
    }

    fn find(&self, origin: &BuildOrigin) -> Result<Vec<PathBuf>, Error> {
        let start = origin.root.join(&self.start);
        if !start.exists() {
            return Ok(Vec::new());
        }
        let real_root = origin.root.canonicalize().unwrap_or_else(|_| origin.root.clone());
        let relative = |path: &Path| path.strip_prefix(&origin.root).unwrap_or(path).to_owned();
        let leaves =
            |path: &Path| path.canonicalize().is_ok_and(|real| !real.starts_with(&real_root));
        let is_searched = |entry: &DirEntry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            entry.depth() == 0 || !(is_hidden || origin.is_output(entry.path()))
        };
        let mut files = Vec::new();
        let mut entries =
            WalkDir::new(start).follow_links(true).into_iter().filter_entry(is_searched);
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.path().is_some_and(|path| !self.covers(&relative(path))) => {
                    continue;
                }
                Err(error) => {
                    return Err(refusal(self.text, "matches something that cannot be read")
                        .note(error.to_string())
                        .hint("mend or remove it, or make the pattern narrower"));
                }
            };
            let file = relative(entry.path());
            let is_covered = self.covers(&file);
            if leaves(entry.path()) {
                if is_covered || entry.depth() == 0 {
                    return Err(refusal(self.text, "leaves the workspace through a link")
                        .note(file.display().to_string())
                        .hint("put a copy in the link's place"));
                }
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
            } else if is_covered && entry.file_type().is_file() {
                files.push(file);
            }
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(pattern: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        for file in
            ["data/a.bin", "data/deep/b.txt", "data/.secret", "target/c.bin", "../outside/d.bin"]
        {
            let path = root.join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        std::os::unix::fs::symlink("../outside", root.join("link")).unwrap();
        let origin = BuildOrigin {
            output_folders: vec![root.join("target").canonicalize().unwrap()],
            root,
            test_files: vec![pattern.into()],
            files: Vec::new(),
        };
        let files = find(&origin).map_err(|error| error.to_string())?;
        Ok(gpu_core::join(files.iter().map(|file| file.display()), " "))
    }

    #[test]
    fn a_folder_or_a_glob_gives_its_files_but_no_hidden_or_built_one() {
        for whole in ["data", "./data/", "data/**", "data/*", "d*"] {
            assert_eq!(found(whole).unwrap(), "data/a.bin data/deep/b.txt", "{whole}");
        }
        assert_eq!(found("**/*.bin").unwrap(), "data/a.bin");
        assert_eq!(found("data/.secret").unwrap(), "data/.secret");
    }

    #[test]
    fn a_pattern_must_match_and_stay_inside() {
        for (pattern, why) in [
            ("absent", "matches no file"),
            ("data/*.txt", "matches no file"),
            ("", "is not inside"),
            ("../outside", "is not inside"),
            ("/data", "is not inside"),
            ("link/*.bin", "through a link"),
            ("l*", "through a link"),
            ("data/a**", "is not a glob"),
        ] {
            assert!(found(pattern).unwrap_err().contains(why), "{pattern}");
        }
    }
}
