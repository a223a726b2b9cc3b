//! File operations that leave nothing half done.

use std::{
    collections::HashSet,
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::os;

/// Replaces `path` in one step, creating its folder. Readers see the old file or the new.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    // Renaming over a link would replace the link, and not the file that the user keeps.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let old = path.metadata().ok();
    // A device or a pipe, such as /dev/stdout, is there to be written to and not replaced.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs_err::write(path, content);
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let partial = folder.join(unguessable_name(".partial-"));
    let write = || {
        let mut file = File::create_new(&partial)?;
        if let Some(old) = &old {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        std::fs::rename(&partial, path)
    };
    write().map_err(|error: io::Error| {
        let _ = std::fs::remove_file(&partial);
        io::Error::new(error.kind(), format!("failed to write `{}`: {error}", path.display()))
    })
}

/// The tempfile crate would add a tenth to the time that every kernel crate's build script takes
/// to compile. Each `RandomState` has keys of its own, from the system.
pub(crate) fn unguessable_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// Leaves an equal file alone, so that its mtime triggers nothing.
pub fn write_if_changed(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.is_file() && std::fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    write_atomically(path, content)
}

/// Makes `link` lead to `target`, creating its folder.
pub fn link(link: &Path, target: &Path) -> io::Result<()> {
    if std::fs::read_link(link).is_ok_and(|old| old == target) {
        return Ok(());
    }
    fs_err::create_dir_all(link.parent().unwrap_or(link))?;
    match os::symlink(target, link) {
        // Another process may have made the same link in the meantime.
        Err(_) if std::fs::read_link(link).is_ok_and(|old| old == target) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            remove(link)?;
            os::symlink(target, link)
        }
        result => result,
    }
}

/// Makes a file look old. Cargo runs a build script again if a path that it watches is newer than
/// the script's start.
pub fn back_date(path: &Path) -> io::Result<()> {
    set_modified(path, UNIX_EPOCH + Duration::from_secs(1 << 30))
}

pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    os::open_to_set_times(path)?.file().set_modified(time)
}

/// Removes a file or a folder, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// The entries of `folder` whose names start with `prefix`, sorted. Empty if it cannot be read.
pub fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The paths that exist, without those that lead to an earlier one.
pub fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    paths
        .into_iter()
        .filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)))
        .collect()
}

/// Metadata that changes whenever the file does.
pub fn stamp(metadata: &std::fs::Metadata) -> String {
    os::stamp(metadata)
}

/// The device and inode, which tell one file from another.
pub fn identity(metadata: &std::fs::Metadata) -> (u64, u64) {
    os::identity(metadata)
}

/// When the file's content, name or permissions last changed.
pub fn change_time(metadata: &std::fs::Metadata) -> SystemTime {
    os::change_time(metadata)
}

/// The path with `/` between its parts on every system, as a manifest's patterns have it.
pub fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
        process::Command,
    };

    use super::*;

    #[test]
    fn a_file_keeps_its_mode_and_a_pipe_stays_a_pipe() {
        let folder = tempfile::tempdir().unwrap();
        let (file, pipe) = (folder.path().join("file"), folder.path().join("pipe"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        write_atomically(&file, b"new").unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let _reader = File::options().read(true).write(true).open(&pipe).unwrap();
        write_atomically(&pipe, b"new").unwrap();
        assert!(pipe.metadata().unwrap().file_type().is_fifo());
    }
}
