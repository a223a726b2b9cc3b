//! Writes each module's artifact under `OUT_DIR`, and describes it.

use std::collections::BTreeMap;

use gpu_core::{Result, built::BuiltModule, config::Output, version::Version};
use gpu_host::files;

use crate::{
    cargo::CargoPackage,
    plan::{modules::PlannedModule, names::item_name},
    schedule::pipeline::CompiledModule,
};

/// Where artifacts are, under `OUT_DIR`.
pub(crate) const FOLDER: &str = "gpu";

/// The oldest driver that reads what `--compress-mode` makes.
const COMPRESS_MODE_DRIVER: Version = Version::new(12, 4);

pub(crate) fn file_name(module: &str, output: Output) -> String {
    let ending = match output {
        Output::Fatbin => "fatbin",
        Output::Ptx => "ptx",
        Output::Static => "o",
    };
    format!("{}.{ending}", item_name(module))
}

pub(crate) fn write(
    package: &CargoPackage,
    toolkit: Version,
    module: &PlannedModule,
    compiled: &CompiledModule,
) -> Result<BuiltModule> {
    let artifact = package.out_dir.join(FOLDER).join(file_name(&module.name, module.output));
    files::write_if_changed(&artifact, &compiled.artifact)?;
    let mut trial_cubins = BTreeMap::new();
    for (arch, cubin) in &compiled.trial_cubins {
        let file = artifact.with_extension(format!("{arch}.cubin"));
        files::write_if_changed(&file, cubin)?;
        trial_cubins.insert(*arch, file);
    }
    let mut min_driver = toolkit.first_of_major();
    if module.flags.has("compress-mode") {
        min_driver = min_driver.max(COMPRESS_MODE_DRIVER);
    }
    Ok(BuiltModule {
        name: module.name.clone(),
        source: module.source.clone(),
        linked_sources: module.parts.iter().skip(1).map(|part| part.source.clone()).collect(),
        group: module.group.clone(),
        gate: module.gate.clone(),
        output: module.output,
        artifact,
        size: compiled.artifact.len() as u64,
        toolkit,
        min_driver,
        held: compiled.images.clone(),
        resources: compiled.resources.clone(),
        trial_cubins,
        clang_options: module.flags.for_clang(),
    })
}
