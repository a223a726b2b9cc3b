//! The child's side of a probe: answers one question.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    sync::mpsc,
    thread,
};

use gpu_core::{Error, Result};
use serde::Serialize;

use crate::{
    foreign, gpus, libraries, mpi,
    protocol::{ProbeResult, Question},
};

/// Answers a [`crate::Prober`]. The first of `args` is the question. The parent kills this
/// process as soon as it has read the answer.
pub fn serve(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    let misuse = || {
        Error::input("this command is internal to cargo gpu")
            .hint("run `cargo gpu detect` to see what it finds")
    };
    let question = args.into_iter().next().ok_or_else(misuse)?;
    let question = serde_json::from_slice(question.as_ref().as_encoded_bytes());
    let question = question.map_err(|_| misuse())?;
    let mut parent = take_socket().map_err(|_| misuse())?;
    die_with_parent(parent.try_clone()?);
    forbid_core_dump();
    Ok(parent.write_all(format!("{}\n", answer(question)).as_bytes())?)
}

fn answer(question: Question) -> String {
    match question {
        Question::Nvml => json(gpus::nvml::inventory()),
        Question::Resolve { name, symbol } => json(foreign::resolve(&name, &symbol)),
        Question::Search { libraries, folders } => {
            json(Ok(libraries::search::find(&libraries, folders)))
        }
        Question::Build { library, path } => json(libraries::identify::build(library, &path)),
        Question::Owner { path } => json(Ok(libraries::owner::of(&path))),
        Question::Pick { library, name } => json(libraries::pick::pick(library, &name)),
        Question::FindMpi => json(mpi::find::installation()),
        Question::MpiBanner { library } => {
            json(foreign::load(library).and_then(mpi::world::banner))
        }
        Question::MpiSupport { library, banner } => json(Ok(mpi::support::of(&library, &banner))),
        Question::MpiQuery { library } => json(mpi::world::query_alone(&library)),
    }
}

fn json(answer: ProbeResult<impl Serialize>) -> String {
    serde_json::to_string(&answer).unwrap_or_else(|error| {
        serde_json::json!({ "Err": format!("cannot be described: {error}") }).to_string()
    })
}

/// Moves the socket off stdin, where a library could read it or hand it to a daemon.
fn take_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // This fails unless stdin really is a socket.
    socket.peer_addr()?;
    let null = File::open("/dev/null")?;
    // SAFETY: `null` is open, and stdin stays an open descriptor throughout.
    unsafe { libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO) };
    Ok(socket)
}

/// Ctrl-C does not reach this process group, so a hung library would outlive the parent.
fn die_with_parent(mut parent: UnixStream) {
    let (started, has_started) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let _ = started.send(());
        // The parent never writes, so this returns when it has gone.
        let _ = parent.read_exact(&mut [0]);
        // SAFETY: `killpg` takes no pointer, and finds no group unless this process leads one.
        unsafe { libc::killpg(std::process::id().cast_signed(), libc::SIGKILL) };
    });
    // Wait for the thread: it needs the loader's lock to start, which a hung library would hold.
    let _ = has_started.recv();
}

/// A library that aborts would leave a core dump in the user's project.
fn forbid_core_dump() {
    // SAFETY: the pointer is to a live value, which is only read.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}
