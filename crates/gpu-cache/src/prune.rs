//! Keeps the compile cache within bounds, dropping what was used longest ago.

use std::{
    collections::HashSet,
    fs::Metadata,
    path::{Path, PathBuf},
    time::Duration,
};

use gpu_core::{Result, config::ByteSize, vars};
use gpu_host::{env, file_lock::Access, files};
use serde::Serialize;
use walkdir::WalkDir;

use crate::disk::{BLOBS, Cache, ENTRIES};

const DEFAULT_SIZE: ByteSize = ByteSize(5 << 30);

/// Walking a full cache takes longer than a small rebuild, so builds do it only this often.
const TRIM_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy)]
pub struct CacheLimits {
    pub size: Option<ByteSize>,
    /// Since a file was last used.
    pub age: Option<Duration>,
}

impl CacheLimits {
    /// What builds keep the cache under.
    pub fn from_env() -> Result<Self> {
        let size = env::text(vars::CACHE_SIZE).map_or(Ok(DEFAULT_SIZE), |text| text.parse());
        Ok(Self {
            size: Some(size.map_err(|error| error.note(format!("in {}", vars::CACHE_SIZE)))?),
            age: None,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct DiskUsage {
    pub files: usize,
    pub bytes: u64,
}

impl DiskUsage {
    /// A file with several names counts once.
    pub fn measure(folder: &Path) -> Self {
        let mut seen = HashSet::new();
        let distinct = files_under(folder).filter(|(_, file)| seen.insert(files::stamp(file)));
        distinct.fold(Self::default(), |sum, (_, file)| sum.with(&file))
    }

    fn with(self, file: &Metadata) -> Self {
        Self { files: self.files + 1, bytes: self.bytes + file.len() }
    }
}

fn files_under(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries =
        WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    entries.filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?)))
}

impl Cache {
    /// Gives what it removed. If a build is running, it calls `waiting` and lets that end first.
    pub fn prune(&self, limits: &CacheLimits, waiting: impl FnOnce()) -> Result<DiskUsage> {
        let lock = self.lock()?;
        // On a file system with no locks, a running build survives losing a file.
        let _ = lock.take(Access::Exclusive, waiting);
        self.remove_oldest(limits)
    }

    /// Prunes after a build, unless that was done lately or another build is running.
    pub fn trim(&self, limits: &CacheLimits) {
        let stamp = self.root().join("trimmed");
        let age =
            stamp.metadata().ok().and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
        if age.is_none_or(|age| age > TRIM_INTERVAL)
            && let Ok(lock) = self.lock()
            && lock.try_take(Access::Exclusive).unwrap_or(true)
        {
            // The build has succeeded, and a cache that stays too large does not change that.
            let _ = (self.remove_oldest(limits), files::write_atomically(&stamp, b""));
        }
    }

    fn remove_oldest(&self, limits: &CacheLimits) -> Result<DiskUsage> {
        let found = [BLOBS, ENTRIES].iter().flat_map(|kind| files_under(&self.root().join(kind)));
        let mut found: Vec<_> = found.filter(|(path, _)| self.has_written(path)).collect();
        found.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
        let (mut total, mut removed) = (0, DiskUsage::default());
        for (path, metadata) in found {
            total += metadata.len();
            let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
            if limits.size.is_some_and(|most| total > most.0)
                || limits.age.is_some_and(|most| age > Some(most))
            {
                files::remove(&path)?;
                removed = removed.with(&metadata);
            }
        }
        Ok(removed)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, time::SystemTime};

    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let blobs = [1, 2, 3].map(|days: u8| {
            let digest = cache.put_blob(&[days; 100]).unwrap();
            let time = SystemTime::now() - Duration::from_secs(86_400 * u64::from(days));
            File::open(cache.path(BLOBS, &digest)).unwrap().set_modified(time).unwrap();
            digest
        });
        let left = || blobs.each_ref().map(|blob| cache.path(BLOBS, blob).exists());

        assert!(cache.has_blob(&blobs[2]));
        cache.prune(&CacheLimits { size: Some(ByteSize(250)), age: None }, || ()).unwrap();
        assert_eq!(left(), [true, false, true]);
        cache
            .prune(&CacheLimits { size: None, age: Some(Duration::from_secs(3600)) }, || ())
            .unwrap();
        assert_eq!(left(), [false, false, true]);
    }

    #[test]
    fn nothing_goes_while_a_build_uses_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let (blob, build) = (cache.put_blob(b"code").unwrap(), cache.enter().unwrap());
        let nothing = CacheLimits { size: Some(ByteSize(0)), age: None };
        cache.trim(&nothing);
        let end_the_build = || {
            assert!(cache.has_blob(&blob));
            drop(build);
        };
        assert_eq!(cache.prune(&nothing, end_the_build).unwrap().files, 1);
    }

    #[test]
    fn a_file_that_the_cache_did_not_write_stays() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        let blob = cache.put_blob(b"code").unwrap();
        let cut_short = cache.path(BLOBS, &blob).with_file_name(".partial-0123456789abcdef");
        let foreign = ["blobs/notes", "entries/ab/notes", &format!("blobs/mine/{blob}")]
            .map(|name| cache.root().join(name));
        for file in foreign.iter().chain([&cut_short]) {
            files::write_atomically(file, b"text").unwrap();
        }
        let nothing = CacheLimits { size: Some(ByteSize(0)), age: None };
        assert_eq!(cache.prune(&nothing, || ()).unwrap().files, 2);
        assert!(foreign.iter().all(|file| file.exists()));
    }
}
