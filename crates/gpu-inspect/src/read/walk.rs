//! Tells formats apart, and descends through archives and wheels to their parts.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Read, Write},
};

use gpu_core::{Error, Result};
use object::{archive, read::archive::ArchiveFile};
use tempfile::SpooledTempFile;
use zip::ZipArchive;

use super::{
    container::Builder,
    cubin, fatbin,
    fault::Fault,
    host,
    limits::{Budget, MAX_NESTING, Tables},
    payload::Payload,
    ptx,
    span::{Span, head},
};
use crate::{Container, Format, Part};

/// A wheel's member above this size is expanded into a temporary file.
const MOST_IN_MEMORY: usize = 4 << 20;
const LONGEST_NAME: usize = 256;

/// What the first bytes say.
#[derive(Clone, Copy)]
enum Signature {
    Leaf(Leaf),
    Archive,
    ThinArchive,
    Zip,
}

#[derive(Clone, Copy)]
enum Leaf {
    Fatbin,
    Cubin,
    Ptx,
    Host,
}

impl Signature {
    fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            _ if head.starts_with(&fatbin::MAGIC) => Self::Leaf(Leaf::Fatbin),
            _ if cubin::is_cubin(head) => Self::Leaf(Leaf::Cubin),
            _ if head.starts_with(host::MAGIC) => Self::Leaf(Leaf::Host),
            _ if head.starts_with(&archive::MAGIC) => Self::Archive,
            _ if head.starts_with(&archive::THIN_MAGIC) => Self::ThinArchive,
            _ if head.starts_with(b"PK\x03\x04") => Self::Zip,
            _ => ptx::header(head).map(|_| Self::Leaf(Leaf::Ptx))?,
        })
    }
}

/// Where the walk is.
pub(super) struct Place {
    name: String,
    depth: usize,
    zipped: bool,
}

impl Place {
    pub(super) fn top(name: &str) -> Self {
        Self { name: name.to_owned(), depth: 0, zipped: false }
    }

    /// A member's name comes from the file and goes to a terminal.
    fn member(&self, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        let name = format!("{}({})", self.name, name.replace(char::is_control, "?"));
        Self { name, depth: self.depth + 1, zipped: self.zipped }
    }

    fn blame<T>(&self, result: Result<T, impl Into<Fault>>) -> Result<T> {
        result.map_err(|fault| fault.into().about(&self.name))
    }
}

#[derive(Default)]
pub(super) struct Walk {
    budget: Budget,
    pub(super) parts: Vec<Part>,
}

impl Walk {
    /// Collects the parts of `file`. `None` if it has no format that holds device code.
    pub(super) fn visit(&mut self, file: Span<'_>, place: &Place) -> Result<Option<Format>> {
        let Some(signature) = Signature::of(&place.blame(head(file, ptx::HEAD))?) else {
            return Ok(None);
        };
        let format = match signature {
            Signature::Leaf(leaf) => {
                let (format, containers) = place.blame(self.leaf(leaf, file))?;
                if !containers.is_empty() {
                    let (name, zipped) = (place.name.clone(), place.zipped);
                    self.parts.push(Part { name, format, zipped, containers });
                }
                format
            }
            _ if place.depth == MAX_NESTING => {
                let what = format!("archives are nested more than {MAX_NESTING} deep");
                return Err(Fault::OverLimit(what).about(&place.name));
            }
            Signature::Archive => self.archive(file, place).map(|()| Format::Archive)?,
            Signature::Zip => self.wheel(file, place).map(|()| Format::Wheel)?,
            Signature::ThinArchive => {
                return Err(Error::input(format!("`{}` is a thin archive", place.name))
                    .hint("it only names its objects: inspect those, as `ar t` lists them"));
            }
        };
        Ok(Some(format))
    }

    fn leaf(&mut self, leaf: Leaf, file: Span<'_>) -> Result<(Format, Vec<Container>), Fault> {
        let mut bare = Builder::new(file.range());
        match leaf {
            Leaf::Host => host::read(file, &mut self.budget),
            Leaf::Fatbin => Ok((Format::Fatbin, fatbin::containers(file, &mut self.budget)?)),
            Leaf::Cubin => {
                bare.cubin(Payload::plain(file), None, &mut self.budget)?;
                Ok((Format::Cubin, vec![bare.finish()]))
            }
            Leaf::Ptx => {
                bare.ptx(Payload::plain(file))?;
                Ok((Format::Ptx, vec![bare.finish()]))
            }
        }
    }

    fn archive(&mut self, file: Span<'_>, place: &Place) -> Result<()> {
        let tables = &Tables::new(file);
        for member in place.blame(ArchiveFile::parse(tables))?.members() {
            place.blame(self.budget.members(1))?;
            let member = place.blame(member)?;
            let place = place.member(member.name());
            let (offset, size) = member.file_range();
            let bytes = file.slice(offset, size).ok_or(Fault::damaged("it ends too early"));
            self.visit(place.blame(bytes)?, &place)?;
        }
        Ok(())
    }

    fn wheel(&mut self, file: Span<'_>, place: &Place) -> Result<()> {
        let mut wheel = place.blame(self.open_wheel(file))?;
        for index in 0..wheel.len() {
            let mut member = place.blame(wheel.by_index(index))?;
            let place = Place { zipped: true, ..place.member(member.name_raw()) };
            let start = place.blame(head(&mut member, ptx::HEAD))?;
            if Signature::of(&start).is_some() {
                let size = member.size();
                let expanded = RefCell::new(place.blame(expand(start.chain(member), size))?);
                self.visit(place.blame(Span::whole(&expanded))?, &place)?;
            }
        }
        Ok(())
    }

    /// Holds the directory against the limits, so that nothing is expanded in vain.
    fn open_wheel<'a>(&mut self, file: Span<'a>) -> Result<ZipArchive<BufReader<Span<'a>>>, Fault> {
        let wheel = ZipArchive::new(BufReader::new(file))?;
        self.budget.members(wheel.len() as u64)?;
        for index in 0..wheel.len() {
            self.budget.expand(wheel.by_index_data(index)?.size())?;
        }
        Ok(wheel)
    }
}

/// A deflated member cannot seek, and an ELF file has its section table at the end.
fn expand(member: impl Read, size: u64) -> Result<SpooledTempFile, Fault> {
    // Reading past the stated end has the checksum checked, and shows up a false size.
    let mut member = BufReader::with_capacity(64 << 10, member.take(size + 1));
    let mut expanded = SpooledTempFile::new(MOST_IN_MEMORY);
    while let bytes @ [_, ..] = member.fill_buf()? {
        let count = bytes.len();
        expanded.write_all(bytes).map_err(Fault::NoScratch)?;
        member.consume(count);
    }
    match member.get_ref().limit() {
        1 => Ok(expanded),
        _ => Err(Fault::damaged("its size is not the one that the wheel states")),
    }
}
