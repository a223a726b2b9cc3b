//! The compile cache on disk: blobs named by their content, and entries named by a key.
//!
//! Every file is replaced in one step and checked when read, and a missing or damaged one is a
//! miss. So builds can share it. Pruning waits until none is using it.

mod prune;

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::SystemTime,
};

use gpu_core::{Error, Result, digest::Digest, vars};
use serde::{Serialize, de::DeserializeOwned};

pub use self::prune::{Limits, Usage};
use crate::{env, files, store::Store};

#[derive(Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// `None` if the user turned it off.
    pub fn locate(store: &Store) -> Option<Self> {
        match env::path(vars::CACHE) {
            Some(_) if !env::is_on(vars::CACHE) => None,
            Some(folder) => Some(Self::at(&folder)),
            None => Some(Self::at(&store.root().join("cache"))),
        }
    }

    pub fn at(folder: &Path) -> Self {
        // A subfolder of our own, so that pruning never meets a file of the user's.
        Self { root: folder.join("kernels-v1") }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Marks the cache as in use until the file is dropped. Fails if it cannot be written.
    pub fn enter(&self) -> Result<File> {
        let file = self.lock_file()?;
        // On a file system with no locks, a build still survives losing a file.
        let _ = file.lock_shared();
        Ok(file)
    }

    fn lock_file(&self) -> Result<File> {
        fs_err::create_dir_all(&self.root)?;
        Ok(fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.root.join("lock"))?
            .into())
    }

    pub fn put_blob(&self, content: &[u8]) -> Result<Digest> {
        let digest = digest(content);
        files::write_atomically(&self.path("blobs", &digest), content)?;
        Ok(digest)
    }

    /// Whether the blob is there, without reading it.
    pub fn has_blob(&self, digest: &Digest) -> bool {
        open(&self.path("blobs", digest)).is_some()
    }

    pub fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        read(&self.path("blobs", digest)).filter(|content| self::digest(content) == *digest)
    }

    pub fn put_entry(&self, key: &Digest, entry: &impl Serialize) -> Result<()> {
        let json = to_json(entry)?;
        let content = format!("{}\n{json}", digest(json.as_bytes()));
        Ok(files::write_atomically(&self.path("entries", key), content.as_bytes())?)
    }

    pub fn entry<T: DeserializeOwned>(&self, key: &Digest) -> Option<T> {
        let content = String::from_utf8(read(&self.path("entries", key))?).ok()?;
        let (checksum, json) = content.split_once('\n')?;
        (digest(json.as_bytes()).as_str() == checksum).then(|| serde_json::from_str(json).ok())?
    }

    fn path(&self, kind: &str, name: &Digest) -> PathBuf {
        self.root.join(kind).join(&name.as_str()[..2]).join(name.as_str())
    }
}

/// Cargo compiles a build script and its dependencies without optimisation, where hashing manages
/// some 20 MB a second. For anything large it is far quicker to ask the system's `sha256sum`.
pub fn digest(content: &[u8]) -> Digest {
    let by_program = || {
        let mut command = Command::new("sha256sum");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let written = child.stdin.take().map(|mut stdin| stdin.write_all(content));
        let output = child.wait_with_output().ok().filter(|it| it.status.success())?;
        written?.ok().and(str::from_utf8(output.stdout.get(..64)?).ok()?.parse().ok())
    };
    (content.len() > 64 << 10).then(by_program).flatten().unwrap_or_else(|| Digest::of(content))
}

/// JSON has no way to hold a path that is not UTF-8.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| {
        Error::input(format!("cannot record the build: {error}")).hint("use UTF-8 in file names")
    })
}

/// Marks the file as used, which is what pruning goes by.
fn open(path: &Path) -> Option<File> {
    let file = File::open(path).ok()?;
    let _ = file.set_modified(SystemTime::now());
    Some(file)
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    std::io::Read::read_to_end(&mut open(path)?, &mut content).ok()?;
    Some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_program_gives_the_same_digest() {
        let content = vec![7; 1 << 20];
        assert_eq!(digest(&content), Digest::of(&content));
    }
}
