//! Walks the headers of fatbins that lie one after another.
//!
//! NVIDIA does not document the layout. It is little-endian, and the same from CUDA 12.2 to 13.5.

use std::io::{self, BufReader, Read};

use gpu_core::arch::{Arch, Sm, Variant};

use super::{error::ReadError, limits::LimitCounter, payload::Payload, span::Span};
use crate::contents::{Compression, Container, ContainerEntry};

pub(super) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// After the magic: version 1, and the header's size.
const LAYOUT: [u8; 4] = [1, 0, CONTAINER_HEADER as u8, 0];
const CONTAINER_HEADER: usize = 16;
/// The size of the fixed part of an entry's header. Options and names may follow it.
const ENTRY_HEADER: usize = 64;
/// A compressed size is stored in 32 bits.
const MAX_IMAGE_SIZE: u64 = u32::MAX as u64;

const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const KIND_LTO_IR: u64 = 8;
const KIND_CONCATENATED: u64 = 256;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
/// Toolkits also set these flags, which do not change how an image is read or where it runs.
const FLAGS_HARMLESS: u64 = 0x100_00ff;
const FLAGS_KNOWN: u64 = FLAG_LZ4 | FLAG_ZSTD | FLAG_SPECIFIC | FLAG_FAMILY | FLAGS_HARMLESS;

pub(super) fn containers(
    mut rest: Span<'_>,
    limits: &mut LimitCounter,
) -> Result<Vec<Container>, ReadError> {
    let mut containers = Vec::new();
    while let Some(next) = skip_padding(rest)? {
        let (container, after) = first_container(next, limits)?;
        containers.push(container);
        rest = after;
    }
    Ok(containers)
}

/// The fatbin that `bytes` start with, and what follows it.
pub(super) fn first_container<'a>(
    bytes: Span<'a>,
    limits: &mut LimitCounter,
) -> Result<(Container, Span<'a>), ReadError> {
    limits.count_header()?;
    let at = bytes.range().start;
    let header = bytes.first::<CONTAINER_HEADER>()?;
    if header[..4] != MAGIC || header[4..8] != LAYOUT {
        return Err(ReadError::damaged(format!("no fatbin starts at byte {at}")));
    }
    let too_long = || ReadError::damaged(format!("the fatbin at byte {at} runs past the end"));
    let size = little_endian(&header[8..]);
    let entries = bytes.slice(CONTAINER_HEADER as u64, size).ok_or_else(too_long)?;
    let (whole, after) = bytes.split_at(CONTAINER_HEADER as u64 + size).ok_or_else(too_long)?;
    let mut container = Container::empty(whole.range());
    add_entries(&mut container, entries, limits)?;
    Ok((container, after))
}

/// Skips the zeroes with which linkers align each fatbin. Returns `None` if only zeroes are left.
fn skip_padding(span: Span<'_>) -> io::Result<Option<Span<'_>>> {
    for (offset, byte) in (0..).zip(BufReader::new(span).bytes()) {
        if byte? != 0 {
            return Ok(span.split_at(offset).map(|(_, rest)| rest));
        }
    }
    Ok(None)
}

fn add_entries(
    into: &mut Container,
    mut rest: Span<'_>,
    limits: &mut LimitCounter,
) -> Result<(), ReadError> {
    while rest.len() > 0 {
        limits.count_header()?;
        let at = rest.range().start;
        let (stored, after) = StoredEntry::parse(&rest.first()?, rest).ok_or_else(|| {
            ReadError::damaged(format!("the image at byte {at} has an impossible size"))
        })?;
        match stored.kind {
            KIND_LTO_IR => into.add_undecoded(ContainerEntry::LtoIr),
            KIND_CONCATENATED => into.add_undecoded(ContainerEntry::Concatenated),
            // A new flag may be a new encoding, or a new rule on where the image runs.
            _ if stored.flags & !FLAGS_KNOWN != 0 => into.add_undecoded(ContainerEntry::Unknown),
            KIND_PTX => into.add_ptx(stored.payload)?,
            KIND_CUBIN => into.add_cubin(stored.payload, Some(stored.arch), limits)?,
            _ => into.add_undecoded(ContainerEntry::Unknown),
        }
        rest = after;
    }
    Ok(())
}

/// An entry as its header describes it.
struct StoredEntry<'a> {
    kind: u64,
    flags: u64,
    arch: Arch,
    payload: Payload<'a>,
}

impl<'a> StoredEntry<'a> {
    /// The entry that `entries` starts with, and those after it. `None` if a size cannot be right.
    fn parse(header: &[u8; ENTRY_HEADER], entries: Span<'a>) -> Option<(Self, Span<'a>)> {
        let kind = little_endian(&header[..2]);
        let header_size = little_endian(&header[4..8]);
        let padded_size = little_endian(&header[8..16]);
        let compressed_size = little_endian(&header[16..20]);
        let sm = Sm(little_endian(&header[28..32]) as u32);
        let flags = little_endian(&header[40..48]);
        let size = little_endian(&header[56..]);

        let (_, after_header) = entries.split_at(header_size)?;
        let (padded, after) = after_header.split_at(padded_size)?;
        let compressed = |compression| {
            Some(Payload { stored: padded.slice(0, compressed_size)?, compression, size })
        };
        let payload = match kind {
            KIND_PTX | KIND_CUBIN if flags & FLAG_ZSTD != 0 => compressed(Compression::Zstd)?,
            KIND_PTX | KIND_CUBIN if flags & FLAG_LZ4 != 0 => compressed(Compression::Lz4)?,
            _ => Payload::plain(padded),
        };
        let variant = if flags & FLAG_SPECIFIC != 0 {
            Variant::Specific
        } else if flags & FLAG_FAMILY != 0 {
            Variant::Family
        } else {
            Variant::Plain
        };
        let possible = header_size >= ENTRY_HEADER as u64 && payload.size <= MAX_IMAGE_SIZE;
        possible.then_some((Self { kind, flags, arch: Arch { sm, variant }, payload }, after))
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
