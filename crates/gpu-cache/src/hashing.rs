//! SHA-256 at a useful speed inside a build script.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use gpu_core::digest::Digest;

/// Above this many bytes, starting a program is quicker than hashing here.
const LARGE: usize = 64 << 10;

/// The same, for a number of files.
const MANY: usize = 8;

/// Cargo compiles a build script and its dependencies without optimisation, where hashing manages
/// some 20 MB a second. So anything large goes to the system's `sha256sum`.
pub fn digest(content: &[u8]) -> Digest {
    let from_program = if content.len() > LARGE { by_program(content) } else { None };
    from_program.unwrap_or_else(|| Digest::of(content))
}

fn by_program(content: &[u8]) -> Option<Digest> {
    let mut command = Command::new("sha256sum");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let is_written = child.stdin.take()?.write_all(content).is_ok();
    let output = child.wait_with_output().ok()?;
    let hex = str::from_utf8(output.stdout.get(..64)?).ok()?;
    hex.parse().ok().filter(|_| is_written && output.status.success())
}

/// The digest of each file. Empty if they are few, or if one cannot be read.
pub(crate) fn of_many_files(files: &[PathBuf]) -> Vec<Digest> {
    let by_program = || {
        let output = Command::new("sha256sum").args(["-z", "--"]).args(files).output().ok()?;
        let lines = output.stdout.split_inclusive(|byte| *byte == 0);
        let digests = lines.map(|line| str::from_utf8(line.get(..64)?).ok()?.parse().ok());
        digests.collect::<Option<Vec<_>>>().filter(|digests| digests.len() == files.len())
    };
    (files.len() > MANY).then(by_program).flatten().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_program_gives_the_same_digest() {
        let content = vec![7; 1 << 20];
        assert_eq!(by_program(&content), Some(Digest::of(&content)));
    }

    #[test]
    fn many_files_keep_their_order_whatever_their_names() {
        let folder = tempfile::tempdir().unwrap();
        let names = Vec::from_iter((0..=MANY).map(|index| format!("-a\n\\ {index}")));
        let files = Vec::from_iter(names.iter().map(|name| folder.path().join(name)));
        for (file, name) in files.iter().zip(&names) {
            std::fs::write(file, name).unwrap();
        }
        assert_eq!(of_many_files(&files), Vec::from_iter(names.iter().map(Digest::of)));
        std::fs::remove_file(&files[1]).unwrap();
        assert_eq!(of_many_files(&files), []);
    }
}
