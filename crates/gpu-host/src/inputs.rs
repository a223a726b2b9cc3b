//! Records the files and folders that a build used, and tells later whether they changed.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use gpu_core::{
    digest::Digest,
    receipt::{Input, InputKind},
};
use walkdir::{DirEntry, WalkDir};

use crate::files;

const SOURCE_ENDINGS: &[&str] = &["cu", "cpp", "cc", "cxx", "c"];
const HEADER_ENDINGS: &[&str] =
    &["", "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tcc", "tpp", "def"];

/// A file can change again within one tick of the file system's clock and keep its stamp.
const COARSEST_TICK: Duration = Duration::from_secs(2);

/// Looks at inputs whose relative paths start at one folder, each once.
#[derive(Debug)]
pub struct Inputs {
    root: PathBuf,
    seen: Mutex<HashMap<(InputKind, String), Input>>,
}

impl Inputs {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), seen: Mutex::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The input as it is now.
    pub fn observe(&self, kind: InputKind, path: &str) -> Input {
        self.observe_with(kind, path, None)
    }

    /// The file as a compiler that started at `start` read it, as far as that can be known.
    pub fn observe_used(&self, path: &str, start: SystemTime) -> Input {
        let mut input = self.observe(InputKind::File, path);
        let metadata = self.root.join(path).metadata().ok();
        if metadata.as_ref().map(files::stamp) != input.stamp {
            input = self.look(InputKind::File, path, None);
        }
        let changed = self.root.join(path).metadata().map(|it| change_time(&it));
        if changed.is_ok_and(|time| start <= time && time <= SystemTime::now()) {
            input.digest = None;
        }
        input
    }

    pub fn is_current(&self, input: &Input) -> bool {
        input.digest.is_some()
            && self.observe_with(input.kind, &input.path, Some(input)).digest == input.digest
    }

    fn observe_with(&self, kind: InputKind, path: &str, earlier: Option<&Input>) -> Input {
        let key = (kind, path.to_owned());
        if let Some(input) = self.seen().get(&key) {
            return input.clone();
        }
        let input = self.look(kind, path, earlier);
        self.seen().insert(key, input.clone());
        input
    }

    fn look(&self, kind: InputKind, path: &str, earlier: Option<&Input>) -> Input {
        let full = self.root.join(path);
        let (digest, stamp) = match kind {
            InputKind::Headers => (Digest::of_all(list(&self.root, path, HEADER_ENDINGS)), None),
            InputKind::Sources => (Digest::of_all(self.sources(path)), None),
            InputKind::File => {
                let metadata = full.metadata().ok().filter(has_settled);
                let stamp = metadata.as_ref().map(files::stamp);
                let known = earlier.filter(|it| stamp.is_some() && it.stamp == stamp);
                let read = || std::fs::read(&full).map_or(Digest::of_all(["absent"]), Digest::of);
                (known.and_then(|it| it.digest.clone()).unwrap_or_else(read), stamp)
            }
        };
        Input { kind, path: path.to_owned(), digest: Some(digest), stamp }
    }

    /// The source files at or under `path`, spelled from `path` on.
    pub fn sources(&self, path: &str) -> Vec<String> {
        list(&self.root, path, SOURCE_ENDINGS)
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<(InputKind, String), Input>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn change_time(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

fn has_settled(metadata: &Metadata) -> bool {
    change_time(metadata).elapsed().is_ok_and(|age| age > COARSEST_TICK)
}

/// Whether a listing of headers would have a file of this relative name.
pub fn is_listed_header(name: &Path) -> bool {
    let is_plain = |part: &OsStr| !part.as_encoded_bytes().starts_with(b".") && part != "/";
    name.iter().all(is_plain)
        && HEADER_ENDINGS.iter().any(|it| name.extension().unwrap_or_default() == *it)
}

/// Whether a search goes into this entry: not if it is hidden, or a target folder.
pub fn is_searched(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && !path.join("CACHEDIR.TAG").exists()
}

fn list(root: &Path, start: &str, endings: &[&str]) -> Vec<String> {
    let base = root.join(start);
    let wanted = |entry: &DirEntry| {
        let ending = entry.path().extension().unwrap_or_default();
        entry.file_type().is_file() && endings.iter().any(|it| ending.eq_ignore_ascii_case(it))
    };
    let spelled = |entry: DirEntry| match entry.path().strip_prefix(&base).ok()? {
        rest if rest.as_os_str().is_empty() => Some(start.to_owned()),
        rest => Some(Path::new(start).join(rest).to_string_lossy().into_owned()),
    };
    let walk = WalkDir::new(&base).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| entry.depth() == 0 || is_searched(entry.path()));
    entries.flatten().filter(wanted).filter_map(spelled).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changed_under_the_compiler_is_never_current() {
        let folder = tempfile::tempdir().unwrap();
        let start = SystemTime::now() - Duration::from_secs(1);
        std::fs::write(folder.path().join("a.h"), "1").unwrap();
        let inputs = Inputs::new(folder.path());
        assert!(!inputs.is_current(&inputs.observe_used("a.h", start)));
        assert!(inputs.is_current(&inputs.observe_used("a.h", SystemTime::now())));
    }
}
