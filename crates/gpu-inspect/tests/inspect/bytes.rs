//! Builds the smallest files of each format that the reader has to accept.

use std::io::{Cursor, Write};

use gpu_core::{
    arch::{Arch, Variant},
    version::Version,
};
use gpu_inspect::FileContents;
use zip::{ZipWriter, write::SimpleFileOptions};

pub(crate) const OBJECT: u16 = 1;
pub(crate) const EXECUTABLE: u16 = 2;
pub(crate) const LIBRARY: u16 = 3;

pub(crate) fn read(bytes: &[u8]) -> gpu_core::Result<FileContents> {
    gpu_inspect::read("file", Cursor::new(bytes))
}

/// Overwrites `width` bytes with a little-endian number.
pub(crate) fn patch(mut bytes: Vec<u8>, at: usize, width: usize, value: u64) -> Vec<u8> {
    bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    bytes
}

/// A header of 64 bytes, from the offset, width and value of each field that is not zero.
fn header(fields: &[(usize, usize, usize)]) -> Vec<u8> {
    fields
        .iter()
        .fold(vec![0; 64], |bytes, &(at, width, value)| patch(bytes, at, width, value as u64))
}

pub(crate) fn elf(file_type: u16, sections: &[(&str, &[u8])]) -> Vec<u8> {
    let names: String = sections.iter().map(|(name, _)| format!("\0{name}")).collect();
    let names = format!("\0.shstrtab{names}\0");
    let (mut body, mut table, mut name_at) = (Vec::new(), vec![0; 64], 1);
    for (name, bytes) in [(".shstrtab", names.as_bytes())].iter().chain(sections) {
        let (kind, link) = match *name {
            ".symtab" => (2, 1),
            ".shstrtab" | ".dynstr" => (3, 0),
            ".dynamic" => (6, 2),
            ".dynsym" => (11, 2),
            _ => (1, 0),
        };
        let place = [(24, 8, 64 + body.len()), (32, 8, bytes.len())];
        let flags = if *name == ".rodata" { 2 } else { 0 };
        let fields =
            [(0, 4, name_at), (4, 4, kind), (8, 8, flags), place[0], place[1], (40, 4, link)];
        table.extend(header(&fields));
        name_at += name.len() + 1;
        body.extend(*bytes);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let mut head = header(&[
        (16, 2, file_type.into()),
        (18, 2, 62),
        (20, 4, 1),
        (40, 8, 64 + body.len()),
        (58, 2, 64),
        (60, 2, table.len() / 64),
        (62, 2, 1),
    ]);
    head[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    [head, body, table].concat()
}

/// A shared library with a soname and one exported symbol.
pub(crate) fn named_library(soname: &str, export: &str, fatbins: &[u8]) -> Vec<u8> {
    let names = format!("\0{soname}\0{export}\0");
    let dynamic = patch(patch(vec![0; 32], 0, 8, 14), 8, 8, 1);
    let symbols = [(24, 4, soname.len() as u64 + 2), (28, 1, 0x11), (30, 2, 1)]
        .into_iter()
        .fold(vec![0; 48], |bytes, (at, width, value)| patch(bytes, at, width, value));
    let tables = [(".dynstr", names.as_bytes()), (".dynamic", &dynamic), (".dynsym", &symbols)];
    elf(LIBRARY, &[&tables[..], &[(".nv_fatbin", fatbins)]].concat())
}

/// What a cubin defines, with the `st_info` of such a global symbol.
pub(crate) enum DefinedSymbol {
    Kernel = 0x12,
    Data = 0x11,
}

/// A cubin as that toolkit lays it out. `filler` bytes come before the toolkit's note.
pub(crate) fn cubin(toolkit: &str, sm: u32, symbol: DefinedSymbol, filler: usize) -> Vec<u8> {
    let release: Version = toolkit.parse().unwrap();
    let (abi, version, flags, note) = match (release.major, sm) {
        (..13, ..100) => (7, release.major * 10 + release.minor, sm, String::new()),
        _ => (8, 1, sm << 8, format!("Cuda compilation tools, release {toolkit}, V{toolkit}.1")),
    };
    let symbols = patch(patch(vec![0; 48], 28, 1, symbol as u64), 30, 2, 1);
    let filler = vec![7; filler];
    let sections =
        [(".symtab", &*symbols), (".debug_frame", &*filler), (".note.nv.tkinfo", note.as_bytes())];
    let fields = [(8, 1, abi), (18, 2, 190), (20, 4, version), (48, 4, flags)];
    let file = elf(EXECUTABLE, &sections);
    fields.iter().fold(file, |bytes, &(at, width, value)| patch(bytes, at, width, value.into()))
}

pub(crate) fn ptx_text(isa: &str, arch: &str) -> Vec<u8> {
    format!(
        "// made by a test\n.version {isa}\n.target sm_{arch}\n.visible .entry k() {{ ret; }}\n"
    )
    .into_bytes()
}

/// An uncompressed entry of a fatbin.
pub(crate) fn entry(kind: usize, arch: &str, payload: &[u8]) -> Vec<u8> {
    let Arch { sm, variant } = arch.parse().unwrap();
    let flags = match variant {
        Variant::Plain => 0x11,
        Variant::Specific => 0x10_0011,
        Variant::Family => 0x20_0011,
    };
    let sizes = [(4, 4, 64), (8, 8, payload.len())];
    let fields = [(0, 2, kind), sizes[0], sizes[1], (28, 4, sm.0 as usize), (40, 8, flags)];
    [&header(&fields), payload].concat()
}

pub(crate) fn sass(toolkit: &str, arch: &str) -> Vec<u8> {
    entry(2, arch, &cubin(toolkit, arch.parse::<Arch>().unwrap().sm.0, DefinedSymbol::Kernel, 0))
}

pub(crate) fn ptx(isa: &str, arch: &str) -> Vec<u8> {
    entry(1, arch, &ptx_text(isa, arch))
}

pub(crate) fn zstd(entry: &[u8]) -> Vec<u8> {
    compressed(entry, 0x80, &zstd::bulk::compress(&entry[64..], 1).unwrap())
}

/// One run of literals is a valid block.
pub(crate) fn lz4(entry: &[u8]) -> Vec<u8> {
    let extra = entry.len() - 64 - 15;
    let length = [vec![0xf0], vec![0xff; extra / 255], vec![(extra % 255) as u8]].concat();
    compressed(entry, 0x20, &[&length, &entry[64..]].concat())
}

fn compressed(entry: &[u8], flag: u8, stored: &[u8]) -> Vec<u8> {
    let padded = stored.len().next_multiple_of(8);
    let mut bytes = [&entry[..64], stored].concat();
    bytes.resize(64 + padded, 0);
    bytes[41] |= flag;
    let sizes = [(8, 8, padded), (16, 4, stored.len()), (56, 8, entry.len() - 64)];
    sizes.iter().fold(bytes, |bytes, &(at, width, value)| patch(bytes, at, width, value as u64))
}

pub(crate) fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    let size = (entries.len() as u64).to_le_bytes();
    [b"\x50\xed\x55\xba\x01\x00\x10\x00", &size[..], &entries].concat()
}

pub(crate) fn object(fatbins: &[u8]) -> Vec<u8> {
    elf(OBJECT, &[(".nv_fatbin", fatbins)])
}

pub(crate) fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = b"!<arch>\n".to_vec();
    for (name, member) in members {
        bytes.extend(format!("{:<48}{:<10}`\n", format!("{name}/"), member.len()).bytes());
        bytes.extend(*member);
        bytes.resize(bytes.len().next_multiple_of(2), b'\n');
    }
    bytes
}

pub(crate) fn wheel(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut wheel = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, member) in members {
        wheel.start_file(*name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        wheel.write_all(member).unwrap();
    }
    wheel.finish().unwrap().into_inner()
}
