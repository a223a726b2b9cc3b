//! Shows from change times that a path stayed as it is while a compiler ran.
//!
//! Nothing can set a change time back, and writing, linking and renaming all set it.

use std::{
    collections::HashMap,
    fs::Metadata,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use gpu_host::files;

/// Change times come from a clock that moves in steps of up to 10 ms.
const CLOCK_STEP: Duration = Duration::from_millis(11);

pub(crate) struct ChangeDetector {
    start: SystemTime,
    /// Which folder each of these paths led to at the start.
    identities: HashMap<PathBuf, (u64, u64)>,
    /// Whether each folder that was looked at is still the same folder.
    folders: HashMap<PathBuf, bool>,
}

impl ChangeDetector {
    /// Call it before starting the compiler. It returns once any later change will show.
    ///
    /// `likely` are folders that the compiler will probably read from. Noting them now lets
    /// other programs write in them and above them without casting doubt on the compile.
    pub(crate) fn start(likely: &[PathBuf]) -> Self {
        let start = SystemTime::now();
        let identity = |folder: &Path| {
            Some((folder.to_owned(), files::identity(&folder.symlink_metadata().ok()?)))
        };
        let identities = likely.iter().flat_map(|it| it.ancestors()).filter_map(identity).collect();
        std::thread::sleep(CLOCK_STEP);
        Self { start, identities, folders: HashMap::new() }
    }

    /// Whether the file has had the same content all along, or has been absent all along.
    pub(crate) fn is_content_unchanged(&mut self, path: &Path) -> bool {
        let is_unwritten = path.metadata().map_or(true, |metadata| !self.is_changed(&metadata));
        let real = path.canonicalize().ok().filter(|real| real != path);
        is_unwritten
            && self.is_name_unchanged(path)
            && real.is_none_or(|real| self.is_name_unchanged(&real))
    }

    /// Whether the path has named the same file or folder all along, or nothing all along.
    pub(crate) fn is_name_unchanged(&mut self, path: &Path) -> bool {
        let Some(folder) = path.parent() else { return true };
        if !self.folders.contains_key(folder) {
            let is_unchanged = self.is_name_unchanged(folder);
            self.folders.insert(folder.to_owned(), is_unchanged);
        }
        // An entry comes, goes or is replaced only if its folder changes, and a new entry is new itself.
        let has_folder_changed = folder.metadata().is_ok_and(|metadata| self.is_changed(&metadata));
        let may_be_another = || match path.symlink_metadata() {
            Ok(metadata) => {
                self.is_changed(&metadata) && !self.has_only_new_entries(path, &metadata)
            }
            Err(_) => true,
        };
        self.folders[folder]
            && !(has_folder_changed && path.file_name().is_some() && may_be_another())
    }

    /// Whether this is the folder that was there at the start, and its last change was to its
    /// entries. That sets both of its times, while moving it sets only the change time.
    fn has_only_new_entries(&self, path: &Path, metadata: &Metadata) -> bool {
        metadata.is_dir()
            && self.identities.get(path) == Some(&files::identity(metadata))
            && metadata.modified().is_ok_and(|time| time == files::change_time(metadata))
    }

    /// A time in the future counts too, since it is from a clock that cannot be compared with ours.
    fn is_changed(&self, metadata: &Metadata) -> bool {
        files::change_time(metadata) >= self.start
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Whether `path` counts as unchanged when `change` happens during the compile.
    fn is_unchanged(path: &str, change: impl FnOnce(&Path) -> std::io::Result<()>) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let root = &folder.path().join("outer/package");
        for file in ["inc/v.h", "other/v.h"] {
            files::write_atomically(&root.join(file), b"1").unwrap();
        }
        files::link(&root.join("current"), "inc".as_ref()).unwrap();
        let mut changes = ChangeDetector::start(&[root.join("inc")]);
        change(root).unwrap();
        changes.is_content_unchanged(&root.join(path))
    }

    #[test]
    fn a_neighbours_change_leaves_a_file_unchanged() {
        assert!(is_unchanged("inc/v.h", |root| fs::write(root.join("inc/.v.h.swp"), "")));
        assert!(is_unchanged("current/v.h", |root| fs::write(root.join("log"), "")));
        assert!(is_unchanged("inc/v.h", |root| {
            ["inc/log", "log", "../log"].iter().try_for_each(|log| fs::write(root.join(log), ""))
        }));
        assert!(is_unchanged("inc/absent.h", |root| fs::write(root.join("other/v.h"), "2")));
    }

    #[test]
    fn each_way_to_replace_a_file_is_seen() {
        assert!(!is_unchanged("inc/v.h", |root| fs::write(root.join("inc/v.h"), "1")));
        assert!(!is_unchanged("inc/v.h", |root| fs::remove_file(root.join("inc/v.h"))));
        assert!(!is_unchanged("inc/v.h", |root| fs::remove_dir_all(root.join("inc"))));
        assert!(!is_unchanged("current/v.h", |root| files::link(
            &root.join("current"),
            "other".as_ref()
        )));
        assert!(!is_unchanged("current/v.h", |root| {
            fs::rename(root.join("inc"), root.join("old"))?;
            fs::rename(root.join("other"), root.join("inc"))
        }));
        assert!(!is_unchanged("inc/v.h", |root| {
            fs::rename(root.join("inc"), root.join("away"))?;
            fs::rename(root.join("away"), root.join("inc"))
        }));
    }
}
