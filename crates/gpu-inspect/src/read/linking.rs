//! Reads what a library or a program needs of the machine that loads it.

use std::io::Read;

use gpu_core::version::{GlibcVersion, Version};
use memchr::memmem;
use object::{LittleEndian as LE, ReadRef, elf, read::elf::SectionTable};

use super::{binary::Elf, nvidia, span::Span};
use crate::portability::LinkedBinary;

/// Each of NVIDIA's stubs says this when it is called, but for the driver's.
const STUB_WORDS: &[u8] = b"You are running using the stub version of";
const LARGEST_STUB: u64 = 1 << 20;

/// All but its name. Tables that cannot be read count as empty.
pub(super) fn read<'a, R: ReadRef<'a>>(
    sections: &SectionTable<'a, Elf, R>,
    tables: R,
    file: Span<'_>,
) -> LinkedBinary {
    let dynamic = sections.dynamic_table(LE, tables).ok();
    let texts = |tag| -> Vec<String> {
        let Some(dynamic) = &dynamic else { return Vec::new() };
        let tagged = dynamic.iter().filter(|entry| entry.tag == tag);
        let texts = tagged.filter_map(|entry| dynamic.string(entry).ok());
        texts.map(|text| String::from_utf8_lossy(text).replace(char::is_control, "?")).collect()
    };
    let soname = texts(elf::DT_SONAME).pop().unwrap_or_default();
    let lists = [texts(elf::DT_RPATH), texts(elf::DT_RUNPATH)].concat();
    let says_stub = || {
        let mut bytes = Vec::new();
        let is_read = file.take(LARGEST_STUB).read_to_end(&mut bytes).is_ok();
        is_read && memmem::find(&bytes, STUB_WORDS).is_some()
    };
    LinkedBinary {
        name: String::new(),
        glibc: newest_glibc(sections, tables),
        needs: texts(elf::DT_NEEDED),
        run_paths: lists.iter().flat_map(|list| list.split(':')).map(str::to_owned).collect(),
        is_driver_or_stub: nvidia::is_driver(&soname)
            || nvidia::is_cuda_library(&soname) && says_stub(),
        soname,
    }
}

fn newest_glibc<'a, R: ReadRef<'a>>(
    sections: &SectionTable<'a, Elf, R>,
    tables: R,
) -> Option<GlibcVersion> {
    let (mut libraries, link) = sections.gnu_verneed(LE, tables).ok()??;
    let (strings, mut newest) = (sections.strings(LE, tables, link).ok()?, None);
    while let Ok(Some((_, mut versions))) = libraries.next() {
        while let Ok(Some(version)) = versions.next() {
            let name = version.name(LE, strings).ok().and_then(|name| str::from_utf8(name).ok());
            newest = newest.max(name.and_then(glibc_with));
        }
    }
    newest
}

/// The oldest glibc that has this symbol version.
fn glibc_with(name: &str) -> Option<GlibcVersion> {
    match name.strip_prefix("GLIBC_")? {
        "ABI_DT_RELR" => Some(Version::new(2, 36)),
        number => Version::leading(number),
    }
    .map(GlibcVersion)
}
