//! Writes each module's artifact under `OUT_DIR`, and describes it.

use std::{collections::BTreeMap, path::PathBuf};

use gpu_core::{
    Result,
    built::{self, BuiltModule, HostObject},
    config::Output,
    version::Version,
};
use gpu_host::files;
use gpu_nvcc::{CallOutput, Language};

use crate::{
    cargo::CargoPackage,
    plan::{modules::PlannedModule, names::item_name},
};

/// Where artifacts are, under `OUT_DIR`.
pub(crate) const FOLDER: &str = "gpu";

pub(crate) fn file_name(module: &str, output: Output) -> String {
    let ending = match output {
        Output::Fatbin => "fatbin",
        Output::Ptx => "ptx",
        Output::Static => "o",
    };
    format!("{}.{ending}", item_name(module))
}

pub(crate) fn path(package: &CargoPackage, module: &str, output: Output) -> PathBuf {
    package.out_dir.join(FOLDER).join(file_name(module, output))
}

pub(crate) fn write_host_object(
    package: &CargoPackage,
    PlannedModule { call, group, gate }: &PlannedModule,
    object: &[u8],
) -> Result<HostObject> {
    let artifact = path(package, &call.name, call.output);
    files::write_if_changed(&artifact, object)?;
    let mut clang_options = call.flags.for_clang();
    clang_options.retain(|option| call.language != Language::C || !option.starts_with("-std="));
    clang_options.push(format!("-x{}", call.language.name()));
    let (source, group, gate) = (call.source.clone(), group.clone(), gate.clone());
    Ok(HostObject { source, group, gate, artifact, clang_options })
}

pub(crate) fn write(
    package: &CargoPackage,
    toolkit: Version,
    module: &PlannedModule,
    compiled: &CallOutput,
) -> Result<BuiltModule> {
    let PlannedModule { call, group, gate } = module;
    let artifact = path(package, &call.name, call.output);
    files::write_if_changed(&artifact, &compiled.artifact)?;
    let mut trial_cubins = BTreeMap::new();
    for (arch, cubin) in &compiled.trial_cubins {
        let file = artifact.with_extension(format!("{arch}.cubin"));
        files::write_if_changed(&file, cubin)?;
        trial_cubins.insert(*arch, file);
    }
    Ok(BuiltModule {
        name: call.name.clone(),
        source: call.source.clone(),
        linked_sources: call.parts.iter().skip(1).map(|part| part.source.clone()).collect(),
        group: group.clone(),
        gate: gate.clone(),
        output: call.output,
        artifact,
        size: compiled.artifact.len() as u64,
        toolkit,
        min_driver: built::min_driver(toolkit, call.flags.has("compress-mode")),
        held: compiled.images.clone(),
        resources: compiled.resources.clone(),
        trial_cubins,
        nvcc_flags: call.flags.nvcc.clone(),
        clang_options: call.flags.for_clang(),
    })
}
