//! Finds the device code in a file from its headers, since no version of cuobjdump reads it all.

mod container;
mod cubin;
mod fatbin;
mod fault;
mod host;
mod limits;
mod lz4;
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
    fault::Fault,
    span::Span,
    walk::{Place, Walk},
};
use crate::{Contents, Format};

/// What `source` holds. Parts and errors call it `name`.
pub fn read(name: &str, source: impl Read + Seek) -> Result<Contents> {
    let source = RefCell::new(source);
    let file = Span::whole(&source).map_err(|error| Fault::Unreadable(error).about(name))?;
    let mut walk = Walk::default();
    let format = walk.visit(file, &Place::top(name))?.ok_or_else(|| {
        Error::input(format!("`{name}` is not a kind of file that holds GPU code")).hint(
            "name a fatbin, cubin or PTX file, a 64-bit ELF object, library or executable, \
             an archive or a wheel",
        )
    })?;
    Ok(Contents { name: name.to_owned(), format, parts: walk.parts })
}

pub fn read_file(path: &Path) -> Result<Contents> {
    let name = path.display().to_string();
    read(&name, open(path).map_err(|error| Fault::Unreadable(error).about(&name))?)
}

/// Where the file has fatbins that a driver can load as they are.
///
/// Those with no kernel, and those yet to be device-linked, are left out.
pub fn fatbin_ranges(path: &Path) -> Result<Vec<Range<u64>>> {
    let parts = read_file(path)?.parts;
    if let Some(part) = parts.iter().find(|part| part.zipped) {
        return Err(Error::input(format!("`{}` is inside a wheel", part.name))
            .hint("unpack the wheel first"));
    }
    let fatbins = parts
        .into_iter()
        .filter(|part| !matches!(part.format, Format::Cubin | Format::Ptx))
        .flat_map(|part| part.containers);
    Ok(fatbins.filter(|it| it.has_kernels && !it.relocatable).map(|it| it.bytes).collect())
}

/// Looks first, since opening a named pipe waits for a writer.
fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}
