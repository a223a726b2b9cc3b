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
    cubin, fatbin,
    fault::Fault,
    host,
    limits::{Budget, MAX_NESTING, TableReader},
    payload::Payload,
    ptx,
    span::{Span, head},
};
use crate::contents::{BinaryName, Container, FileFormat, FilePart};

/// A wheel's member above this size is expanded into a temporary file.
const MOST_IN_MEMORY: usize = 4 << 20;
const LONGEST_NAME: usize = 256;

/// The kind of a file, as its first bytes tell it.
enum Signature {
    Fatbin,
    Cubin,
    Ptx,
    Host,
    Archive,
    ThinArchive,
    Zip,
}

impl Signature {
    fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            _ if head.starts_with(&fatbin::MAGIC) => Self::Fatbin,
            _ if cubin::is_cubin(head) => Self::Cubin,
            _ if head.starts_with(host::MAGIC) => Self::Host,
            _ if head.starts_with(&archive::MAGIC) => Self::Archive,
            _ if head.starts_with(&archive::THIN_MAGIC) => Self::ThinArchive,
            _ if head.starts_with(b"PK\x03\x04") => Self::Zip,
            _ if ptx::header(head).is_some() => Self::Ptx,
            _ => return None,
        })
    }
}

/// The file or member that is being read.
pub(super) struct PartPlace {
    name: String,
    binary: BinaryName,
    depth: usize,
    zipped: bool,
}

impl PartPlace {
    pub(super) fn top(name: &str) -> Self {
        Self { name: name.to_owned(), binary: binary_name(name, name), depth: 0, zipped: false }
    }

    /// The name is cut and cleaned, since it comes from the file and goes to a terminal.
    fn member(&self, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        let path = name.replace(char::is_control, "?");
        let name = format!("{}({path})", self.name);
        Self { binary: binary_name(&name, &path), name, depth: self.depth + 1, zipped: self.zipped }
    }

    /// Puts this place's name into an error.
    fn with_name<T>(&self, result: Result<T, impl Into<Fault>>) -> Result<T> {
        result.map_err(|fault| fault.into().into_error(&self.name))
    }
}

fn binary_name(whole: &str, path: &str) -> BinaryName {
    let file_name = path.rsplit_once('/').map_or(path, |(_, file_name)| file_name);
    BinaryName { whole: whole.to_owned(), file_name: file_name.to_owned() }
}

#[derive(Default)]
pub(super) struct PartCollector {
    budget: Budget,
    pub(super) parts: Vec<FilePart>,
}

impl PartCollector {
    /// Collects the parts of `file`. `None` if it has no format that holds device code.
    pub(super) fn visit(
        &mut self,
        file: Span<'_>,
        place: &PartPlace,
    ) -> Result<Option<FileFormat>> {
        let Some(signature) = Signature::of(&place.with_name(head(file, ptx::HEAD))?) else {
            return Ok(None);
        };
        let budget = &mut self.budget;
        let mut bare = Container::empty(file.range());
        let (format, containers) = match signature {
            Signature::Host => place.with_name(host::read(file, budget))?,
            Signature::Fatbin => {
                (FileFormat::Fatbin, place.with_name(fatbin::containers(file, budget))?)
            }
            Signature::Cubin => {
                place.with_name(bare.add_cubin(Payload::plain(file), None, budget))?;
                (FileFormat::Cubin, vec![bare])
            }
            Signature::Ptx => {
                place.with_name(bare.add_ptx(Payload::plain(file)))?;
                (FileFormat::Ptx, vec![bare])
            }
            _ if place.depth == MAX_NESTING => {
                let what = format!("archives are nested more than {MAX_NESTING} deep");
                return Err(Fault::OverLimit(what).into_error(&place.name));
            }
            Signature::Archive => return self.archive(file, place).map(Some),
            Signature::Zip => return self.wheel(file, place).map(Some),
            Signature::ThinArchive => {
                return Err(Error::input(format!("`{}` is a thin archive", place.name))
                    .hint("it only names its objects: inspect those, as `ar t` lists them"));
            }
        };
        if !containers.is_empty() {
            let (name, binary) = (place.name.clone(), place.binary.clone());
            self.parts.push(FilePart { name, format, zipped: place.zipped, containers, binary });
        }
        Ok(Some(format))
    }

    fn archive(&mut self, file: Span<'_>, place: &PartPlace) -> Result<FileFormat> {
        let tables = &TableReader::new(file);
        for member in place.with_name(ArchiveFile::parse(tables))?.members() {
            place.with_name(self.budget.count_members(1))?;
            let member = place.with_name(member)?;
            let place = PartPlace { binary: place.binary.clone(), ..place.member(member.name()) };
            let (offset, size) = member.file_range();
            let bytes = file.slice(offset, size).ok_or(Fault::damaged("it ends too early"));
            self.visit(place.with_name(bytes)?, &place)?;
        }
        Ok(FileFormat::Archive)
    }

    fn wheel(&mut self, file: Span<'_>, place: &PartPlace) -> Result<FileFormat> {
        let mut wheel = place.with_name(self.open_wheel(file))?;
        for index in 0..wheel.len() {
            let mut member = place.with_name(wheel.by_index(index))?;
            let place = PartPlace { zipped: true, ..place.member(member.name_raw()) };
            let start = place.with_name(head(&mut member, ptx::HEAD))?;
            if Signature::of(&start).is_some() {
                let size = member.size();
                let expanded = RefCell::new(place.with_name(expand(start.chain(member), size))?);
                self.visit(place.with_name(Span::whole(&expanded))?, &place)?;
            }
        }
        Ok(FileFormat::Wheel)
    }

    /// Checks the wheel's directory against the limits before anything is expanded.
    fn open_wheel<'a>(&mut self, file: Span<'a>) -> Result<ZipArchive<BufReader<Span<'a>>>, Fault> {
        let wheel = ZipArchive::new(BufReader::new(file))?;
        self.budget.count_members(wheel.len() as u64)?;
        for index in 0..wheel.len() {
            self.budget.count_expanded(wheel.by_index_data(index)?.size())?;
        }
        Ok(wheel)
    }
}

/// Copies a member out, since a deflated one cannot seek and ELF has its section table at the end.
fn expand(member: impl Read, size: u64) -> Result<SpooledTempFile, Fault> {
    // Asking for one byte more makes zip verify the checksum, and reveals a false size.
    let mut member = BufReader::with_capacity(64 << 10, member.take(size + 1));
    let mut expanded = SpooledTempFile::new(MOST_IN_MEMORY);
    while let bytes @ [_, ..] = member.fill_buf()? {
        let count = bytes.len();
        expanded.write_all(bytes).map_err(Fault::NoTempSpace)?;
        member.consume(count);
    }
    if member.get_ref().limit() != 1 {
        return Err(Fault::damaged("its size is not the one that the wheel states"));
    }
    Ok(expanded)
}
