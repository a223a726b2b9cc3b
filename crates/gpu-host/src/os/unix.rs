//! Everything in this crate that only Unix has.

use std::{
    ffi::{CStr, OsStr, c_void},
    fs::{File, Metadata},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::MetadataExt, net::UnixStream, process::ExitStatusExt},
    },
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub(crate) use fs_err::os::unix::fs::symlink;
use libloading::Library;
use rustix::{
    fs::FlockOperation,
    process::{Pid, Signal, WaitOptions, kill_process, waitpid},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::file_lock::{Access, IfTaken};

pub(crate) fn make_executable(path: &Path) -> io::Result<()> {
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
}

/// The device and inode, which tell one file from another.
pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// When the file's content, name or permissions last changed.
pub fn change_time(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

// `File::lock` would raise the Rust version that every kernel crate needs.
pub(crate) fn flock(file: &File, access: Access, if_taken: IfTaken) -> io::Result<()> {
    let operation = match (access, if_taken) {
        (Access::Shared, IfTaken::Wait) => FlockOperation::LockShared,
        (Access::Shared, IfTaken::GiveUp) => FlockOperation::NonBlockingLockShared,
        (Access::Exclusive, IfTaken::Wait) => FlockOperation::LockExclusive,
        (Access::Exclusive, IfTaken::GiveUp) => FlockOperation::NonBlockingLockExclusive,
    };
    Ok(rustix::fs::flock(file, operation)?)
}

/// The file that a loaded library's `symbol` came from, with links resolved.
pub fn library_file(library: &Library, symbol: &str) -> Option<PathBuf> {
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
    let Some(child) = Pid::from_raw(child) else {
        // SAFETY: these take plain integers, and `null` is open.
        unsafe {
            libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(null.as_raw_fd(), libc::STDERR_FILENO);
        }
        let answer = std::panic::catch_unwind(AssertUnwindSafe(work)).ok();
        let json = answer.and_then(|answer| serde_json::to_vec(&answer).ok()).unwrap_or_default();
        let _ = writer.write_all(&json);
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };

    drop(writer);
    let mut json = Vec::new();
    let timed_out = reader.read_to_end(&mut json).is_err();
    if timed_out {
        let _ = kill_process(child, Signal::KILL);
    }
    // A process that is stuck inside the driver does not die, so do not wait for that one.
    let ended =
        waitpid(Some(child), if timed_out { WaitOptions::NOHANG } else { WaitOptions::empty() });
    let status =
        ExitStatus::from_raw(ended.ok().flatten().map_or(0, |(_, status)| status.as_raw()));
    serde_json::from_slice(&json).map_err(|_| match status.signal() {
        _ if timed_out => format!("did not answer in {} s", timeout.as_secs()),
        Some(signal) => format!("crashed with signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    })
}
