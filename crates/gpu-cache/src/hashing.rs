//! SHA-256 at a useful speed inside a build script.

use std::{io::Write, path::PathBuf, process::Stdio, sync::OnceLock};

use gpu_core::digest::Digest;
use gpu_host::{cmd, command::Cmd};

/// Above this many bytes, starting a program is quicker than hashing here.
const LARGE: usize = 64 << 10;

/// The same, for a number of files.
const MANY: usize = 8;

static FAST_FUNCTION: OnceLock<fn(&[u8]) -> Digest> = OnceLock::new();

/// For a program that is compiled with optimisation, and so needs no other program's help.
pub fn use_function(sha256: fn(&[u8]) -> Digest) {
    FAST_FUNCTION.get_or_init(|| sha256);
}

/// Cargo compiles a build script and its dependencies without optimisation, where hashing in Rust
/// manages 30 to 50 MB a second. So anything large goes to the system's `sha256sum`.
pub fn digest(content: &[u8]) -> Digest {
    if let Some(sha256) = FAST_FUNCTION.get() {
        return sha256(content);
    }
    let from_program = if content.len() > LARGE { by_program(content) } else { None };
    from_program.unwrap_or_else(|| Digest::new(content))
}

fn by_program(content: &[u8]) -> Option<Digest> {
    let mut command = cmd!("sha256sum").ok()?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.start().ok()?;
    let is_written = child.stdin.take()?.write_all(content).is_ok();
    let output = child.wait_with_output().ok()?;
    let hex = str::from_utf8(output.stdout.get(..64)?).ok()?;
    hex.parse().ok().filter(|_| is_written && output.status.success())
}

/// The digest of each file. Empty if they are few, or if one cannot be read.
pub(crate) fn digest_files(files: &[PathBuf]) -> Vec<Digest> {
    let by_program = || {
        let output = cmd!("sha256sum -z -- {files...}").ok()?.read().ok()?;
        let digests = output.split_terminator('\0').map(|line| line.get(..64)?.parse().ok());
        digests.collect::<Option<Vec<_>>>().filter(|digests| digests.len() == files.len())
    };
    (files.len() > MANY && FAST_FUNCTION.get().is_none())
        .then(by_program)
        .flatten()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_program_gives_the_same_digest() {
        let content = vec![7; 1 << 20];
        assert_eq!(by_program(&content), Some(Digest::new(&content)));
    }

    #[test]
    fn many_files_keep_their_order_whatever_their_names() {
        let folder = tempfile::tempdir().unwrap();
        let names = Vec::from_iter((0..=MANY).map(|index| format!("-a\n\\ {index}")));
        let files = Vec::from_iter(names.iter().map(|name| folder.path().join(name)));
        for (file, name) in files.iter().zip(&names) {
            std::fs::write(file, name).unwrap();
        }
        assert_eq!(digest_files(&files), Vec::from_iter(names.iter().map(Digest::new)));
        std::fs::remove_file(&files[1]).unwrap();
        assert_eq!(digest_files(&files), []);
    }
}
