//! Finds device code that is kept as plain data, as by `include_bytes!`, from how each kind starts.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use memchr::memmem;

use super::{
    binary,
    container::MAX_EMPTY_IMAGE_SIZE,
    cubin,
    error::ReadError,
    fatbin,
    limits::LimitCounter,
    payload::Payload,
    span::{Span, head},
};
use crate::contents::Container;

#[derive(Clone, Copy)]
enum CodeKind {
    Fatbin,
    Cubin,
    Ptx,
}

const SIGNATURES: [(&[u8], CodeKind); 3] = [
    (&fatbin::MAGIC, CodeKind::Fatbin),
    (binary::MAGIC, CodeKind::Cubin),
    (b".version", CodeKind::Ptx),
];

/// The containers in `data` that have kernels.
pub(super) fn containers(
    data: Span<'_>,
    limits: &mut LimitCounter,
) -> Result<Vec<Container>, ReadError> {
    let mut containers: Vec<Container> = Vec::new();
    let mut read_up_to = 0;
    for (offset, kind) in find_signatures(data, limits)? {
        let Some((_, rest)) = data.split_at(offset) else { continue };
        // The images of a fatbin have signatures too.
        if rest.range().start < read_up_to {
            continue;
        }
        match read_container(kind, rest, limits) {
            Ok(container) => {
                read_up_to = container.bytes.end;
                containers.push(Container { embedded: true, ..container });
            }
            // Other data can start in the same way.
            Err(ReadError::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
    }
    containers.retain(|container| container.has_kernels);
    Ok(containers)
}

fn find_signatures(
    mut data: Span<'_>,
    limits: &mut LimitCounter,
) -> Result<BTreeMap<u64, CodeKind>, ReadError> {
    const STEP: u64 = 256 << 10;
    const MAX_SIGNATURE_LEN: usize = 8;
    let (mut found, mut window, mut window_start) = (BTreeMap::new(), Vec::new(), 0);
    while data.by_ref().take(STEP).read_to_end(&mut window)? > 0 {
        for (signature, kind) in SIGNATURES {
            for at in memmem::find_iter(&window, signature) {
                limits.count_header()?;
                found.insert(window_start + at as u64, kind);
            }
        }
        window_start += window.drain(..window.len().saturating_sub(MAX_SIGNATURE_LEN)).len() as u64;
    }
    Ok(found)
}

/// The container that `rest` starts with.
fn read_container(
    kind: CodeKind,
    rest: Span<'_>,
    limits: &mut LimitCounter,
) -> Result<Container, ReadError> {
    let size = match kind {
        CodeKind::Fatbin => return Ok(fatbin::first_container(rest, limits)?.0),
        CodeKind::Cubin => cubin::size(&head(rest, cubin::HEADER_SIZE)?)?,
        CodeKind::Ptx => ptx_size(rest)?,
    };
    let image = rest.slice(0, size).ok_or_else(|| ReadError::damaged("it ends too early"))?;
    let mut container = Container::empty(image.range());
    match kind {
        CodeKind::Ptx => container.add_ptx(Payload::plain(image))?,
        _ => container.add_cubin(Payload::plain(image), None, limits)?,
    }
    Ok(container)
}

/// PTX does not state its size. This is as much of it as shows whether it has kernels: up to a NUL,
/// or to the next module, since Rust's strings lie one after another.
fn ptx_size(rest: Span<'_>) -> io::Result<u64> {
    let text = head(rest, MAX_EMPTY_IMAGE_SIZE + 1)?;
    let next_module = memmem::find_iter(&text, b".version").find(|at| *at > 0);
    let end = [memchr::memchr(0, &text), next_module].into_iter().flatten().min();
    Ok(end.unwrap_or(text.len()) as u64)
}
