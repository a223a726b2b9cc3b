//! File operations that leave nothing half done.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use itertools::Itertools;

use crate::os;
pub use crate::os::{change_time, identity};

/// How the name of a file starts while it is being written.
pub const PARTIAL_PREFIX: &str = ".partial-";

/// Replaces `path` in one step, creating its folder. Readers see the old file or the new.
/// A [stream](is_stream) is added to instead.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let failed = |error: io::Error| {
        io::Error::new(error.kind(), format!("failed to write `{}`: {error}", path.display()))
    };
    if let Some(stream) = os::Stream::detect(path) {
        return stream.append(content).map_err(failed);
    }
    // Renaming over a link would replace the link, and not the file that the user keeps.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let old = path.metadata().ok();
    // A device or a pipe, such as /dev/null, is there to be written to and not replaced.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs_err::write(path, content);
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let write = || {
        // The crate's own way to create a file would let only its owner read it.
        let mut partial = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .make_in(folder, |path| File::create_new(path))?;
        if let Some(old) = &old {
            partial.as_file().set_permissions(old.permissions())?;
        }
        partial.as_file_mut().write_all(content)?;
        partial.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(failed)
}

/// Whether `path` leads to an open descriptor, as `/dev/stdout` and `/dev/fd/3` do. The file behind
/// it may be a log that the shell opened, so it must never be replaced, emptied or removed.
pub fn is_stream(path: &Path) -> bool {
    os::Stream::detect(path).is_some()
}

/// Whether `path` is a stream that goes where stdout does.
pub fn is_stdout(path: &Path) -> bool {
    let file = |path: &Path| path.metadata().ok().map(|metadata| identity(&metadata));
    is_stream(path) && file(path) == file(Path::new("/dev/stdout"))
}

/// A temporary folder that only its owner can read. Dropping it removes the folder.
pub fn private_folder_in(parent: &Path) -> io::Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("cargo-gpu-").tempdir_in(parent)
}

/// The path from the current folder on, if it is under it.
pub fn near(path: &Path) -> &Path {
    let here = std::env::current_dir().ok();
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path)
}

/// Leaves an equal file alone, so that its mtime triggers nothing.
pub fn write_if_changed(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.is_file() && !is_stream(path) && std::fs::read(path).is_ok_and(|old| old == content) {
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
    // Windows sets times only through a handle that may write.
    fs_err::OpenOptions::new().read(true).write(cfg!(windows)).open(path)?.file().set_modified(time)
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
    entries.map(|entry| entry.path()).sorted().collect()
}

/// The paths that exist, without those that lead to an earlier one.
pub fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let existing = paths.into_iter().filter(|path| path.exists());
    existing.unique_by(|path| path.canonicalize().ok()).collect()
}

/// Metadata that changes whenever the file does. Unlike the mtime, the change time cannot be set.
pub fn stamp(metadata: &std::fs::Metadata) -> String {
    let changed = change_time(metadata).duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{}-{}-{}", identity(metadata).1, metadata.len(), changed.as_nanos())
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

        let (usual, new) = (folder.path().join("usual"), folder.path().join("new"));
        fs::write(&usual, "").unwrap();
        write_atomically(&new, b"").unwrap();
        assert_eq!(new.metadata().unwrap().mode(), usual.metadata().unwrap().mode());

        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let _reader = File::options().read(true).write(true).open(&pipe).unwrap();
        write_atomically(&pipe, b"new").unwrap();
        assert!(pipe.metadata().unwrap().file_type().is_fifo());
    }
}
