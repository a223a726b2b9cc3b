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
    binary, cubin, embedded,
    error::ReadError,
    fatbin,
    limits::{LimitCounter, MAX_NESTING, TableReader},
    payload::Payload,
    ptx,
    span::{Span, head},
};
use crate::{
    contents::{BinaryName, Container, ContainerEntry, FileFormat, FilePart},
    portability::LinkedBinary,
};

/// A wheel's member above this size is expanded into a temporary file.
const MAX_IN_MEMORY: usize = 4 << 20;
const MAX_NAME_LEN: usize = 256;

/// The kind of a file, as its first bytes tell it.
enum Signature {
    Fatbin,
    Cubin,
    Ptx,
    Elf,
    /// A program or library for Windows or macOS.
    ForeignBinary,
    Bitcode,
    Archive,
    ThinArchive,
    Zip,
}

impl Signature {
    fn detect(head: &[u8]) -> Option<Self> {
        Some(match head {
            _ if head.starts_with(&fatbin::MAGIC) => Self::Fatbin,
            _ if cubin::is_cubin(head) => Self::Cubin,
            _ if head.starts_with(binary::MAGIC) => Self::Elf,
            [b'M', b'Z', ..] | [0xcf, 0xfa, 0xed, 0xfe, ..] => Self::ForeignBinary,
            [b'B', b'C', 0xc0, 0xde, ..] => Self::Bitcode,
            _ if head.starts_with(&archive::MAGIC) => Self::Archive,
            _ if head.starts_with(&archive::THIN_MAGIC) => Self::ThinArchive,
            _ if head.starts_with(b"PK\x03\x04") => Self::Zip,
            _ if ptx::header(head).is_some() => Self::Ptx,
            _ => return None,
        })
    }
}

/// The file or member that is being read.
pub(super) struct PartLocation {
    name: String,
    binary: BinaryName,
    depth: usize,
    zipped: bool,
}

impl PartLocation {
    pub(super) fn top(name: &str) -> Self {
        Self { name: name.to_owned(), binary: binary_name(name, name), depth: 0, zipped: false }
    }

    /// The name is cut and cleaned, since it comes from the file and goes to a terminal.
    fn member(&self, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_LEN)]);
        let path = name.replace(char::is_control, "?");
        let name = format!("{}({path})", self.name);
        Self { binary: binary_name(&name, &path), name, depth: self.depth + 1, zipped: self.zipped }
    }

    /// Puts this location's name into an error.
    fn with_name<T>(&self, result: Result<T, impl Into<ReadError>>) -> Result<T> {
        result.map_err(|error| error.into().into_error(&self.name))
    }
}

fn binary_name(whole: &str, path: &str) -> BinaryName {
    let file_name = path.rsplit_once('/').map_or(path, |(_, file_name)| file_name);
    BinaryName { whole: whole.to_owned(), file_name: file_name.to_owned() }
}

/// Gets a container that has kernels, and the bytes of its part from that container on.
pub(super) type ContainerVisitor<'a> =
    &'a mut dyn FnMut(&FilePart, &Container, &mut dyn Read) -> Result<()>;

/// Gets a library or a program that has kernels, and its bytes.
type BinaryVisitor<'a> = &'a mut dyn FnMut(&LinkedBinary, &mut dyn Read) -> Result<()>;

#[derive(Default)]
pub(super) struct PartCollector<'v> {
    pub(super) visitor: Option<ContainerVisitor<'v>>,
    pub(super) binary_visitor: Option<BinaryVisitor<'v>>,
    limits: LimitCounter,
    pub(super) parts: Vec<FilePart>,
    pub(super) binaries: Vec<LinkedBinary>,
}

impl PartCollector<'_> {
    /// Collects the parts of `file`. `None` if it has no format that holds device code.
    pub(super) fn visit(
        &mut self,
        file: Span<'_>,
        location: &PartLocation,
    ) -> Result<Option<FileFormat>> {
        let Some(signature) =
            Signature::detect(&location.with_name(head(file, ptx::MAX_HEADER_LEN))?)
        else {
            return Ok(None);
        };
        let limits = &mut self.limits;
        let mut bare = Container::empty(file.range());
        let mut is_nvidia_library = false;
        let (format, containers) = match signature {
            Signature::Elf => {
                let code = location.with_name(binary::read(file, limits))?;
                is_nvidia_library = code.is_nvidia_library;
                if let Some(linked) = code.linked {
                    let linked = LinkedBinary { name: location.name.clone(), ..linked };
                    if let Some(visitor) = &mut self.binary_visitor
                        && code.containers.iter().any(|container| container.has_kernels)
                    {
                        visitor(&linked, &mut { file })?;
                    }
                    self.binaries.push(linked);
                }
                (code.format, code.containers)
            }
            // These are read only as members, so that an archive is not judged without them.
            Signature::ForeignBinary | Signature::Bitcode if location.depth == 0 => {
                return Ok(None);
            }
            Signature::ForeignBinary => {
                (FileFormat::Executable, location.with_name(embedded::containers(file, limits))?)
            }
            Signature::Bitcode => {
                bare.add_undecoded(ContainerEntry::Bitcode);
                (FileFormat::Object, vec![bare])
            }
            Signature::Fatbin => {
                (FileFormat::Fatbin, location.with_name(fatbin::containers(file, limits))?)
            }
            Signature::Cubin => {
                location.with_name(bare.add_cubin(Payload::plain(file), None, limits))?;
                (FileFormat::Cubin, vec![bare])
            }
            Signature::Ptx => {
                location.with_name(bare.add_ptx(Payload::plain(file)))?;
                (FileFormat::Ptx, vec![bare])
            }
            _ if location.depth == MAX_NESTING => {
                let what = format!("archives are nested more than {MAX_NESTING} deep");
                return Err(ReadError::OverLimit(what).into_error(&location.name));
            }
            Signature::Archive => return self.archive(file, location).map(Some),
            Signature::Zip => return self.wheel(file, location).map(Some),
            Signature::ThinArchive => {
                return Err(Error::input(format!("`{}` is a thin archive", location.name)).hint(
                    "a thin archive holds only paths: inspect the objects that `ar t` lists",
                ));
            }
        };
        if !containers.is_empty() {
            let (name, binary) = (location.name.clone(), location.binary.clone());
            let part = FilePart {
                name,
                format,
                zipped: location.zipped,
                containers,
                binary,
                is_nvidia_library,
            };
            if let Some(visitor) = &mut self.visitor {
                for container in part.with_kernels() {
                    let rest = file.split_at(container.bytes.start - file.range().start);
                    rest.map_or(Ok(()), |(_, mut rest)| visitor(&part, container, &mut rest))?;
                }
            }
            self.parts.push(part);
        }
        Ok(Some(format))
    }

    fn archive(&mut self, file: Span<'_>, location: &PartLocation) -> Result<FileFormat> {
        let tables = &TableReader::new(file);
        for member in location.with_name(ArchiveFile::parse(tables))?.members() {
            location.with_name(self.limits.count_members(1))?;
            let member = location.with_name(member)?;
            let location =
                PartLocation { binary: location.binary.clone(), ..location.member(member.name()) };
            let (offset, size) = member.file_range();
            let bytes = file.slice(offset, size).ok_or(ReadError::damaged("it ends too early"));
            self.visit(location.with_name(bytes)?, &location)?;
        }
        Ok(FileFormat::Archive)
    }

    fn wheel(&mut self, file: Span<'_>, location: &PartLocation) -> Result<FileFormat> {
        let mut wheel = location.with_name(self.open_wheel(file))?;
        for index in 0..wheel.len() {
            let mut member = location.with_name(wheel.by_index(index))?;
            let location = PartLocation { zipped: true, ..location.member(member.name_raw()) };
            let start = location.with_name(head(&mut member, ptx::MAX_HEADER_LEN))?;
            if Signature::detect(&start).is_some() {
                let size = member.size();
                let expanded = RefCell::new(location.with_name(expand(start.chain(member), size))?);
                self.visit(location.with_name(Span::whole(&expanded))?, &location)?;
            }
        }
        Ok(FileFormat::Wheel)
    }

    /// Checks the wheel's directory against the limits before anything is expanded.
    fn open_wheel<'a>(
        &mut self,
        file: Span<'a>,
    ) -> Result<ZipArchive<BufReader<Span<'a>>>, ReadError> {
        let wheel = ZipArchive::new(BufReader::new(file))?;
        self.limits.count_members(wheel.len() as u64)?;
        for index in 0..wheel.len() {
            self.limits.count_expanded(wheel.by_index_data(index)?.size())?;
        }
        Ok(wheel)
    }
}

/// Copies a member out, since a deflated one cannot seek and ELF has its section table at the end.
fn expand(member: impl Read, size: u64) -> Result<SpooledTempFile, ReadError> {
    // Asking for one byte more makes zip verify the checksum, and reveals a false size.
    let mut member = BufReader::with_capacity(64 << 10, member.take(size + 1));
    let mut expanded = SpooledTempFile::new(MAX_IN_MEMORY);
    while let bytes @ [_, ..] = member.fill_buf()? {
        let count = bytes.len();
        expanded.write_all(bytes).map_err(ReadError::NoTempSpace)?;
        member.consume(count);
    }
    if member.get_ref().limit() != 1 {
        return Err(ReadError::damaged("its size differs from that in the wheel's directory"));
    }
    Ok(expanded)
}
