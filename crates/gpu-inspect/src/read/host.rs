//! Finds the fatbins in an object, a shared library or an executable.

use object::{
    LittleEndian as LE, elf,
    read::elf::{FileHeader, SectionHeader},
};

use super::{
    fatbin,
    fault::Fault,
    limits::{Budget, TableReader},
    span::Span,
};
use crate::contents::{Container, FileFormat};

/// How a 64-bit little-endian ELF file starts. CUDA has no other kind of ELF host.
pub(super) const MAGIC: &[u8] = b"\x7fELF\x02\x01";

pub(super) fn read(
    file: Span<'_>,
    budget: &mut Budget,
) -> Result<(FileFormat, Vec<Container>), Fault> {
    let tables = &TableReader::new(file);
    let header = elf::FileHeader64::<LE>::parse(tables)?;
    let sections = header.sections(LE, tables)?;
    let format = match header.e_type(LE) {
        elf::ET_REL => FileFormat::Object,
        // A position-independent executable has a library's type, and also names its loader.
        elf::ET_DYN if sections.section_by_name(LE, b".interp").is_none() => {
            FileFormat::SharedLibrary
        }
        _ => FileFormat::Executable,
    };
    let mut containers = Vec::new();
    for section in sections.iter() {
        let relocatable = match sections.section_name(LE, section)? {
            b".nv_fatbin" => false,
            // A linked program still carries the input of its device link, and never runs it.
            b"__nv_relfatbin" if format == FileFormat::Object => true,
            _ => continue,
        };
        let Some((offset, size)) = section.file_range(LE) else { continue };
        let fatbins = file
            .slice(offset, size)
            .ok_or_else(|| Fault::damaged("its section of device code runs past the end"))?;
        for mut container in fatbin::containers(fatbins, budget)? {
            container.relocatable |= relocatable;
            containers.push(container);
        }
    }
    Ok((format, containers))
}
