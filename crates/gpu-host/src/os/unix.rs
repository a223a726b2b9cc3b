//! Everything in this crate that only Unix has.

use std::{
    ffi::{CStr, OsStr, c_void},
    fs::{DirBuilder, File, Metadata},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, MetadataExt},
            net::UnixStream,
        },
    },
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub(crate) use fs_err::os::unix::fs::symlink;
use libloading::Library;
use serde::{Serialize, de::DeserializeOwned};

use super::lock_kinds::{Access, IfTaken};

pub(crate) fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o111 != 0
}

/// Fails if it exists.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

pub(crate) fn open_to_set_times(path: &Path) -> io::Result<fs_err::File> {
    fs_err::File::open(path)
}

/// Unlike the mtime, the ctime cannot be set.
pub(crate) fn stamp(metadata: &Metadata) -> String {
    let (inode, size) = (metadata.ino(), metadata.size());
    format!("{inode}-{size}-{}.{}", metadata.ctime(), metadata.ctime_nsec())
}

pub(crate) fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub(crate) fn change_time(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

// `File::lock` would raise the Rust version that every kernel crate needs.
pub(crate) fn flock(file: &File, access: Access, if_taken: IfTaken) -> io::Result<()> {
    let operation = match (access, if_taken) {
        (Access::Shared, IfTaken::Wait) => libc::LOCK_SH,
        (Access::Shared, IfTaken::GiveUp) => libc::LOCK_SH | libc::LOCK_NB,
        (Access::Exclusive, IfTaken::Wait) => libc::LOCK_EX,
        (Access::Exclusive, IfTaken::GiveUp) => libc::LOCK_EX | libc::LOCK_NB,
    };
    // SAFETY: it takes plain integers, and `file` keeps the descriptor open.
    match unsafe { libc::flock(file.as_raw_fd(), operation) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn file_of(library: &Library, symbol: &str) -> Option<PathBuf> {
    // SAFETY: the symbol is used only as an address. `Dl_info` holds plain pointers, for which
    // zero is valid, and `dli_fname` is a C string that lives as long as the library.
    let name = unsafe {
        let address = *library.get::<*const c_void>(symbol).ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// Runs `work` in a child process, for libraries that abort, hang or print. It forks, since a build
/// script's `main` is the user's and cannot be entered a second time.
///
/// The error says what became of the child, such as "crashed with signal 6".
pub(crate) fn in_child<T: Serialize + DeserializeOwned>(
    timeout: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, String> {
    let failed = |error: io::Error| format!("could not be started: {error}");
    let (mut reader, mut writer) = UnixStream::pair().map_err(failed)?;
    reader.set_read_timeout(Some(timeout.max(Duration::from_millis(1)))).map_err(failed)?;
    let null = File::options().write(true).open("/dev/null").map_err(failed)?;

    // SAFETY: the child uses only the allocator and the dynamic loader, whose locks glibc resets
    // at a fork, and leaves by `_exit`, so it never returns into the parent's code.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(failed(io::Error::last_os_error()));
    }
    if child == 0 {
        // SAFETY: these take plain integers, and `null` is open.
        unsafe {
            libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(null.as_raw_fd(), libc::STDERR_FILENO);
        }
        let answer = std::panic::catch_unwind(AssertUnwindSafe(work)).ok();
        let json = answer.and_then(|answer| serde_json::to_vec(&answer).ok()).unwrap_or_default();
        let _ = writer.write_all(&json);
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(0) };
    }

    drop(writer);
    let mut json = Vec::new();
    let timed_out = reader.read_to_end(&mut json).is_err();
    let mut status = 0;
    // SAFETY: `child` is our own and not yet reaped, and `status` is a valid place to write.
    unsafe {
        if timed_out {
            libc::kill(child, libc::SIGKILL);
        }
        // A process that is stuck inside the driver does not die, so do not wait for that one.
        libc::waitpid(child, &mut status, if timed_out { libc::WNOHANG } else { 0 });
    }
    serde_json::from_slice(&json).map_err(|_| {
        if timed_out {
            format!("did not answer in {} s", timeout.as_secs())
        } else if libc::WIFSIGNALED(status) {
            format!("crashed with signal {}", libc::WTERMSIG(status))
        } else {
            format!("exited with status {}", libc::WEXITSTATUS(status))
        }
    })
}
