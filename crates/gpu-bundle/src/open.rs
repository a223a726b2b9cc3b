//! Opens a bundle, and checks every file of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_core::{
    Error,
    config::Platform,
    lock::{self, Lock, LockedToolkit},
    version::Version,
};
use gpu_host::lockfile::LockFile;
use gpu_process::{Cancel, TemporaryFolder};

use crate::{
    TestBuild, archive,
    manifest::{self, COMMAND, DATA, MANIFEST, Manifest, SANITIZER, SEAL, VERSION, file_digest},
    pack, relocate, unlisted,
};

/// A lock, and the entry of it that is in use.
#[derive(Clone)]
pub struct LockInUse {
    pub lock: Lock,
    pub toolkit: LockedToolkit,
}

/// A bundle whose every file has been checked.
pub struct Bundle {
    pub root: PathBuf,
    /// With absolute paths.
    pub build: TestBuild,
    pub min_driver: Version,
    /// The oldest that it runs on. `None` if nothing in it uses glibc.
    pub glibc: Option<Version>,
    command_version: String,
    platform: Platform,
    /// The manifest first.
    files: Vec<PathBuf>,
    /// The tar that it was unpacked from, if that is compressed.
    compressed: Option<PathBuf>,
    /// Keeps `root` from being removed, if it is temporary.
    pub(crate) _unpacked: Option<TemporaryFolder>,
    /// Where the tests find their data, if `root` has more of it than is listed.
    _clean_data: Option<TemporaryFolder>,
}

impl Bundle {
    /// `path` is a tar, or the folder that one was unpacked into.
    pub fn open(path: &Path, cancel: &Cancel) -> Result<Self> {
        if !path.exists() {
            return Err(Error::input(format!("the bundle {} does not exist", path.display()))
                .hint("make one with `cargo gpu build --bundle FILE`")
                .into());
        }
        let damaged = |why: String| {
            Error::check(format!("the bundle {} is damaged: {why}", path.display()))
                .hint("copy it again, or make it again with `cargo gpu build --bundle FILE`")
        };
        let unpacked = (!path.is_dir()).then(|| cancel.temporary_folder()).transpose()?;
        let root = fs_err::canonicalize(unpacked.as_ref().map_or(path, TemporaryFolder::path))?;
        let mut entries = Vec::new();
        if unpacked.is_some() {
            entries = archive::unpack(fs_err::File::open(path)?, &root)?.map_err(damaged)?;
        }

        let Manifest { platform, files, mut build, min_driver, glibc, command_version, .. } =
            manifest::read(&root)?.map_err(damaged)?;
        for (file, digest) in &files {
            if !archive::is_inside(file)
                || file_digest(&root.join(file)).ok().as_ref() != Some(digest)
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
        unlisted::refuse_code(&root, &files)?;
        let clean_data = unlisted::clean_data(&root, &files, cancel)?;
        let data_root =
            fs_err::canonicalize(clean_data.as_ref().map_or(&*root, TemporaryFolder::path))?;
        build.origin.root = data_root.join(DATA);
        build
            .origin
            .files
            .extend(files.iter().flat_map(|it| it.strip_prefix(DATA)).map(Into::into));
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
                *place = if place.starts_with(DATA) { &data_root } else { &root }.join(&place);
            }
        }
        let compressed = archive::is_compressed(path).then(|| path.to_owned());
        Ok(Self {
            root,
            build,
            min_driver,
            glibc,
            command_version,
            platform,
            files,
            compressed,
            _unpacked: unpacked,
            _clean_data: clean_data,
        })
    }

    /// Fails if it was made for another kind of machine.
    pub fn lock_in_use(&self) -> Result<LockInUse> {
        if self.platform != Platform::detect()? {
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

    /// `None` if the command that it carries is of this version. Otherwise a copy of this program,
    /// made in `folder`, since two versions need not understand each other.
    pub fn replacement_command(&self, folder: &Path) -> Result<Option<PathBuf>> {
        if self.command_version == VERSION {
            return Ok(None);
        }
        if self.platform != Platform::detect()? {
            let (version, platform) = (&self.command_version, self.platform.name());
            let error =
                Error::input(format!("the bundle is from cargo gpu {version}, for {platform}"));
            return Err(error
                .hint("make it again with this version, or send it with that one")
                .into());
        }
        let file = folder.join(COMMAND);
        pack::copy_this_program(&file)?;
        Ok(Some(file))
    }

    /// Writes it as a compressed tar.
    pub fn write(&self, mut to: impl std::io::Write) -> Result<()> {
        match &self.compressed {
            Some(tar) => Ok(std::io::copy(&mut fs_err::File::open(tar)?, &mut to).map(drop)?),
            None => archive::write(&self.root, &self.files, to),
        }
    }
}
