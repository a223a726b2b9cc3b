//! Runs a bundle on another host, in one ssh connection.
//!
//! What goes up is a tar with the bundle and a script; what comes back is a tar with the JSON
//! document and any logs. The connection then stays open as a lifeline: when it closes, for any
//! reason, the host stops the run and removes its folder.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use gpu_core::Error;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::{child, interrupt};
use crate::{
    bundle::{Bundle, archive},
    ui::Ui,
};

/// Comes before the reply, since a login script may print too.
const MARKER: &str = "cargo-gpu-reply";

pub(super) struct Request<'a> {
    pub(super) host: &'a str,
    pub(super) bundle: &'a Bundle,
    pub(super) env: BTreeMap<String, String>,
    /// The subcommand first.
    pub(super) arguments: Vec<OsString>,
    pub(super) is_offline: bool,
}

pub(super) struct Reply {
    pub(super) report: Value,
    pub(super) error: Option<Error>,
    /// The folder that the command ran in.
    pub(super) files: TempDir,
}

#[derive(Deserialize)]
struct Document {
    report: Value,
    error: Option<Error>,
    warnings: Vec<String>,
}

pub(super) fn run(ui: &Ui, request: &Request<'_>) -> Result<Reply> {
    let files = interrupt::scratch_folder()?;
    let packing = ui.spinner("Packing", "the bundle");
    let mut upload = upload(ui, request)?;
    drop(packing);
    let size = upload.metadata()?.len();
    ui.status("Sending", format!("{} to {}", gpu_core::config::ByteSize(size), request.host));

    let mut ssh = Command::new("ssh");
    ssh.args(["-T", "-o", "ServerAliveInterval=30", "--", request.host, &bootstrap(size)]);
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
        scope.spawn(|| receive(stdout, &files));
        let held_back = scope.spawn(|| relay(ui, stderr));
        while ssh.try_wait().is_ok_and(|it| it.is_none()) && interrupt::check().is_ok() {
            thread::sleep(Duration::from_millis(20));
        }
        let _ = ssh.kill();
        (ssh.wait(), held_back.join().unwrap_or_default())
    });
    interrupt::check()?;

    let status = status?;
    let document = child::read::<Document>(&files.path().join("document.json"));
    let Some(Document { report, error, warnings }) = document.filter(|_| status.success()) else {
        let (message, hint) = match status.code() {
            Some(255) | None => {
                ("the connection to", "check that `ssh HOST true` works, and run it again")
            }
            Some(_) => (
                "the bundle's command on",
                "the host needs sh, tar, gzip, a TMPDIR where programs may run, and a glibc as new as the builder's",
            ),
        };
        return Err(Error::machine(format!("{message} {} failed", request.host))
            .notes(held_back)
            .hint(hint)
            .into());
    };
    ui.keep_warnings(warnings);
    Ok(Reply { report, error, files })
}

/// The login shell reads this, whichever it is, so it has none of the user's text.
fn bootstrap(size: u64) -> String {
    let clean_up = r#"tidy() { cd /; rm -rf "$d"; }; trap tidy EXIT; trap exit HUP INT PIPE TERM"#;
    format!(
        r#"sh -c 'd=$(mktemp -d) || exit; {clean_up}; cd "$d" && head -c {size} | tar -xf - && sh run.sh'"#
    )
}

fn upload(ui: &Ui, request: &Request<'_>) -> Result<File> {
    let mut bundle = tempfile::NamedTempFile::new()?;
    request.bundle.write(&mut bundle)?;
    let mut script = tempfile::NamedTempFile::new()?;
    io::Write::write_all(&mut script, &self::script(ui, request)?)?;
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_path_with_name(script.path(), "run.sh")?;
    tar.append_path_with_name(bundle.path(), "bundle.tar.gz")?;
    let mut file = tar.into_inner()?;
    file.rewind()?;
    Ok(file)
}

fn script(ui: &Ui, request: &Request<'_>) -> Result<Vec<u8>> {
    let mut common = vec!["--bundle=../bundle", "--color=never"];
    common.extend(ui.is_quiet.then_some("--quiet"));
    common.extend(request.is_offline.then_some("--offline"));
    let common = common.join(" ");
    let (name, arguments) = request.arguments.split_first().context("no subcommand was given")?;
    let mut exports = Vec::new();
    for (variable, value) in &request.env {
        exports.extend(
            [
                b"export ",
                &*shlex::bytes::try_quote(format!("{variable}={value}").as_bytes())?,
                b"\n",
            ]
            .concat(),
        );
    }
    let arguments = shlex::bytes::try_join(arguments.iter().map(|it| it.as_encoded_bytes()))?;
    let start =
        "mkdir bundle out && tar -xzof bundle.tar.gz -C bundle && cd out || exit\nexec 3<&0\n";
    let run = format!(
        "../bundle/cargo-gpu sync --store-only {common} </dev/null >&2\n\
         exec ../bundle/cargo-gpu {} --json {common} ",
        name.display()
    );
    let end = format!(
        " >document.json\n) & run=$!\n\
         {{ cat <&3; kill $run; }} >/dev/null 2>&1 & watch=$!\n\
         wait $run\nkill $watch\n\
         echo && echo {MARKER} && test -s document.json && tar -cf - .\n"
    );
    Ok([start.as_bytes(), b"(\n", &exports, run.as_bytes(), &arguments, end.as_bytes()].concat())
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
fn relay(ui: &Ui, stderr: impl Read) -> Vec<String> {
    let mut held_back = Vec::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim_end().to_owned();
        if line.starts_with("error: ") {
            held_back.drain(..).for_each(|earlier| ui.relay(earlier));
            held_back.push(line);
        } else if !held_back.is_empty() && (line.starts_with("  ") || line.is_empty()) {
            held_back.push(line);
        } else {
            ui.relay(line);
        }
    }
    held_back
}
