//! Knows a piece of device code by its bytes, wherever a linker or a build script has put it.

use std::{collections::BTreeSet, io::Read, path::Path};

use gpu_core::{
    Result,
    digest::{Digest, Hasher},
    image::Image,
};
use gpu_inspect::FileFormat;
use memchr::memmem;
use serde::{Deserialize, Serialize};

/// PTX is known from here on, since that is where it can be found among a program's data.
const PTX_START: &[u8] = b".version";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    pub digest: Digest,
    /// Nothing marks the end of PTX among other data, so a search has to know its length.
    pub ptx_length: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CodeFormat {
    Fatbin,
    Cubin,
    Ptx,
}

/// A fatbin, cubin or PTX text that has kernels.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceCode {
    pub fingerprint: Fingerprint,
    pub format: CodeFormat,
    /// The first that it holds.
    pub image: Option<Image>,
    /// As linkers name it: `libk.a(k.o)`.
    pub place: String,
    /// The file name of the program or library that it is a part of.
    pub binary: String,
    /// Whether CUDA's runtime loads it by itself, as it does the code of an object.
    pub is_registered: bool,
    /// Whether it is yet to be device-linked.
    pub is_relocatable: bool,
}

/// Finds the device code in a file, less that of NVIDIA's shared libraries. `keep` gets the bytes
/// of each. PTX among other data is recognised only if it is one of `known`.
pub fn find(
    file: &Path,
    known: &BTreeSet<Fingerprint>,
    mut keep: impl FnMut(&DeviceCode, &[u8]) -> Result<()>,
) -> Result<Vec<DeviceCode>> {
    let mut found = Vec::new();
    let longest_ptx = known.iter().filter_map(|known| known.ptx_length).max().unwrap_or(0);
    gpu_inspect::visit_containers(file, |part, container, rest| {
        if part.is_nvidia_library {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let length = container.bytes.end - container.bytes.start;
        rest.take(length).read_to_end(&mut bytes)?;
        let format = match part.format {
            FileFormat::Ptx => CodeFormat::Ptx,
            _ if bytes.starts_with(PTX_START) => CodeFormat::Ptx,
            _ if bytes.starts_with(b"\x7fELF") => CodeFormat::Cubin,
            _ => CodeFormat::Fatbin,
        };
        let fingerprint = match format {
            CodeFormat::Ptx if container.embedded => {
                rest.take(longest_ptx.saturating_sub(length)).read_to_end(&mut bytes)?;
                let length = known_ptx_length(&bytes, known).unwrap_or(length);
                bytes.truncate(length as usize);
                ptx_fingerprint(&bytes)
            }
            CodeFormat::Ptx => ptx_fingerprint(&bytes),
            _ => Fingerprint { digest: gpu_cache::hashing::digest(&bytes), ptx_length: None },
        };
        let is_binary =
            !matches!(part.format, FileFormat::Fatbin | FileFormat::Cubin | FileFormat::Ptx);
        let code = DeviceCode {
            fingerprint,
            format,
            image: container.entries.iter().find_map(|entry| entry.image()),
            place: part.name.clone(),
            binary: part.binary.file_name.clone(),
            is_registered: is_binary && !container.embedded,
            is_relocatable: container.relocatable,
        };
        keep(&code, &bytes)?;
        found.push(code);
        Ok(())
    })?;
    Ok(found)
}

/// Empty if the file cannot be read, or is no kind that holds device code.
pub fn fingerprints(file: &Path) -> Vec<Fingerprint> {
    let found = find(file, &BTreeSet::new(), |_, _| Ok(())).unwrap_or_default();
    found.into_iter().map(|code| code.fingerprint).collect()
}

/// The part of PTX text that stays the same however it is embedded.
pub fn ptx_body(text: &[u8]) -> &[u8] {
    let text = text.split(|byte| *byte == 0).next().unwrap_or(text);
    text[memmem::find(text, PTX_START).unwrap_or(0)..].trim_ascii_end()
}

fn ptx_fingerprint(text: &[u8]) -> Fingerprint {
    let body = ptx_body(text);
    Fingerprint { digest: Digest::new(body), ptx_length: Some(body.len() as u64) }
}

/// The length of the longest known PTX that `data` starts with.
fn known_ptx_length(data: &[u8], known: &BTreeSet<Fingerprint>) -> Option<u64> {
    let lengths = BTreeSet::from_iter(known.iter().filter_map(|known| known.ptx_length));
    let (mut hasher, mut hashed, mut longest) = (Hasher::default(), 0, None);
    for length in lengths {
        let Some(more) = data.get(hashed..length as usize) else { break };
        hasher.update(more);
        hashed += more.len();
        if known
            .contains(&Fingerprint { digest: hasher.clone().finish(), ptx_length: Some(length) })
        {
            longest = Some(length);
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_is_found_whatever_follows_it_and_a_changed_one_is_not() {
        let [short, long] = [".version 8.8 a}", ".version 8.8 a} b}"];
        let file = |body| ptx_fingerprint(format!("// nvcc\n{body}\n\n\0").as_bytes());
        let known = BTreeSet::from([file(short), file(long)]);
        let length = |data: String| known_ptx_length(data.as_bytes(), &known);
        assert_eq!(length(format!("{short}other strings")), Some(short.len() as u64));
        assert_eq!(length(format!("{long}\n")), Some(long.len() as u64));
        assert_eq!(length(long.replace('a', "c")), None);
    }
}
