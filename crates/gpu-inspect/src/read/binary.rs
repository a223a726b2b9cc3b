//! Finds the device code in an object, a shared library or an executable.

use object::{
    LittleEndian as LE, ReadRef, elf,
    read::elf::{FileHeader, SectionHeader, SectionTable, Sym},
};

use super::{
    embedded,
    error::ReadError,
    fatbin,
    limits::{LimitCounter, TableReader},
    linking, nvidia,
    span::Span,
};
use crate::{
    contents::{Container, FileFormat},
    portability::LinkedBinary,
};

/// How a 64-bit little-endian ELF file starts. CUDA has no other kind of ELF host.
pub(super) const MAGIC: &[u8] = b"\x7fELF\x02\x01";

pub(super) type Elf = elf::FileHeader64<LE>;

pub(super) struct BinaryCode {
    pub(super) format: FileFormat,
    pub(super) containers: Vec<Container>,
    pub(super) is_nvidia_library: bool,
    /// `None` for an object.
    pub(super) linked: Option<LinkedBinary>,
}

pub(super) fn read(file: Span<'_>, limits: &mut LimitCounter) -> Result<BinaryCode, ReadError> {
    let tables = &TableReader::new(file);
    let header = Elf::parse(tables)?;
    let sections = header.sections(LE, tables)?;
    let format = match header.e_type(LE) {
        elf::ET_REL => FileFormat::Object,
        // A position-independent executable has a library's type, and also names its loader.
        elf::ET_DYN if sections.section_by_name(LE, b".interp").is_none() => {
            FileFormat::SharedLibrary
        }
        _ => FileFormat::Executable,
    };
    let is_nvidia_library =
        format == FileFormat::SharedLibrary && detect_nvidia_library(&sections, tables);
    let mut containers =
        if sections.is_empty() { embedded::containers(file, limits)? } else { Vec::new() };
    for section in sections.iter() {
        let Some((offset, size)) = section.file_range(LE) else { continue };
        let bytes = || {
            file.slice(offset, size)
                .ok_or_else(|| ReadError::damaged("a section runs past the end"))
        };
        match sections.section_name(LE, section)? {
            b".nv_fatbin" => containers.extend(fatbin::containers(bytes()?, limits)?),
            b"__nv_relfatbin" if format == FileFormat::Object => {
                let unlinked = fatbin::containers(bytes()?, limits)?.into_iter();
                containers.extend(unlinked.map(|fatbin| Container { relocatable: true, ..fatbin }));
            }
            // A linked program still carries the input of its device link, and never runs it.
            b"__nv_relfatbin" => {}
            // NVIDIA's libraries choose among the images in their data for the GPU at hand.
            _ if is_data(section) && !is_nvidia_library => {
                containers.extend(embedded::containers(bytes()?, limits)?);
            }
            _ => {}
        }
    }
    let linked = (format != FileFormat::Object).then(|| linking::read(&sections, tables, file));
    Ok(BinaryCode { format, containers, is_nvidia_library, linked })
}

fn is_data(section: &elf::SectionHeader64<LE>) -> bool {
    let flags = section.sh_flags(LE);
    section.sh_type(LE) == elf::SHT_PROGBITS
        && flags.contains(elf::SHF_ALLOC)
        && !flags.contains(elf::SHF_EXECINSTR)
}

fn detect_nvidia_library<'a, R: ReadRef<'a>>(
    sections: &SectionTable<'a, Elf, R>,
    tables: R,
) -> bool {
    let soname = sections.dynamic_table(LE, tables).ok().and_then(|dynamic| {
        let entry = dynamic.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
        str::from_utf8(dynamic.string(entry).ok()?).ok()
    });
    nvidia::is_nvidia_library(soname.unwrap_or_default(), || {
        let symbols = sections.symbols(LE, tables, elf::SHT_DYNSYM).ok()?;
        let exports =
            symbols.iter().filter(|symbol| !symbol.is_undefined(LE) && !symbol.is_local());
        exports.map(|symbol| str::from_utf8(symbols.symbol_name(LE, symbol).ok()?).ok()).collect()
    })
}
