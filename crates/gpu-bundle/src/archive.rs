//! Tars of plain files, which unpack into their own folder and nowhere else.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use tar::{Archive, Builder, EntryType, HeaderMode};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// gzip, since every image and every host has it.
pub(crate) fn write(root: &Path, files: &[PathBuf], to: impl Write) -> Result<()> {
    let mut tar = Builder::new(GzEncoder::new(to, Compression::default()));
    tar.mode(HeaderMode::Deterministic);
    tar.sparse(false);
    for file in files {
        tar.append_path_with_name(root.join(file), file)?;
    }
    tar.into_inner()?.finish()?;
    Ok(())
}

/// A pipe is not looked at, since it can be read only once.
pub(crate) fn is_compressed(path: &Path) -> bool {
    let mut start = [0; 2];
    let mut read = || std::fs::File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == GZIP_MAGIC
}

/// Gives the files that it wrote. The inner error says what is wrong with the archive.
pub fn unpack(from: impl Read, folder: &Path) -> Result<Result<Vec<PathBuf>, String>> {
    let mut from = BufReader::new(from);
    let result = if from.fill_buf()?.starts_with(&GZIP_MAGIC) {
        unpack_tar(GzDecoder::new(from), folder)
    } else {
        unpack_tar(from, folder)
    };
    use io::ErrorKind::*;
    match result {
        Err(error)
            if matches!(
                error.kind(),
                StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied
            ) =>
        {
            Err(error.into())
        }
        result => Ok(result.map_err(|error| error.to_string())),
    }
}

/// No link is ever made, so a path that looks inside the folder is inside it.
fn unpack_tar(from: impl Read, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut archive, mut files) = (Archive::new(from), Vec::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path: PathBuf =
            entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
        match entry.header().entry_type() {
            _ if !is_inside(&path) => {
                return Err(io::Error::other(format!("{} is outside its folder", path.display())));
            }
            EntryType::Directory => continue,
            EntryType::Regular => {}
            _ => return Err(io::Error::other(format!("{} is not a plain file", path.display()))),
        }
        let target = folder.join(&path);
        fs_err::create_dir_all(target.parent().unwrap_or(folder))?;
        let mode = if entry.header().mode()? & 0o100 == 0 { 0o644 } else { 0o755 };
        let mut file = std::fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(target)?;
        if io::copy(&mut entry, &mut file)? != entry.size() {
            return Err(io::Error::other(format!("it ends in the middle of {}", path.display())));
        }
        files.push(path);
    }
    // gzip's checksum comes after the tar's end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(files)
}

pub(crate) fn is_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}
