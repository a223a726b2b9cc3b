//! Finds the device code in a file from its headers, since no version of cuobjdump reads it all.

mod binary;
mod container;
mod cubin;
mod embedded;
mod error;
mod fatbin;
mod limits;
mod linking;
mod lz4;
pub(crate) mod nvidia;
mod payload;
mod ptx;
mod span;
mod walk;

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, Read, Seek},
    ops::Range,
    path::Path,
};

use gpu_core::{Error, Result};

use self::{
    error::ReadError,
    span::Span,
    walk::{PartCollector, PartLocation},
};
use crate::{
    contents::{Container, ContainerEntry, FileContents, FileFormat, FilePart},
    portability::LinkedBinary,
};

/// Reads what `source` holds. `name` stands for it in the names of parts and in errors.
pub fn read(name: &str, source: impl Read + Seek) -> Result<FileContents> {
    collect(name, source, PartCollector::default())
}

fn collect(
    name: &str,
    source: impl Read + Seek,
    mut walk: PartCollector<'_>,
) -> Result<FileContents> {
    let source = RefCell::new(source);
    let file =
        Span::whole(&source).map_err(|error| ReadError::Unreadable(error).into_error(name))?;
    let format = walk.visit(file, &PartLocation::top(name))?.ok_or_else(|| {
        Error::input(format!("`{name}` is not a kind of file that holds GPU code")).hint(
            "name a fatbin, cubin or PTX file, a 64-bit ELF object, library or executable, \
             an archive or a wheel",
        )
    })?;
    Ok(FileContents { name: name.to_owned(), format, parts: walk.parts, binaries: walk.binaries })
}

pub fn read_file(path: &Path) -> Result<FileContents> {
    let name = path.display().to_string();
    read(&name, open(path).map_err(|error| ReadError::Unreadable(error).into_error(&name))?)
}

/// Gives `visitor` each container that has kernels, and the bytes of its part from there on.
pub fn visit_containers(
    path: &Path,
    mut visitor: impl FnMut(&FilePart, &Container, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let name = path.display().to_string();
    let file = open(path).map_err(|error| ReadError::Unreadable(error).into_error(&name))?;
    let mut walk = PartCollector::default();
    walk.visitor = Some(&mut visitor);
    collect(&name, file, walk).map(drop)
}

/// Gives `visitor` each library and program that has kernels, and its bytes.
pub fn visit_binaries(
    path: &Path,
    mut visitor: impl FnMut(&LinkedBinary, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let name = path.display().to_string();
    let file = open(path).map_err(|error| ReadError::Unreadable(error).into_error(&name))?;
    let mut walk = PartCollector::default();
    walk.binary_visitor = Some(&mut visitor);
    collect(&name, file, walk).map(drop)
}

/// Where the file has fatbins that a driver can load as they are.
///
/// Those with no kernel, those yet to be device-linked and those among plain data are left out.
pub fn fatbin_ranges(path: &Path) -> Result<Vec<Range<u64>>> {
    let parts = read_file(path)?.parts;
    if let Some(part) = parts.iter().find(|part| part.zipped) {
        return Err(Error::input(format!("`{}` is inside a wheel", part.name))
            .hint("unpack the wheel first"));
    }
    let fatbins = parts
        .into_iter()
        .filter(|part| !matches!(part.format, FileFormat::Cubin | FileFormat::Ptx))
        .flat_map(|part| part.containers)
        .filter(|container| container.entries != [ContainerEntry::Bitcode]);
    let loadable =
        fatbins.filter(|fatbin| fatbin.has_kernels && !fatbin.relocatable && !fatbin.embedded);
    Ok(loadable.map(|fatbin| fatbin.bytes).collect())
}

/// Checks the file's type first, since opening a named pipe would wait for a writer.
fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}
