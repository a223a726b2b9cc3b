//! One exchange with a remote's shell: a tar goes up, and a tar comes back.
//!
//! The shell's stdin stays open between the two, as a lifeline: when it closes, for any reason, the
//! remote stops the run and removes its folder.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    process::{Child, Stdio},
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use gpu_bundle::archive;
use gpu_core::{Error, config::ByteSize};
use gpu_host::command::Cmd;
use rustix::process::{Pid, Signal, kill_process};

use crate::shell::RemoteShell;
use gpu_runner::listener::{RunEvent, RunListener};

/// The line before the reply, since a login script or the remote's command may print too.
pub(crate) const MARKER: &str = "cargo-gpu-reply";
/// How long a command has to end by itself, and how long its descendants may hold its pipes.
const GRACE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

enum StreamEvent {
    ErrorLine(String),
    Reply { is_whole: bool },
}

/// Runs the `run.sh` in `upload`, and unpacks the reply into `folder`. It gives up as soon as
/// `may_go_on` fails.
pub(crate) fn exchange(
    shell: &RemoteShell,
    mut upload: File,
    folder: &Path,
    listener: &dyn RunListener,
    may_go_on: &dyn Fn() -> Result<(), Error>,
) -> Result<()> {
    let size = upload.metadata()?.len();
    let text = format!("{} to {}", ByteSize(size), shell.name);
    listener.tell(RunEvent::Status { verb: "Sending", text });
    let mut command = shell.running(&bootstrap(size))?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.start().map_err(|error| shell.cannot_start(&error))?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.context("the remote's command has no pipes")?;

    // These threads are never joined, since a descendant of the command can keep a pipe open.
    let (lifeline, cut) = mpsc::channel::<()>();
    thread::spawn(move || {
        let _ = io::copy(&mut upload, &mut stdin);
        let _ = cut.recv();
    });
    let (sender, events) = mpsc::channel();
    let (reply_sender, reply_folder) = (sender.clone(), folder.to_owned());
    thread::spawn(move || receive(stdout, &reply_folder, &reply_sender));
    thread::spawn(move || {
        for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).trim_end().to_owned();
            let _ = sender.send(StreamEvent::ErrorLine(line));
        }
    });

    let (mut lifeline, mut has_reply) = (Some(lifeline), false);
    let mut ended = None;
    let status = loop {
        if let Err(error) = may_go_on() {
            drop(lifeline);
            stop(&mut child);
            return Err(error.into());
        }
        if ended.is_none() {
            ended = child.try_wait()?.map(|status| (status, Instant::now()));
        }
        match (events.recv_timeout(TICK), ended) {
            (Ok(StreamEvent::ErrorLine(line)), _) => listener.tell(RunEvent::RemoteLine(line)),
            (Ok(StreamEvent::Reply { is_whole }), _) => {
                has_reply = is_whole;
                // Some commands do not end until their stdin does.
                lifeline = None;
            }
            (Err(RecvTimeoutError::Disconnected), Some((status, _))) => break status,
            (Err(RecvTimeoutError::Disconnected), None) => thread::sleep(TICK),
            (Err(RecvTimeoutError::Timeout), Some((status, when))) if when.elapsed() > GRACE => {
                break status;
            }
            (Err(RecvTimeoutError::Timeout), _) => {}
        }
    };
    may_go_on()?;
    if status.success() && has_reply {
        return Ok(());
    }
    Err(shell.failure(status).into())
}

/// It has none of the user's text, and no single quote.
fn bootstrap(size: u64) -> String {
    let clean_up = r#"tidy() { cd /; rm -rf "$d"; }; trap tidy EXIT; trap exit HUP INT PIPE TERM"#;
    format!(
        r#"d=$(mktemp -d) || exit; {clean_up}; cd "$d" && head -c {size} | tar -xf - && sh run.sh"#
    )
}

/// The reply is compressed, so gzip's checksum shows whether it was cut or mixed with other output.
fn receive(stdout: impl Read, folder: &Path, events: &Sender<StreamEvent>) {
    let mut stdout = BufReader::new(stdout);
    let mut lines = stdout.by_ref().split(b'\n').map_while(Result::ok);
    let is_whole = lines.any(|line| line.trim_ascii() == MARKER.as_bytes())
        && matches!(archive::unpack(&mut stdout, folder), Ok(Ok(_)));
    let _ = events.send(StreamEvent::Reply { is_whole });
    let _ = io::copy(&mut stdout, &mut io::sink());
}

/// The remote gets time to tidy up first. Then SIGTERM lets srun give up its job.
fn stop(child: &mut Child) {
    for signal in [Signal::TERM, Signal::KILL] {
        let start = Instant::now();
        while start.elapsed() < GRACE {
            if !matches!(child.try_wait(), Ok(None)) {
                return;
            }
            thread::sleep(TICK);
        }
        let _ = kill_process(Pid::from_child(child), signal);
    }
    let _ = child.wait();
}
