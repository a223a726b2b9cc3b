//! Opens a bundle, and checks every file of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::Platform, lock};
use gpu_host::lockfile::LockFile;
use tempfile::TempDir;

use super::{
    archive,
    manifest::{self, BundleManifest, MANIFEST, SANITIZER, SEAL, digest_of},
    relocate,
};
use crate::{host::machine::LockInUse, interrupt, test_build::TestBuild};

/// A bundle whose every file has been checked.
pub struct Bundle {
    pub root: PathBuf,
    /// With absolute paths.
    pub build: TestBuild,
    platform: Platform,
    /// The manifest first.
    files: Vec<PathBuf>,
    /// The tar that it was unpacked from, if that is compressed.
    compressed: Option<PathBuf>,
    /// Keeps `root` from being removed, if it is temporary.
    pub(super) _unpacked: Option<TempDir>,
}

impl Bundle {
    /// `path` is a tar, or the folder that one was unpacked into.
    pub fn open(path: &Path) -> Result<Self> {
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

        let BundleManifest { platform, files, mut build, .. } =
            manifest::read(&root)?.map_err(damaged)?;
        for (file, digest) in &files {
            if !archive::is_inside(file)
                || digest_of(&root.join(file)).ok().as_ref() != Some(digest)
            {
                return Err(damaged(format!("{} is missing or was altered", file.display())).into());
            }
        }
        let files: Vec<_> =
            [MANIFEST.into(), SEAL.into()].into_iter().chain(files.into_keys()).collect();
        let mut used: Vec<_> = build.modules.iter_mut().map(|module| &mut module.file).collect();
        used.extend(build.programs.iter_mut().map(|program| &mut program.file));
        for file in entries.iter_mut().chain(used) {
            if !files.contains(file) {
                return Err(damaged(format!("it has no hash for {}", file.display())).into());
            }
            *file = root.join(&file);
        }
        for program in &mut build.programs {
            if !program.cargo.library_folders.is_empty() && root.to_string_lossy().contains(':') {
                return Err(Error::machine(format!(
                    "libraries cannot be loaded from {}, which has `:` in its name",
                    root.display()
                ))
                .hint("unpack the bundle in another folder")
                .into());
            }
            for place in relocate::paths(program) {
                if !files.iter().any(|file| file.starts_with(&place)) {
                    return Err(damaged(format!("it has nothing at {}", place.display())).into());
                }
                *place = root.join(&place);
            }
        }
        let compressed = archive::is_compressed(path).then(|| path.to_owned());
        Ok(Self { root, build, platform, files, compressed, _unpacked: unpacked })
    }

    /// Fails if it was made for another kind of machine.
    pub fn lock_in_use(&self) -> Result<LockInUse> {
        if self.platform != Platform::host()? {
            return Err(Error::machine(format!("the bundle is for {}", self.platform.name()))
                .hint("build it on a machine of this one's kind")
                .into());
        }
        let file = LockFile::read(&self.root.join(lock::FILE_NAME))?;
        let lock = file
            .ok_or_else(|| Error::check("the bundle has no gpu.lock").hint("make it again"))?
            .lock;
        let toolkit = lock.toolkit(Some(self.build.toolkit), self.platform)?.clone();
        Ok(LockInUse { lock, toolkit })
    }

    pub fn sanitizer(&self) -> Option<PathBuf> {
        let file = Path::new(SANITIZER).join(SANITIZER);
        self.files.contains(&file).then(|| self.root.join(file))
    }

    /// Writes it as a compressed tar.
    pub fn write(&self, mut to: impl std::io::Write) -> Result<()> {
        match &self.compressed {
            Some(tar) => Ok(std::io::copy(&mut fs_err::File::open(tar)?, &mut to).map(drop)?),
            None => archive::write(&self.root, &self.files, to),
        }
    }
}
