//! Compares the code of two modules, kernel by kernel.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpu_core::{
    built::BuiltModule,
    digest::Digest,
    image::{Code, Image},
    symbol::readable,
};
use gpu_host::environment::Environment;
use gpu_nvcc::images::ImageFiles;

use super::listing;

/// The names of the kernels that only one module has, or whose code differs for some arch.
pub(crate) fn differing_kernels(
    [one, other]: [&BuiltModule; 2],
    environment: &Environment,
) -> Result<BTreeSet<String>> {
    let (one, other) = (digests(one, environment)?, digests(other, environment)?);
    let keys = one.keys().chain(other.keys()).filter(|key| one.get(*key) != other.get(*key));
    Ok(keys.map(|(name, _)| name.clone()).collect())
}

/// By name and image. PTX counts only where there is no SASS of it.
fn digests(
    module: &BuiltModule,
    environment: &Environment,
) -> Result<BTreeMap<(String, Image), Option<Digest>>> {
    let mut digests = BTreeMap::new();
    for held in &module.held {
        if held.image.code == Code::Ptx && !module.bare_ptx_archs().contains(&held.image.arch) {
            continue;
        }
        let files = ImageFiles::extract(module, held.image.code, environment)?;
        let bytes = fs_err::read(files.file(held.image)?)?;
        let is_sass = held.image.code == Code::Sass;
        let sections = is_sass.then(|| files.sections(held.image.arch)).transpose()?;
        for symbol in &held.kernels {
            let digest = match &sections {
                Some(sections) => sections.get(symbol).and_then(|it| it.code_hash.clone()),
                None => {
                    Some(Digest::new(listing::ptx_code(&String::from_utf8_lossy(&bytes), symbol)))
                }
            };
            digests.insert((readable(symbol), held.image), digest);
        }
    }
    Ok(digests)
}
