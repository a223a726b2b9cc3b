//! Runs a function in a child process, for libraries that abort, hang or print.
//!
//! It forks, where the command would start itself again: a build script's `main` is the user's,
//! and cannot be entered a second time.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    panic::AssertUnwindSafe,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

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
