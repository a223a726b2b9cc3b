//! Reads from a cubin what ptxas does not report.

use std::collections::BTreeMap;

use gpu_core::{digest::Digest, join};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind, read::elf::ElfFile64};

/// The attributes that `__launch_bounds__` and a required block size become.
const BLOCK_SIZE_ATTRIBUTES: [u8; 2] = [0x05, 0x10];

/// The format of an attribute whose second half-word is the length of what follows.
const WITH_PAYLOAD: u8 = 4;

/// Where `__constant__` and `__device__` variables have their initial values.
const DATA_SECTIONS: [&str; 2] = [".nv.constant3", ".nv.global.init"];

/// How the compiler names a string, which may hold the path of the source.
pub const STRING_PREFIXES: [&str; 2] = ["$str", "__unnamed_"];

/// Marks a kernel in a symbol's `st_other`.
const ENTRY: u8 = 0x10;

#[derive(Debug, Clone, Default)]
pub struct KernelSections {
    pub code_bytes: u64,
    pub most_threads: Option<u32>,
    /// Of its instructions, and of the constants that the compiler took out of them.
    pub code_hash: Option<Digest>,
}

/// By symbol.
pub fn read(cubin: &[u8]) -> object::Result<BTreeMap<String, KernelSections>> {
    let mut kernels = BTreeMap::<_, KernelSections>::new();
    let file = object::File::parse(cubin)?;
    let literals = file.sections().filter_map(|section| {
        Some((section.name().ok()?.strip_prefix(".nv.constant2.")?, section.data().ok()?))
    });
    let literals = BTreeMap::from_iter(literals);
    for section in file.sections() {
        let name = section.name()?;
        if let Some(symbol) = name.strip_prefix(".text.") {
            let kernel = kernels.entry(symbol.to_owned()).or_default();
            let literals = literals.get(symbol).copied().unwrap_or_default();
            kernel.code_bytes = section.size();
            kernel.code_hash = Some(Digest::new([section.data()?, literals].concat()));
        } else if let Some(symbol) = name.strip_prefix(".nv.info.") {
            kernels.entry(symbol.to_owned()).or_default().most_threads =
                most_threads(section.data()?);
        }
    }
    Ok(kernels)
}

/// Of what no one kernel's code holds: the initial values of variables, and the functions that are
/// compiled apart, as with `rdc` or `-G`.
pub fn common_hash(cubin: &[u8]) -> object::Result<Digest> {
    let (file, code) = (ElfFile64::<Endianness>::parse(cubin)?, read(cubin)?);
    let (mut variables, mut functions) = (Vec::new(), Vec::new());
    for symbol in file.symbols().filter(|symbol| symbol.kind() != SymbolKind::Section) {
        let Some(index) = symbol.section_index() else { continue };
        let (name, section) = (symbol.name()?, file.section_by_index(index)?);
        let is_string = STRING_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if DATA_SECTIONS.contains(&section.name()?) && !is_string {
            let value = section.data_range(symbol.address(), symbol.size())?;
            variables.push((section.name()?, symbol.address(), value.unwrap_or_default()));
        } else if symbol.elf_symbol().st_other.0 & ENTRY == 0 {
            functions.extend(code.get(name).and_then(|function| function.code_hash.as_ref()));
        }
    }
    // The order of symbols follows their names, and some of those depend on the folder.
    variables.sort();
    functions.sort();
    let values = Vec::from_iter(variables.into_iter().map(|(_, _, value)| Digest::new(value)));
    Ok(Digest::new(join(values.iter().chain(functions), " ")))
}

fn most_threads(mut attributes: &[u8]) -> Option<u32> {
    while let [format, attribute, low, high, rest @ ..] = attributes {
        let length = if *format == WITH_PAYLOAD { u16::from_le_bytes([*low, *high]) } else { 0 };
        let (payload, after) = rest.split_at_checked(length.into())?;
        if BLOCK_SIZE_ATTRIBUTES.contains(attribute) {
            let dimensions = payload.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
            return dimensions.reduce(u32::saturating_mul);
        }
        attributes = after;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launch_bound_is_found_among_other_attributes() {
        let others = [4, 0x37, 4, 0, 5, 5, 5, 5, 3, 0x19, 12, 0];
        let bound = [4, 5, 12, 0, 64, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0];
        assert_eq!(most_threads(&[&others[..], &bound].concat()), Some(128));
        assert_eq!(most_threads(&others), None);
        assert_eq!(most_threads(&bound[..9]), None);
    }
}
