//! How the command talks to a child that is the command again: a request in, answers out.
//!
//! Both travel in one file with no name, a line of JSON each, and the child is given its path in
//! `/proc`. Unlike a stream, that reaches through mpirun and compute-sanitizer, and no library
//! prints into it. Unlike an argument it has no limit of size, and nothing is left to clear up.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use gpu_core::{Error, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Serialize, de::DeserializeOwned};

/// The parent's end.
pub struct Mailbox {
    _file: File,
    address: PathBuf,
}

impl Mailbox {
    pub fn new(request: &impl Serialize) -> io::Result<Self> {
        let file = File::from(memfd_create("cargo-gpu", MemfdFlags::CLOEXEC)?);
        write_line(&file, request)?;
        let address = fs_err::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
        Ok(Self { _file: file, address })
    }

    /// The child's last argument.
    pub fn address(&self) -> &Path {
        &self.address
    }

    /// Those that have arrived whole, in their order. There is none if the child died first.
    pub fn answers<T: DeserializeOwned>(&self) -> io::Result<Vec<T>> {
        let bytes = fs_err::read(&self.address)?;
        let lines = bytes.split(|byte| *byte == b'\n').skip(1);
        Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}

/// The child's end.
pub struct ReplySlot(File);

impl ReplySlot {
    /// Gives the request as well.
    pub fn open<T: DeserializeOwned>(address: Option<impl AsRef<OsStr>>) -> Result<(Self, T)> {
        let open = || -> Option<(Self, T)> {
            let file = File::options().read(true).append(true).open(address?.as_ref()).ok()?;
            let line = BufReader::new(&file).lines().next()?.ok()?;
            Some((Self(file), serde_json::from_str(&line).ok()?))
        };
        open().ok_or_else(|| {
            Error::input("this command is internal to cargo gpu")
                .hint("run `cargo gpu detect` to see what it finds")
        })
    }

    pub fn answer(&self, answer: &impl Serialize) -> io::Result<()> {
        write_line(&self.0, answer)
    }
}

/// In one write, so that the answers of two MPI ranks do not mix.
fn write_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    file.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}
