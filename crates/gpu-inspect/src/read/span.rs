//! A range of a file that reads as a file of its own.

use std::{
    cell::RefCell,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

pub(super) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// Each copy has its own position, so a member can be read while its archive is being listed.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    source: &'a RefCell<dyn ReadSeek + 'a>,
    start: u64,
    len: u64,
    position: u64,
}

impl<'a> Span<'a> {
    pub(super) fn whole(source: &'a RefCell<dyn ReadSeek + 'a>) -> io::Result<Self> {
        let len = source.borrow_mut().seek(SeekFrom::End(0))?;
        Ok(Self { source, start: 0, len, position: 0 })
    }

    pub(super) fn len(self) -> u64 {
        self.len
    }

    /// Where this lies in the source.
    pub(super) fn range(self) -> Range<u64> {
        self.start..self.start + self.len
    }

    /// `None` unless the slice lies wholly inside this span.
    pub(super) fn slice(self, offset: u64, len: u64) -> Option<Self> {
        let fits = offset.checked_add(len)? <= self.len;
        fits.then(|| Self { start: self.start + offset, len, position: 0, ..self })
    }

    pub(super) fn split_at(self, offset: u64) -> Option<(Self, Self)> {
        Some((self.slice(0, offset)?, self.slice(offset, self.len - offset)?))
    }

    pub(super) fn first<const N: usize>(mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.len.saturating_sub(self.position);
        if left == 0 {
            return Ok(0);
        }
        let mut source = self.source.borrow_mut();
        source.seek(SeekFrom::Start(self.start + self.position))?;
        let count = (&mut *source).take(left).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Span<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position =
            position.ok_or_else(|| io::Error::other("it holds an offset that is out of range"))?;
        Ok(self.position)
    }
}

/// The first `most` bytes, or all that there are.
pub(super) fn head(reader: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most);
    reader.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
