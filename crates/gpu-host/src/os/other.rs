//! What stands in for `unix.rs` on Windows, where a crate is only ever built without kernels.

use std::{
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use libloading::Library;

use super::lock_kinds::{Access, IfTaken};

pub(crate) fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn is_executable(_: &Metadata) -> bool {
    true
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir(path)
}

/// Windows sets times only through a handle that may write.
pub(crate) fn open_to_set_times(path: &Path) -> io::Result<fs_err::File> {
    fs_err::OpenOptions::new().write(true).open(path)
}

pub(crate) fn stamp(metadata: &Metadata) -> String {
    format!("{}-{:?}", metadata.len(), change_time(metadata))
}

pub(crate) fn identity(_: &Metadata) -> (u64, u64) {
    (0, 0)
}

pub(crate) fn change_time(metadata: &Metadata) -> SystemTime {
    metadata.modified().unwrap_or(UNIX_EPOCH)
}

pub(crate) fn flock(_: &File, _: Access, _: IfTaken) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn file_of(_: &Library, _symbol: &str) -> Option<PathBuf> {
    None
}

/// No driver is loaded on these systems, so there is nothing to keep out of this process.
pub(crate) fn in_child<T>(_timeout: Duration, work: impl FnOnce() -> T) -> Result<T, String> {
    Ok(work())
}
