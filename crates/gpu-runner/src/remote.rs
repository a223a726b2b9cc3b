//! Runs a bundle on another host, in one ssh connection.
//!
//! What goes up is a tar with the bundle and a script; what comes back is a tar with the JSON
//! document and any logs. The connection then stays open as a lifeline: when it closes, for any
//! reason, the host stops the run and removes its folder.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use gpu_core::{Error, config::ByteSize};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    bundle::{archive, open::Bundle},
    command_line::CommandLine,
    interrupt,
    listener::{RunEvent, RunListener},
    paths::read_json,
    suite::Suite,
};

/// Comes before the reply, since a login script may print too.
const MARKER: &str = "cargo-gpu-reply";

pub struct RemoteRun<'a> {
    pub host: &'a str,
    pub bundle: &'a Bundle,
    pub env: BTreeMap<String, String>,
    /// Flags for the suite's subcommand alone.
    pub suite_flags: CommandLine,
    /// Flags for every subcommand that runs there.
    pub common_flags: CommandLine,
    /// Where the files that come back go by default.
    pub output_folder: &'a Path,
}

#[derive(Deserialize)]
struct RemoteDocument {
    report: Value,
    error: Option<Error>,
    warnings: Vec<String>,
}

impl RemoteRun<'_> {
    pub fn run<S: Suite>(
        &self,
        suite: &S,
        listener: &dyn RunListener,
        report: &mut S::Results,
    ) -> Result<()> {
        let files = interrupt::scratch_folder()?;
        let mut arguments = self.suite_flags.clone();
        suite.add_remote_arguments(&mut arguments);
        let packing = listener.begin("Packing", "the bundle", None);
        let upload = upload(self.bundle, &script(self, S::NAME, &arguments)?)?;
        drop(packing);

        let document = connect(self.host, upload, &files, listener)?;
        listener.tell(RunEvent::RemoteWarnings(document.warnings));
        *report = serde_json::from_value(document.report).unwrap_or_default();
        suite.adopt_files(files.path(), self.output_folder, report)?;
        match document.error {
            Some(error) => Err(error.note(format!("on {}", self.host)).into()),
            None => Ok(()),
        }
    }
}

/// Sends `upload`, and unpacks what comes back into `files`.
fn connect(
    host: &str,
    mut upload: File,
    files: &TempDir,
    listener: &dyn RunListener,
) -> Result<RemoteDocument> {
    let size = upload.metadata()?.len();
    listener
        .tell(RunEvent::Status { verb: "Sending", text: format!("{} to {host}", ByteSize(size)) });
    let mut ssh = Command::new("ssh");
    ssh.args(["-T", "-o", "ServerAliveInterval=30", "--", host, &bootstrap(size)]);
    let mut ssh =
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(
            |error| {
                Error::machine(format!("ssh cannot be started: {error}"))
                    .hint("install OpenSSH's client")
            },
        )?;
    let pipes = ssh.stdin.take().zip(ssh.stdout.take()).zip(ssh.stderr.take());
    let ((mut lifeline, stdout), stderr) = pipes.context("ssh has no pipes")?;
    let (status, held_back) = thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut upload, &mut lifeline));
        scope.spawn(|| receive(stdout, files));
        let held_back = scope.spawn(|| relay(listener, stderr));
        while ssh.try_wait().is_ok_and(|status| status.is_none()) && interrupt::check().is_ok() {
            thread::sleep(Duration::from_millis(20));
        }
        let _ = ssh.kill();
        (ssh.wait(), held_back.join().unwrap_or_default())
    });
    interrupt::check()?;

    let status = status?;
    let error = match read_json(&files.path().join("document.json")) {
        Some(document) if status.success() => return Ok(document),
        _ if matches!(status.code(), Some(255) | None) => Error::machine(format!("the connection to {host} failed"))
            .hint("check that `ssh HOST true` works, and run it again"),
        _ => Error::machine(format!("the bundle's command on {host} failed")).hint(
            "the host needs sh, tar, gzip, a TMPDIR where programs may run, and a glibc as new as the builder's",
        ),
    };
    Err(error.notes(held_back).into())
}

/// The login shell reads this, whichever it is, so it has none of the user's text.
fn bootstrap(size: u64) -> String {
    let clean_up = r#"tidy() { cd /; rm -rf "$d"; }; trap tidy EXIT; trap exit HUP INT PIPE TERM"#;
    format!(
        r#"sh -c 'd=$(mktemp -d) || exit; {clean_up}; cd "$d" && head -c {size} | tar -xf - && sh run.sh'"#
    )
}

fn upload(bundle: &Bundle, script: &[u8]) -> Result<File> {
    let mut bundle_file = tempfile::NamedTempFile::new()?;
    bundle.write(&mut bundle_file)?;
    let script_file = tempfile::NamedTempFile::new()?;
    fs_err::write(script_file.path(), script)?;
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_path_with_name(script_file.path(), "run.sh")?;
    tar.append_path_with_name(bundle_file.path(), "bundle.tar.gz")?;
    let mut file = tar.into_inner()?;
    file.rewind()?;
    Ok(file)
}

fn script(remote: &RemoteRun<'_>, suite: &str, arguments: &CommandLine) -> Result<Vec<u8>> {
    let quoted = |line: &CommandLine| {
        shlex::bytes::try_join(line.0.iter().map(|word| word.as_encoded_bytes()))
    };
    let flags = String::from_utf8(quoted(&remote.common_flags)?)?;
    let common = format!("--bundle=../bundle --color=never {flags}");
    let arguments = quoted(arguments)?;
    let mut exports = String::new();
    for (name, value) in &remote.env {
        exports += &format!("export {}\n", shlex::try_quote(&format!("{name}={value}"))?);
    }
    let start =
        "mkdir bundle out && tar -xzof bundle.tar.gz -C bundle && cd out || exit\nexec 3<&0\n";
    let run = format!(
        "../bundle/cargo-gpu sync --store-only {common} </dev/null >&2\n\
         exec ../bundle/cargo-gpu {suite} --json {common} "
    );
    let end = format!(
        " >document.json\n) & run=$!\n\
         {{ cat <&3; kill $run; }} >/dev/null 2>&1 & watch=$!\n\
         wait $run\nkill $watch\n\
         echo && echo {MARKER} && test -s document.json && tar -cf - .\n"
    );
    Ok([start.as_bytes(), b"(\n", exports.as_bytes(), run.as_bytes(), &arguments, end.as_bytes()]
        .concat())
}

/// A reply that is cut short leaves no document, or else ssh fails.
fn receive(stdout: impl Read, files: &TempDir) {
    let mut stdout = BufReader::new(stdout);
    let mut line = Vec::new();
    while line.trim_ascii() != MARKER.as_bytes() {
        line.clear();
        if !matches!(stdout.read_until(b'\n', &mut line), Ok(1..)) {
            return;
        }
    }
    let _ = archive::unpack(stdout, files.path());
}

/// Passes progress on. The final error is held back, since it comes again in the document.
fn relay(listener: &dyn RunListener, stderr: impl Read) -> Vec<String> {
    let mut held_back = Vec::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim_end().to_owned();
        if line.starts_with("error: ") {
            for earlier in held_back.drain(..) {
                listener.tell(RunEvent::RemoteLine(earlier));
            }
            held_back.push(line);
        } else if !held_back.is_empty() && (line.starts_with("  ") || line.is_empty()) {
            held_back.push(line);
        } else {
            listener.tell(RunEvent::RemoteLine(line));
        }
    }
    held_back
}
