//! Bundles: one tar that holds a build's tests and this command, to run where there is no Rust.

pub(crate) mod archive;
mod pack;
mod suite;

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::{
    Error,
    config::Platform,
    digest::{Digest, Hasher},
    lock,
    version::Version,
};
use gpu_host::lockfile::LockFile;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(crate) use self::{
    pack::pack,
    suite::{Module, Program, SMOKE, Suite},
};
use crate::{origin::Pins, run::interrupt};

const FORMAT: u32 = 1;
pub(crate) const MANIFEST: &str = "bundle.json";
/// The manifest has the hash of every other file, and this has the manifest's.
const SEAL: &str = "bundle.sha256";
const COMMAND: &str = "cargo-gpu";
const SANITIZER: &str = "compute-sanitizer";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Manifest {
    format: u32,
    platform: Platform,
    pub(crate) min_driver: Version,
    /// `None` if nothing in it uses glibc.
    pub(crate) glibc: Option<Version>,
    files: BTreeMap<PathBuf, Digest>,
    #[serde(flatten)]
    suite: Suite,
}

/// A bundle whose every file has been checked.
pub(crate) struct Bundle {
    pub(crate) root: PathBuf,
    /// With absolute paths.
    pub(crate) suite: Suite,
    platform: Platform,
    /// The manifest first.
    files: Vec<PathBuf>,
    _unpacked: Option<TempDir>,
}

impl Bundle {
    /// `path` is a tar, or the folder that one was unpacked into.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Err(Error::input(format!("the bundle {} does not exist", path.display()))
                .hint("make one with `cargo gpu build --bundle FILE`")
                .into());
        }
        let damaged = |why: String| {
            Error::check(format!("the bundle {} is damaged: {why}", path.display()))
                .hint("copy it again, or make it again with `cargo gpu build --bundle FILE`")
        };
        let unpacked = (!path.is_dir()).then(interrupt::scratch_folder).transpose()?;
        let root = fs_err::canonicalize(unpacked.as_ref().map_or(path, TempDir::path))?;
        let mut entries = Vec::new();
        if unpacked.is_some() {
            entries = archive::unpack(fs_err::File::open(path)?, &root)?.map_err(damaged)?;
        }

        let Manifest { platform, files, mut suite, .. } = read_manifest(&root)?.map_err(damaged)?;
        for (file, digest) in &files {
            if !archive::is_inside(file)
                || digest_of(&root.join(file)).ok().as_ref() != Some(digest)
            {
                return Err(damaged(format!("{} is missing or was altered", file.display())).into());
            }
        }
        let files: Vec<_> =
            [MANIFEST.into(), SEAL.into()].into_iter().chain(files.into_keys()).collect();
        let (modules, programs) =
            (suite.modules.iter().map(|it| &it.file), suite.programs.iter().map(|it| &it.file));
        if let Some(stray) =
            entries.iter().chain(modules).chain(programs).find(|it| !files.contains(it))
        {
            return Err(damaged(format!("it has no hash for {}", stray.display())).into());
        }
        let (modules, programs) = (
            suite.modules.iter_mut().map(|it| &mut it.file),
            suite.programs.iter_mut().map(|it| &mut it.file),
        );
        modules.chain(programs).for_each(|file| *file = root.join(&file));
        Ok(Self { root, suite, platform, files, _unpacked: unpacked })
    }

    /// Fails if it was made for another kind of machine.
    pub(crate) fn pins(&self) -> Result<Pins> {
        if self.platform != Platform::host()? {
            return Err(Error::machine(format!("the bundle is for {}", self.platform.name()))
                .hint("build it on a machine of this one's kind")
                .into());
        }
        let file = LockFile::read(&self.root.join(lock::FILE_NAME))?;
        let lock = file
            .ok_or_else(|| Error::check("the bundle has no gpu.lock").hint("make it again"))?
            .lock;
        let locked = lock.toolkit(Some(self.suite.toolkit), self.platform)?.clone();
        Ok(Pins { lock, locked })
    }

    pub(crate) fn sanitizer(&self) -> Option<PathBuf> {
        let file = Path::new(SANITIZER).join(SANITIZER);
        self.files.contains(&file).then(|| self.root.join(file))
    }

    /// Writes it as a compressed tar.
    pub(crate) fn write(&self, to: impl std::io::Write) -> Result<()> {
        archive::write(&self.root, &self.files, to)
    }
}

/// The inner error says how it is damaged.
fn read_manifest(root: &Path) -> Result<Result<Manifest, String>, Error> {
    let Ok(json) = std::fs::read(root.join(MANIFEST)) else {
        return Ok(Err(format!("it has no {MANIFEST}")));
    };
    let format = serde_json::from_slice::<serde_json::Value>(&json)
        .ok()
        .and_then(|it| it["format"].as_u64());
    if std::fs::read_to_string(root.join(SEAL)).ok() != Some(seal(&json)) {
        return Ok(Err(format!("{MANIFEST} was altered")));
    }
    if let Some(newer) = format.filter(|format| *format > FORMAT.into()) {
        return Err(Error::input(format!("the bundle has format {newer}, from a newer cargo gpu"))
            .hint(format!("unpack it, and run its own ./{COMMAND}")));
    }
    Ok(serde_json::from_slice(&json).map_err(|error| format!("{MANIFEST} cannot be read: {error}")))
}

/// As `sha256sum` writes it.
fn seal(manifest: &[u8]) -> String {
    format!("{}  {MANIFEST}\n", Digest::of(manifest))
}

fn digest_of(path: &Path) -> std::io::Result<Digest> {
    let (mut file, mut hasher) = (fs_err::File::open(path)?, Hasher::default());
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
