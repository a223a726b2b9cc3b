//! How much one file may ask of the reader, at all its levels together.

use std::{cell::Cell, ops::Range};

use object::{ReadCache, ReadRef};

use super::{fault::Fault, span::Span};

/// Archives and wheels inside one another.
pub(super) const MAX_NESTING: usize = 4;
const MAX_MEMBERS: u64 = 200_000;
const MAX_HEADERS: u64 = 500_000;
const MAX_EXPANDED_GIB: u64 = 16;
/// The tables of one ELF file or archive, which have to be in memory.
const MAX_TABLE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Budget {
    members: u64,
    headers: u64,
    expanded: u64,
}

impl Budget {
    pub(super) fn members(&mut self, count: u64) -> Result<(), Fault> {
        spend(&mut self.members, count, MAX_MEMBERS, || {
            format!("it has more than {MAX_MEMBERS} members")
        })
    }

    /// Counts a container or an image.
    pub(super) fn header(&mut self) -> Result<(), Fault> {
        spend(&mut self.headers, 1, MAX_HEADERS, || {
            format!("it has more than {MAX_HEADERS} containers and images")
        })
    }

    pub(super) fn expand(&mut self, bytes: u64) -> Result<(), Fault> {
        spend(&mut self.expanded, bytes, MAX_EXPANDED_GIB << 30, || {
            format!("it expands to more than {MAX_EXPANDED_GIB} GiB")
        })
    }
}

fn spend(spent: &mut u64, more: u64, most: u64, what: impl Fn() -> String) -> Result<(), Fault> {
    *spent = spent.saturating_add(more);
    if *spent > most { Err(Fault::OverLimit(what())) } else { Ok(()) }
}

/// What `object` reads through. Its own cache allocates any size that fits inside the file.
pub(super) struct Tables<'a> {
    cache: ReadCache<Span<'a>>,
    left: Cell<u64>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(span: Span<'a>) -> Self {
        Self { cache: ReadCache::new(span), left: Cell::new(MAX_TABLE_BYTES) }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.left.set(self.left.get().checked_sub(bytes).ok_or(())?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a Tables<'_> {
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
