//! What the tests share.

pub(crate) mod doubles;
#[allow(dead_code, reason = "these tests use only some of the makers")]
#[path = "../../../crates/gpu-probe/tests/probe/fakes.rs"]
pub(crate) mod fakes;
mod planted;
mod project;
mod run;
pub(crate) mod runpod;
pub(crate) mod slurm;
pub(crate) mod sshd;
pub(crate) mod tools;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub(crate) use self::{
    planted::has_ended,
    project::{KERNEL, Project},
    run::{Run, Running},
};

pub(crate) const COMMAND: &str = env!("CARGO_BIN_EXE_cargo-gpu-under-test");

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A place under the target folder, for what is worth keeping from one run to the next.
pub(crate) fn kept(name: &str) -> PathBuf {
    fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).unwrap();
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Writes a shell script. Another process does it, since a file that a forking thread of ours
/// holds open for writing cannot be run.
pub(crate) fn script(path: &Path, body: &str) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let text = format!("#!/bin/bash\n{body}\n");
    Run::new("sh").args(["-c", "rm -f \"$1\" && printf %s \"$0\" > \"$1\"", &text]).arg(path).ok();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    path.to_owned()
}

pub(crate) fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    Run::new("cp").arg("-R").arg(from.join(".")).arg(to).ok();
}

#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(240), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
