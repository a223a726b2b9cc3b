//! Paths that lead to an open descriptor, such as `/dev/stdout`.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    os::fd::{BorrowedFd, RawFd},
    path::{Path, PathBuf},
    time::Duration,
};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) enum Stream {
    Own(RawFd),
    /// Another process's, such as `/proc/1/fd/1`, which is a container's log.
    Foreign(PathBuf),
}

impl Stream {
    /// Follows links one at a time, since the last one leads on to the descriptor's file.
    pub(crate) fn detect(path: &Path) -> Option<Self> {
        let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let chain = std::iter::successors(std::path::absolute(path).ok(), follow);
        chain.take(MAX_LINKS).find_map(Self::named_by)
    }

    fn named_by(path: PathBuf) -> Option<Self> {
        let descriptor = path.file_name()?.to_str()?.parse().ok()?;
        let folder = path.parent()?.canonicalize().ok().filter(|folder| folder.ends_with("fd"))?;
        let own = Path::new("/proc/self").canonicalize();
        if folder == Path::new("/dev/fd") || own.is_ok_and(|own| folder.starts_with(own)) {
            return Some(Self::Own(descriptor));
        }
        folder.starts_with("/proc").then_some(Self::Foreign(path))
    }

    pub(crate) fn append(&self, mut content: &[u8]) -> io::Result<()> {
        let mut file = match self {
            // Opened anew, it would have a position of its own, and later output would overwrite ours.
            Self::Own(descriptor) => inherited(*descriptor)?,
            Self::Foreign(path) => File::options().append(true).open(path)?,
        };
        if file.metadata()?.is_file() {
            file.seek(SeekFrom::End(0))?;
        }
        while !content.is_empty() {
            match file.write(content) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => content = &content[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Whoever shares a pipe can make it non-blocking, as Node.js does.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A descriptor that closes on exec is one of this process's own files, and not the user's.
fn inherited(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: it takes plain integers, and fails for a descriptor that is not open.
    let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFD) };
    if flags < 0 || flags & libc::FD_CLOEXEC != 0 {
        let message = format!("the command was started without descriptor {descriptor}");
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    // SAFETY: it is open, and nothing in this process closes a descriptor that it inherited.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{
        fs,
        io::Read,
        os::{fd::AsRawFd, unix::net::UnixStream},
        process::{Command, Stdio},
    };

    use super::*;
    use crate::files::{self, write_atomically};

    /// Makes it look like one that the shell opened.
    fn as_inherited(file: &impl AsRawFd) -> RawFd {
        // SAFETY: it takes plain integers, and `file` keeps the descriptor open.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) }, 0);
        file.as_raw_fd()
    }

    #[test]
    fn a_log_keeps_what_came_before_and_after_by_any_name() {
        for is_appending in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let at = |name: &str| folder.path().join(name);
            let mut options = File::options();
            options.create(true).write(true).append(is_appending);
            let mut log = options.open(at("log")).unwrap();
            let number = as_inherited(&log);
            files::link(&at("descriptors"), "/dev/fd".as_ref()).unwrap();
            files::link(&at("link"), format!("descriptors/{number}").as_ref()).unwrap();

            log.write_all(b"before ").unwrap();
            for folder in ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"] {
                write_atomically(format!("{folder}/{number}").as_ref(), b"x").unwrap();
            }
            write_atomically(&at("link"), b"y").unwrap();
            log.write_all(b" after").unwrap();
            assert_eq!(fs::read_to_string(at("log")).unwrap(), "before xxxy after");
        }
    }

    #[test]
    fn the_log_of_another_process_is_added_to() {
        let log = tempfile::NamedTempFile::new().unwrap();
        fs::write(&log, "before ").unwrap();
        let mut cat = Command::new("cat");
        let mut cat = cat.stdin(Stdio::piped()).stdout(log.reopen().unwrap()).spawn().unwrap();
        write_atomically(format!("/proc/{}/fd/1", cat.id()).as_ref(), b"x").unwrap();
        cat.wait().unwrap();
        assert_eq!(fs::read_to_string(&log).unwrap(), "before x");
    }

    #[test]
    fn a_non_blocking_socket_gets_all_of_it() {
        let (mut reader, writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        let path = format!("/dev/fd/{}", as_inherited(&writer));
        let reading = std::thread::spawn(move || reader.read_exact(&mut vec![0; 4 << 20]));
        write_atomically(path.as_ref(), &vec![1; 4 << 20]).unwrap();
        reading.join().unwrap().unwrap();
    }

    #[test]
    fn a_descriptor_that_was_not_given_for_writing_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "kept").unwrap();
        let input = File::open(&file).unwrap();
        for number in [file.as_raw_fd(), as_inherited(&input), RawFd::MAX, -1] {
            assert!(write_atomically(format!("/dev/fd/{number}").as_ref(), b"x").is_err());
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
    }

    #[test]
    fn only_a_path_to_a_descriptor_is_a_stream() {
        let folder = tempfile::tempdir().unwrap();
        write_atomically(&folder.path().join("fd/1"), b"").unwrap();
        files::link(&folder.path().join("loop"), "loop".as_ref()).unwrap();
        for name in ["fd/1", "loop", "/dev/null"] {
            assert!(!files::is_stream(&folder.path().join(name)), "{name}");
        }
        assert!(files::is_stream("/dev/stderr".as_ref()) && files::is_stdout("/dev/fd/1".as_ref()));
    }
}
