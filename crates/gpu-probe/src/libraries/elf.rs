//! Reads facts from a library's file, which is mapped since it may be huge. Runs in the child.

use std::{fs::File, path::Path};

use gpu_inspect::LoaderNeeds;
use memchr::memmem;
use memmap2::Mmap;
use object::{Object, ObjectSection};

pub(super) fn loader_needs(file: &Path) -> Option<LoaderNeeds> {
    LoaderNeeds::parse(&map(file)?, file)
}

/// The first dotted number that follows `marker` in the read-only data.
pub(super) fn number_after(file: &Path, marker: &str) -> Option<String> {
    let bytes = map(file)?;
    let data = object::File::parse(&*bytes).ok()?.section_by_name(".rodata")?.data().ok()?;
    memmem::find_iter(data, marker).find_map(|start| {
        let rest = data[start + marker.len()..].iter().copied().map(char::from);
        let number: String = rest.take_while(|c| c.is_ascii_digit() || *c == '.').collect();
        number.contains('.').then_some(number)
    })
}

fn map(file: &Path) -> Option<Mmap> {
    // SAFETY: the loader has mapped this same file into this process, which therefore relies
    // already on nobody rewriting it.
    unsafe { Mmap::map(&File::open(file).ok()?) }.ok()
}
