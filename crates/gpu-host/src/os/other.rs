//! What stands in for `unix.rs` on Windows, where a crate is only ever built without kernels.

use std::{
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use libloading::Library;

use crate::file_lock::{Access, IfTaken};

/// Any file can be run.
pub(crate) fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

/// No path leads to an open descriptor.
pub(crate) enum Stream {}

impl Stream {
    pub(crate) fn detect(_: &Path) -> Option<Self> {
        None
    }

    pub(crate) fn append(&self, _content: &[u8]) -> io::Result<()> {
        match *self {}
    }
}

pub(crate) fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn identity(_: &Metadata) -> (u64, u64) {
    (0, 0)
}

pub fn change_time(metadata: &Metadata) -> SystemTime {
    metadata.modified().unwrap_or(UNIX_EPOCH)
}

pub(crate) fn flock(_: &File, _: Access, _: IfTaken) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn library_file(_: &Library, _symbol: &str) -> Option<PathBuf> {
    None
}

/// No driver is loaded on these systems, so there is nothing to keep out of this process.
pub(crate) fn in_child<T>(_timeout: Duration, work: impl FnOnce() -> T) -> Result<T, String> {
    Ok(work())
}
