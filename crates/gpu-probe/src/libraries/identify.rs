//! Asks one copy of a library which build it is. Runs in the child.

use std::{ffi::c_int, path::Path};

use gpu_core::{
    join,
    library::{Flavour, Library, VersionCall},
    version::Version,
};
use serde::{Deserialize, Serialize};

use super::elf;
use crate::{foreign, protocol::Outcome};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Build {
    pub version: String,
    pub cuda: Option<Version>,
}

pub(crate) fn build(library: Library, path: &Path) -> Outcome<Build> {
    let loaded = foreign::load(path)?;
    let version = join(version(loaded, library.call)?, ".");
    let cuda = match library.flavour {
        Flavour::Returns(name) => returned(loaded, name).ok().map(Version::from_code),
        Flavour::TextAfter(marker) => {
            elf::number_after(path, marker).and_then(|number| Version::leading(&number))
        }
        Flavour::OwnVersion => Version::leading(&version),
    };
    Ok(Build { version, cuda: cuda.filter(|release| release.major > 0) })
}

fn version(loaded: &libloading::Library, call: VersionCall) -> Outcome<Vec<u32>> {
    let (mut first, mut second) = (0, 0);
    // SAFETY: each variant states the C signature of the function that it names, and every pointer
    // is to a live integer of the size of an `int`.
    unsafe {
        match call {
            VersionCall::Returns(name) => returned(loaded, name).map(decode),
            VersionCall::WritesCode(name) => {
                call_checked!(loaded, name, (&mut first => *mut u32)).map(|()| decode(first))
            }
            VersionCall::WritesPair(name) => {
                call_checked!(loaded, name, (&mut first => *mut u32, &mut second => *mut u32))
                    .map(|()| vec![first, second])
            }
            VersionCall::WritesParts(name) => (0..3)
                .map(|part| {
                    call_checked!(loaded, name, (part => c_int, &mut first => *mut u32))
                        .map(|()| first)
                })
                .collect(),
        }
    }
}

fn returned(loaded: &libloading::Library, name: &str) -> Outcome<u32> {
    // SAFETY: the table gives this form only to functions declared as `size_t f(void)`.
    let code = unsafe { call!(loaded, name, () -> usize) }?;
    let plausible = u32::try_from(code).ok().filter(|code| *code > 0);
    plausible.ok_or_else(|| format!("returned {code} from {name}"))
}

/// The minor had one digit until cuDNN 9 and NCCL 2.9: 8907 is 8.9.7, and 91002 is 9.10.2.
fn decode(code: u32) -> Vec<u32> {
    let major = if code < 10_000 { 1_000 } else { 10_000 };
    vec![code / major, code % major / 100, code % 100]
}
