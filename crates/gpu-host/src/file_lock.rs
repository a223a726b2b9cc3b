//! Locks on files, which end with the process however that ends.

use std::{fs::File, io, path::Path};

use crate::os::flock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy)]
pub(crate) enum IfTaken {
    Wait,
    GiveUp,
}

/// An open file that can be locked. Dropping it releases the lock.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    /// Creates the file and its folder if need be, and takes no lock yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Self(fs_err::OpenOptions::new().create(true).append(true).open(path)?.into()))
    }

    /// Calls `waiting` if another process has to let go first.
    pub fn take(&self, access: Access, waiting: impl FnOnce()) -> io::Result<()> {
        if !self.try_take(access)? {
            waiting();
            flock(&self.0, access, IfTaken::Wait)?;
        }
        Ok(())
    }

    /// Whether it got the lock.
    pub fn try_take(&self, access: Access) -> io::Result<bool> {
        match flock(&self.0, access, IfTaken::GiveUp) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|()| true),
        }
    }
}
