//! Asks one copy of a library which build it is. Runs in the child.

use std::{ffi::c_int, path::Path};

use gpu_core::{
    join,
    library::{CudaReleaseSource, Library, VersionCall},
    version::Version,
};
use serde::{Deserialize, Serialize};

use super::elf;
use crate::{foreign, protocol::ProbeResult};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LibraryBuild {
    pub version: String,
    pub cuda: Option<Version>,
}

pub(crate) fn build(library: Library, path: &Path) -> ProbeResult<LibraryBuild> {
    let loaded = foreign::load(path)?;
    let version = join(version(loaded, library.call)?, ".");
    let cuda = match library.flavour {
        CudaReleaseSource::Returns(name) => {
            returned_code(loaded, name).ok().map(Version::from_code)
        }
        CudaReleaseSource::TextAfter(marker) => {
            elf::number_after(path, marker).and_then(|number| Version::leading(&number))
        }
        CudaReleaseSource::OwnVersion => Version::leading(&version),
    };
    Ok(LibraryBuild { version, cuda: cuda.filter(|release| release.major > 0) })
}

fn version(loaded: &libloading::Library, call: VersionCall) -> ProbeResult<Vec<u32>> {
    let (mut first, mut second) = (0, 0);
    // SAFETY: each variant states the C signature of the function that it names, and every pointer
    // is to a live integer of the size of an `int`.
    unsafe {
        match call {
            VersionCall::Returns(name) => returned_code(loaded, name).map(decode),
            VersionCall::WritesCode(name) => {
                call_checked!(loaded, name, (&mut first => *mut u32)).map(|()| decode(first))
            }
            VersionCall::WritesPair(name) => {
                call_checked!(loaded, name, (&mut first => *mut u32, &mut second => *mut u32))?;
                Ok(vec![first, second])
            }
            VersionCall::WritesParts(name) => {
                let mut parts = vec![0; 3];
                for (index, part) in (0..).zip(&mut parts) {
                    call_checked!(loaded, name, (index => c_int, part => *mut u32))?;
                }
                Ok(parts)
            }
        }
    }
}

fn returned_code(loaded: &libloading::Library, name: &str) -> ProbeResult<u32> {
    // SAFETY: the table gives this form only to functions declared as `size_t f(void)`.
    let code = unsafe { call!(loaded, name, () -> usize) }?;
    u32::try_from(code).ok().filter(|code| *code > 0).ok_or(format!("returned {code} from {name}"))
}

/// The minor had one digit until cuDNN 9 and NCCL 2.9: 8907 is 8.9.7, and 91002 is 9.10.2.
fn decode(code: u32) -> Vec<u32> {
    let unit = if code < 10_000 { 1_000 } else { 10_000 };
    vec![code / unit, code % unit / 100, code % 100]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_codes_of_both_widths_are_decoded() {
        assert_eq!(decode(8907), [8, 9, 7]);
        assert_eq!(decode(91002), [9, 10, 2]);
    }
}
