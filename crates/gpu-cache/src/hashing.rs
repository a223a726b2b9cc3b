//! SHA-256 at a useful speed inside a build script.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use gpu_core::digest::Digest;

/// Above this many bytes, starting a program is quicker than hashing here.
const LARGE: usize = 64 << 10;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_program_gives_the_same_digest() {
        let content = vec![7; 1 << 20];
        assert_eq!(by_program(&content), Some(Digest::of(&content)));
    }
}
