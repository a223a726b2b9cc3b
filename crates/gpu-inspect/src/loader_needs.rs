//! What an ELF file asks of the dynamic loader.

use std::path::{Path, PathBuf};

use object::{
    Endianness, elf,
    read::elf::{Dyn, ElfFile64},
};

#[derive(Debug, Default)]
pub struct LoaderNeeds {
    pub libraries: Vec<String>,
    /// Searched before `LD_LIBRARY_PATH`. The loader ignores it in a file that has a `runpath`.
    pub rpath: Vec<PathBuf>,
    /// Searched after `LD_LIBRARY_PATH`.
    pub runpath: Vec<PathBuf>,
}

impl LoaderNeeds {
    /// `None` if it is not linked dynamically. `$ORIGIN` stands for the folder of `file`.
    pub fn parse(bytes: &[u8], file: &Path) -> Option<Self> {
        let image = ElfFile64::<Endianness>::parse(bytes).ok()?;
        let (endian, sections) = (image.endian(), image.elf_section_table());
        let (entries, strings) = sections.dynamic(endian, bytes).ok()??;
        let strings = sections.strings(endian, bytes, strings).ok()?;
        let texts = |tag| -> Vec<String> {
            let tagged = entries.iter().filter(|entry| entry.d_tag(endian) == tag);
            let texts = tagged.filter_map(|entry| entry.string(endian, strings).ok());
            texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect()
        };
        let own_folder = file.parent()?.to_string_lossy();
        let folders = |tag| -> Vec<PathBuf> {
            let list = texts(tag).join(":").replace("${ORIGIN}", "$ORIGIN");
            let list = list.replace("$ORIGIN", &own_folder);
            std::env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
        };
        let runpath = folders(elf::DT_RUNPATH);
        let rpath = if runpath.is_empty() { folders(elf::DT_RPATH) } else { Vec::new() };
        Some(Self { libraries: texts(elf::DT_NEEDED), rpath, runpath })
    }
}
