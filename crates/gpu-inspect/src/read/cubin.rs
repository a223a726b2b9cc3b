//! Reads a cubin: an ELF file of SASS.

use std::io::Read;

use gpu_core::{arch::Sm, version::Version};
use memchr::memmem;
use object::{
    LittleEndian as LE, elf,
    read::elf::{FileHeader, Sym},
};

use super::{error::ReadError, limits::LimitCounter, payload::Payload, span::head};

type Elf = elf::FileHeader64<LE>;

pub(super) const HEADER_SIZE: usize = size_of::<Elf>();
/// CUDA 13 uses this ABI for every target, and CUDA 12 from sm_100 on.
const ABI_WITH_NOTE: u8 = 8;

pub(super) struct CubinHeader {
    /// `None` under an ABI that this reader does not know.
    pub(super) sm: Option<Sm>,
    /// `None` if the cubin does not say.
    pub(super) toolkit: Option<Version>,
    pub(super) relocatable: bool,
}

pub(super) fn is_cubin(head: &[u8]) -> bool {
    Elf::parse(head).is_ok_and(|header| header.e_machine(LE) == elf::EM_CUDA)
}

/// Where the cubin that starts with `head` ends, which is with the last of its tables.
pub(super) fn size(head: &[u8]) -> Result<u64, ReadError> {
    if !is_cubin(head) {
        return Err(ReadError::damaged("an image of SASS is not a cubin"));
    }
    let header = Elf::parse(head)?;
    let end = |offset: u64, count: u16, size: u16| {
        offset.saturating_add(u64::from(count) * u64::from(size))
    };
    let sections = end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE));
    let segments = end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE));
    Ok(sections.max(segments))
}

pub(super) fn read(
    cubin: Payload<'_>,
    limits: &mut LimitCounter,
) -> Result<CubinHeader, ReadError> {
    let mut decoded = cubin.open()?;
    let head = head(&mut decoded, HEADER_SIZE)?;
    if size(&head)? > cubin.size {
        return Err(ReadError::damaged("a cubin ends before its tables do"));
    }
    let header = Elf::parse(&*head)?;
    let [old_sm, new_sm, ..] = header.e_flags(LE).0.to_le_bytes();
    let (sm, toolkit) = match header.e_ident.abi_version {
        // CUDA 12.9 writes 129 in place of ELF's own version, which is 1.
        ..ABI_WITH_NOTE => {
            let code = Some(header.e_version(LE)).filter(|code| *code > 1);
            (Some(old_sm), code.map(|code| Version::new(code / 10, code % 10)))
        }
        ABI_WITH_NOTE => (Some(new_sm), noted_toolkit(decoded, limits)?),
        _ => (None, None),
    };
    let relocatable = header.e_type(LE) == elf::ET_REL;
    Ok(CubinHeader { sm: sm.map(|sm| Sm(sm.into())), toolkit, relocatable })
}

/// The toolkit that `.note.nv.tkinfo` names first: the linker, if one ran, and else ptxas.
///
/// The note lies before the code, and the section table lies after it. So searching for the note's
/// text decodes far less of a compressed image than going through the table would.
fn noted_toolkit(
    mut decoded: impl Read,
    limits: &mut LimitCounter,
) -> Result<Option<Version>, ReadError> {
    const LEAD: &[u8] = b"Cuda compilation tools, release ";
    const STEP: u64 = 8 << 10;
    const OVERLAP: usize = 2 * LEAD.len();
    let mut window = Vec::with_capacity(OVERLAP + STEP as usize);
    while decoded.by_ref().take(STEP).read_to_end(&mut window)? > 0 {
        limits.count_expanded(STEP)?;
        let release = memmem::find(&window, LEAD).and_then(|at| {
            let rest = &window[at + LEAD.len()..];
            str::from_utf8(&rest[..memchr::memchr(b',', rest)?]).ok()?.parse().ok()
        });
        if release.is_some() {
            return Ok(release);
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(None)
}

pub(super) fn defines_function(cubin: &[u8]) -> Result<bool, ReadError> {
    let symbols = Elf::parse(cubin)?.sections(LE, cubin)?.symbols(LE, cubin, elf::SHT_SYMTAB)?;
    let is_function =
        |symbol: &elf::Sym64<LE>| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE);
    // A cubin with no symbol table may still have kernels.
    Ok(symbols.is_empty() || symbols.iter().any(is_function))
}
