//! Limits on the work that one file can cause, counting all of its members together.

use std::{cell::Cell, ops::Range};

use object::{ReadCache, ReadRef};

use super::{error::ReadError, span::Span};

/// How deep archives and wheels may lie inside one another.
pub(super) const MAX_NESTING: usize = 4;
const MAX_MEMBERS: u64 = 200_000;
const MAX_HEADERS: u64 = 500_000;
const MAX_EXPANDED_GIB: u64 = 16;
/// The tables of one ELF file or archive, which have to be in memory.
const MAX_TABLE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct LimitCounter {
    members: u64,
    headers: u64,
    expanded: u64,
}

impl LimitCounter {
    pub(super) fn count_members(&mut self, count: u64) -> Result<(), ReadError> {
        self.members = self.members.saturating_add(count);
        self.check()
    }

    /// Counts a container or an image.
    pub(super) fn count_header(&mut self) -> Result<(), ReadError> {
        self.headers += 1;
        self.check()
    }

    pub(super) fn count_expanded(&mut self, bytes: u64) -> Result<(), ReadError> {
        self.expanded = self.expanded.saturating_add(bytes);
        self.check()
    }

    fn check(&self) -> Result<(), ReadError> {
        let what = if self.members > MAX_MEMBERS {
            format!("it has more than {MAX_MEMBERS} members")
        } else if self.headers > MAX_HEADERS {
            format!("it has more than {MAX_HEADERS} containers and images")
        } else if self.expanded > MAX_EXPANDED_GIB << 30 {
            format!("it expands to more than {MAX_EXPANDED_GIB} GiB")
        } else {
            return Ok(());
        };
        Err(ReadError::OverLimit(what))
    }
}

/// Limits what the `object` crate reads. Its own cache would allocate any size that fits the file.
pub(super) struct TableReader<'a> {
    cache: ReadCache<Span<'a>>,
    left: Cell<u64>,
}

impl<'a> TableReader<'a> {
    pub(super) fn new(span: Span<'a>) -> Self {
        Self { cache: ReadCache::new(span), left: Cell::new(MAX_TABLE_BYTES) }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.left.set(self.left.get().checked_sub(bytes).ok_or(())?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a TableReader<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let bytes = self.cache.read_bytes_at_until(range, delimiter)?;
        self.spend(bytes.len() as u64)?;
        Ok(bytes)
    }
}
