//! Finds which modules a final executable kept.
//!
//! They are found by their bytes: other crates add their own fatbins, and the linker drops
//! those that nothing uses.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Artifact;
use gpu_core::config::Output;
use memchr::memmem;
use memmap2::Mmap;
use object::{Object, ObjectSection};
use serde::Serialize;

use super::verified::CheckedPackage;

const FATBINS: &str = ".nv_fatbin";
const CONSTANTS: &str = ".rodata";

#[derive(Debug, Serialize)]
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    /// Each as `package/module`.
    pub(crate) modules: Vec<String>,
}

/// The bytes of a module, and the sections of a program that could hold them.
struct ModuleBytes {
    name: String,
    places: &'static [&'static str],
    bytes: Vec<u8>,
}

/// The programs and shared libraries among the artifacts, with the modules in each.
pub(crate) fn examine(
    artifacts: &[Artifact],
    crates: &[CheckedPackage],
) -> Result<Vec<Executable>> {
    let paths: Vec<_> = artifacts.iter().filter_map(final_file).collect();
    if paths.is_empty() || crates.is_empty() {
        return Ok(Vec::new());
    }
    let mut needles = Vec::new();
    for found in crates {
        for module in &found.built.modules {
            let bytes = fs_err::read(&module.artifact)?;
            let (places, bytes): (&[_], _) = match module.output {
                Output::Static if bytes.starts_with(&object::elf::ELFMAG) => {
                    (&[FATBINS], section(&bytes, FATBINS)?.to_vec())
                }
                Output::Static | Output::Fatbin => (&[FATBINS, CONSTANTS], bytes),
                Output::Ptx => (&[CONSTANTS], bytes),
            };
            needles.push(ModuleBytes {
                name: format!("{}/{}", found.name, module.name),
                places,
                bytes,
            });
        }
    }
    let examine = |path: &Path| {
        let image = map(path)?;
        let (fatbins, constants) = (section(&image, FATBINS)?, section(&image, CONSTANTS)?);
        let kept = needles.iter().filter(|ModuleBytes { places, bytes, .. }| {
            let mut haystacks =
                places.iter().map(|place| if *place == FATBINS { fatbins } else { constants });
            !bytes.is_empty() && haystacks.any(|haystack| memmem::find(haystack, bytes).is_some())
        });
        anyhow::Ok(Executable {
            path: path.to_owned(),
            modules: kept.map(|module| module.name.clone()).collect(),
        })
    };
    paths
        .into_iter()
        .map(|path| examine(path).with_context(|| format!("cannot read {}", path.display())))
        .collect()
}

/// For one of cargo's outputs.
pub(super) fn map(path: &Path) -> Result<Mmap> {
    let file = fs_err::File::open(path)?;
    // SAFETY: cargo replaces its outputs and never writes into them, so the mapping stays as it is.
    Ok(unsafe { Mmap::map(file.file()) }?)
}

pub(super) fn final_file(artifact: &Artifact) -> Option<&Path> {
    let library = || {
        artifact
            .filenames
            .iter()
            .find(|file| artifact.target.is_cdylib() && file.extension() == Some("so"))
    };
    artifact.executable.as_ref().or_else(library).map(|path| path.as_std_path())
}

/// Empty if the file has no such section.
fn section<'a>(file: &'a [u8], name: &str) -> Result<&'a [u8]> {
    Ok(object::File::parse(file)?
        .section_by_name(name)
        .map_or(Ok(&[][..]), |found| found.data())?)
}
