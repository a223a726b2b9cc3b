//! Finds the libraries and programs of the artifacts that each module is in.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use gpu_bundle::{ModuleHolder, TestModule};
use gpu_watch::BinaryFingerprint;
use gpu_wrapper::device_code;

pub(super) fn add(modules: &mut [TestModule], artifacts: &[PathBuf]) -> Result<()> {
    if artifacts.is_empty() {
        return Ok(());
    }
    let code = Vec::from_iter(modules.iter().map(|it| device_code::fingerprints(&it.file)));
    let known = BTreeSet::from_iter(code.concat());
    for artifact in artifacts {
        let mut binaries = BTreeMap::new();
        gpu_inspect::visit_binaries(artifact, |binary, bytes| {
            binaries.insert(binary.name.clone(), BinaryFingerprint::read(bytes)?);
            Ok(())
        })?;
        for found in device_code::find(artifact, &known, |_, _| Ok(()))? {
            let Some(BinaryFingerprint(fingerprint)) = binaries.get(&found.place) else { continue };
            let holder = ModuleHolder { file_name: found.binary, fingerprint: fingerprint.clone() };
            for (module, code) in modules.iter_mut().zip(&code) {
                module.holders.extend(code.contains(&found.fingerprint).then(|| holder.clone()));
            }
        }
    }
    Ok(())
}
