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

use super::receipts::KernelCrate;

const FATBINS: &str = ".nv_fatbin";

#[derive(Debug, Serialize)]
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    /// Each as `package/module`.
    pub(crate) modules: Vec<String>,
}

/// The bytes of a module, and the section of a program that would hold them.
struct ModuleBytes {
    name: String,
    place: &'static str,
    bytes: Vec<u8>,
}

/// The programs and shared libraries among the artifacts, with the modules in each.
pub(crate) fn examine(artifacts: &[Artifact], crates: &[KernelCrate]) -> Result<Vec<Executable>> {
    let paths: Vec<_> = artifacts.iter().filter_map(final_file).collect();
    if paths.is_empty() || crates.is_empty() {
        return Ok(Vec::new());
    }
    let mut needles = Vec::new();
    for found in crates {
        for module in &found.built.modules {
            let bytes = fs_err::read(&module.artifact)?;
            let (place, bytes) = match module.output {
                Output::Fatbin => (FATBINS, bytes),
                Output::Static => (FATBINS, section(&bytes, FATBINS)?.to_vec()),
                Output::Ptx => (".rodata", bytes),
            };
            needles.push(ModuleBytes {
                name: format!("{}/{}", found.name, module.name),
                place,
                bytes,
            });
        }
    }
    let examine = |path: &Path| {
        let file = fs_err::File::open(path)?;
        // SAFETY: cargo replaces its outputs and never writes into them, so the mapping stays as it is.
        let image = unsafe { Mmap::map(file.file()) }?;
        let (fatbins, constants) = (section(&image, FATBINS)?, section(&image, ".rodata")?);
        let kept = needles.iter().filter(|ModuleBytes { place, bytes, .. }| {
            let haystack = if *place == FATBINS { fatbins } else { constants };
            !bytes.is_empty() && memmem::find(haystack, bytes).is_some()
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
