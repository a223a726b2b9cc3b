//! How the command talks to a child that is the command again: a request in, answers out.
//!
//! Both travel in one file with no name, a line of JSON each, and the child is given its path in
//! `/proc`. Unlike a stream, that reaches through mpirun and compute-sanitizer, and no library
//! prints into it. Unlike an argument it has no limit of size, and nothing is left to clear up.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::{AsRawFd, FromRawFd},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use gpu_core::{Error, Result};
use serde::{Serialize, de::DeserializeOwned};

/// The parent's end. It holds a lock on the file, by which the child sees that it is still there.
pub struct Mailbox {
    _file: File,
    address: PathBuf,
}

impl Mailbox {
    pub fn new(request: &impl Serialize) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"cargo-gpu".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.lock()?;
        write_line(&file, request)?;
        let address = fs_err::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
        Ok(Self { _file: file, address })
    }

    /// The child's last argument.
    pub fn address(&self) -> &Path {
        &self.address
    }

    /// Those that have arrived whole, in their order.
    pub fn answers<T: DeserializeOwned>(&self) -> io::Result<Vec<T>> {
        let bytes = fs_err::read(&self.address)?;
        let lines = bytes.split(|byte| *byte == b'\n').skip(1);
        Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}

/// The child's end.
pub struct ReplySlot(File);

impl ReplySlot {
    /// Gives the request as well. From now on, this process's group ends when the parent does.
    pub fn open<T: DeserializeOwned>(address: Option<impl AsRef<OsStr>>) -> Result<(Self, T)> {
        let open = || -> Option<(Self, T)> {
            let file = File::options().read(true).append(true).open(address?.as_ref()).ok()?;
            let line = BufReader::new(&file).lines().next()?.ok()?;
            let request = serde_json::from_str(&line).ok()?;
            die_with_parent(file.try_clone().ok()?);
            Some((Self(file), request))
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

/// Ctrl-C does not reach the child's process group, so a hung library would outlive the parent.
fn die_with_parent(file: File) {
    let (started, has_started) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let _ = started.send(());
        if file.lock_shared().is_ok() {
            // SAFETY: `killpg` takes no pointer, and finds no group unless this process leads one.
            unsafe { libc::killpg(std::process::id().cast_signed(), libc::SIGKILL) };
        }
    });
    // Wait for the thread: it needs the loader's lock to start, which a hung library would hold.
    let _ = has_started.recv();
}
