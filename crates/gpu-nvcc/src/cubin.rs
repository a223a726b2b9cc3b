//! Reads from a cubin what ptxas does not report.

use std::collections::BTreeMap;

use gpu_core::digest::Digest;
use object::{Object, ObjectSection};

/// The attributes that `__launch_bounds__` and a required block size become.
const BLOCK_SIZE_ATTRIBUTES: [u8; 2] = [0x05, 0x10];

/// The format of an attribute whose second half-word is the length of what follows.
const WITH_PAYLOAD: u8 = 4;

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
