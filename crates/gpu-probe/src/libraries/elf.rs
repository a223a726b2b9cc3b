//! Reads facts from a library's file, which is mapped since it may be huge. Runs in the child.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use memchr::memmem;
use memmap2::Mmap;
use object::{
    Endianness, Object, ObjectSection, elf,
    read::elf::{Dyn, ElfFile64},
};

/// The folders that a library names for what it loads.
#[derive(Debug, Default)]
pub(super) struct EmbeddedFolders {
    /// Searched before `LD_LIBRARY_PATH`.
    pub rpath: Vec<PathBuf>,
    /// Searched after `LD_LIBRARY_PATH`.
    pub runpath: Vec<PathBuf>,
}

pub(super) fn embedded_folders(file: &Path) -> Option<EmbeddedFolders> {
    let origin = file.parent()?.to_str()?;
    read(file, |elf| {
        let (endian, sections) = (elf.endian(), elf.elf_section_table());
        let (entries, strings) = sections.dynamic(endian, elf.data()).ok()??;
        let strings = sections.strings(endian, elf.data(), strings).ok()?;
        let folders = |tag| {
            let entry = entries.iter().find(|entry| entry.d_tag(endian) == tag)?;
            let list = String::from_utf8_lossy(entry.string(endian, strings).ok()?);
            let list = list.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin);
            Some(std::env::split_paths(&list).collect())
        };
        // The loader ignores an RPATH in a file that has a RUNPATH.
        Some(match folders(elf::DT_RUNPATH) {
            Some(runpath) => EmbeddedFolders { rpath: Vec::new(), runpath },
            None => EmbeddedFolders { rpath: folders(elf::DT_RPATH)?, runpath: Vec::new() },
        })
    })
}

/// The first dotted number that follows `marker` in the read-only data.
pub(super) fn number_after(file: &Path, marker: &str) -> Option<String> {
    read(file, |elf| {
        let data = elf.section_by_name(".rodata")?.data().ok()?;
        memmem::find_iter(data, marker).find_map(|start| {
            let rest = data[start + marker.len()..].iter().copied().map(char::from);
            let number: String = rest.take_while(|c| c.is_ascii_digit() || *c == '.').collect();
            number.contains('.').then_some(number)
        })
    })
}

fn read<T>(file: &Path, look: impl FnOnce(&ElfFile64<'_, Endianness>) -> Option<T>) -> Option<T> {
    // SAFETY: the loader has mapped this same file into this process, which therefore relies
    // already on nobody rewriting it.
    let map = unsafe { Mmap::map(&File::open(file).ok()?) }.ok()?;
    look(&ElfFile64::parse(&*map).ok()?)
}
