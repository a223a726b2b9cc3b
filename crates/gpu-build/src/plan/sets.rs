//! Gives each set of sources its flags and targets. This much needs no toolkit.

use std::collections::BTreeMap;

use gpu_core::{
    Result,
    built::SkippedGroup,
    config::{Define, Group, Kernels, LinkedLibrary, Output},
    gate::Gate,
    target::Target,
};
use gpu_nvcc::flags::{self, Flags};

use super::sources::SourceSet;

/// What the sets depend on besides the crate's own config.
#[derive(Clone, Copy)]
pub(crate) struct SetInputs<'a> {
    pub(crate) package: &'a str,
    pub(crate) has_feature: &'a dyn Fn(&str) -> bool,
    /// Flags from outside the manifest, to go before and after its own.
    pub(crate) prepend: &'a Flags,
    pub(crate) append: &'a Flags,
}

pub(crate) struct PlannedSet<'a> {
    pub(crate) name: Option<&'a String>,
    pub(crate) sources: Vec<&'a str>,
    pub(crate) output: Output,
    /// See [`linked_name`].
    pub(crate) linked_name: Option<&'a str>,
    pub(crate) flags: Flags,
    pub(crate) link: &'a [LinkedLibrary],
    pub(crate) gate: Gate,
    pub(crate) targets: Vec<Target>,
    /// `Some` if this build leaves it out.
    pub(crate) skipped: Option<SkippedGroup>,
}

impl<'a> PlannedSet<'a> {
    /// `targets` are the crate's.
    pub(crate) fn new(
        set: &SourceSet<'a>,
        config: &'a Kernels,
        targets: &[Target],
        inputs: SetInputs<'a>,
    ) -> Result<Self> {
        let (name, group) = set.group.unzip();
        let mut gate = group.map(Group::gate).unwrap_or_default();
        gate.min = gate.min.max(config.min_arch);
        let targets = gate.narrow(targets);
        let features = group.iter().flat_map(|group| group.features.iter());
        let missing_features: Vec<_> =
            features.filter(|feature| !(inputs.has_feature)(feature)).cloned().collect();
        let skipped = name.filter(|_| targets.is_empty() || !missing_features.is_empty());
        Ok(Self {
            name,
            sources: set.sources.iter().copied().collect(),
            output: output_kind(set, config),
            linked_name: linked_name(set, config, inputs.package),
            flags: merged_flags(config, group, inputs)?,
            link: group.map_or(&config.link, |group| &group.link),
            skipped: skipped.map(|name| SkippedGroup {
                name: name.clone(),
                gate: gate.clone(),
                missing_features,
            }),
            gate,
            targets,
        })
    }
}

pub(crate) fn output_kind(set: &SourceSet<'_>, config: &Kernels) -> Output {
    set.group.and_then(|(_, group)| group.output).unwrap_or(config.output)
}

/// With `rdc`, the whole set is one module, which is named after its group or its package.
pub(crate) fn linked_name<'a>(
    set: &SourceSet<'a>,
    config: &Kernels,
    package: &'a str,
) -> Option<&'a str> {
    let has_rdc = set.group.and_then(|(_, group)| group.rdc).unwrap_or(config.rdc);
    has_rdc.then(|| set.group.map_or(package, |(name, _)| name))
}

fn merged_flags(config: &Kernels, group: Option<&Group>, inputs: SetInputs<'_>) -> Result<Flags> {
    let listed = config.flags.iter().chain(group.iter().flat_map(|group| group.flags.iter()));
    let listed = Flags::from_manifest(listed.map(String::as_str))?;
    let mut flags = inputs.prepend.clone();
    for folder in group.iter().flat_map(|group| group.include.iter()).chain(config.include.iter()) {
        flags.preprocess("-I", folder)?;
    }
    let mut defines: BTreeMap<_, _> = config.defines.iter().collect();
    defines.extend(group.iter().flat_map(|group| &group.defines));
    for (name, value) in defines {
        flags::check_macro_name(name)?;
        match value {
            Define::Switch(false) => {}
            Define::Switch(true) => flags.preprocess("-D", name)?,
            Define::Text(text) => flags.preprocess("-D", &format!("{name}={text}"))?,
        }
    }
    flags.extend(&listed);
    flags.extend(inputs.append);
    Ok(flags)
}
