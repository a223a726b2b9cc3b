//! Gives each source its images and flags.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{
    Error, Result,
    arch::Arch,
    built::SkippedGroup,
    config::{Kernels, LinkedLibrary, Output},
    digest::Digest,
    gate::Gate,
    image::{Code, Image},
    line_info::LineInfo,
    target::{self, Form, Target},
    target_selection::{Selection, Support, TargetOrigin},
};
use gpu_nvcc::{
    BarePtx, CallOrigin, Language, NvccCall,
    flags::{Effect, Flags},
};
use itertools::Itertools;

use super::{
    language::SourceReader,
    names::{item_name, stem},
    sets::{PlannedSet, SetInputs},
    sources::{self, SourceFiles, SourceSet},
};

/// One artifact, and the call that makes it. The call's name is unique in its crate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PlannedModule {
    pub(crate) call: NvccCall,
    pub(crate) group: Option<String>,
    pub(crate) gate: Gate,
}

/// Kernels that must exist for each of some targets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RequiredKernels {
    pub(crate) kernels: Vec<String>,
    /// Only this group's modules count. With `None`, all do.
    pub(crate) group: Option<String>,
    pub(crate) targets: Vec<Target>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct BuildPlan {
    pub(crate) modules: Vec<PlannedModule>,
    /// The sources that are C or host C++, also those of the groups that are skipped.
    pub(crate) host_sources: BTreeSet<String>,
    pub(crate) skipped: Vec<SkippedGroup>,
    pub(crate) required: Vec<RequiredKernels>,
    /// The `link` lists of the crate and of the groups that are built, in that order.
    pub(crate) link: Vec<LinkedLibrary>,
    pub(crate) warnings: Vec<String>,
}

/// What a plan depends on besides the crate's own config.
pub(crate) struct PlanInputs<'a> {
    pub(crate) sets: SetInputs<'a>,
    pub(crate) files: SourceFiles<'a>,
    pub(crate) reader: &'a SourceReader<'a>,
    pub(crate) selection: &'a Selection,
    pub(crate) support: &'a Support,
    /// What this machine's toolkit needs after all other flags.
    pub(crate) last_flags: &'a Flags,
    pub(crate) line_info: &'a LineInfo,
}

/// The build's targets, less those below the crate's `min-arch`.
pub(crate) fn crate_targets(config: &Kernels, selection: &Selection) -> Result<Vec<Target>> {
    let Some(min) = config.min_arch else { return Ok(selection.targets.clone()) };
    let targets = Gate { min: Some(min), ..Gate::default() }.narrow(&selection.targets);
    if !targets.is_empty() {
        Ok(targets)
    } else if selection.origin == TargetOrigin::Fallback {
        Ok(vec![Arch::from(min).into()])
    } else {
        Err(Error::input(format!("the crate needs {min} or newer, but every target is older"))
            .note(format!("targets: {selection}"))
            .hint(format!(
                "add \"{}\" to `archs` in Cargo.toml, or pass `--arch {}`",
                min.0, min.0
            )))
    }
}

impl BuildPlan {
    pub(crate) fn new(config: &Kernels, inputs: &PlanInputs<'_>) -> Result<Self> {
        let targets = crate_targets(config, inputs.selection)?;
        let mut plan =
            Self { warnings: target_warnings(inputs.selection, &targets), ..Self::default() };
        plan.warnings.extend(sources::warnings(config, inputs.files.found));
        for set in sources::assign(config, &inputs.files)? {
            plan.add(&set, config, &targets, inputs)?;
        }
        name_uniquely(&mut plan.modules)?;
        Ok(plan)
    }

    fn add(
        &mut self,
        set: &SourceSet<'_>,
        config: &Kernels,
        targets: &[Target],
        inputs: &PlanInputs<'_>,
    ) -> Result<()> {
        let PlannedSet {
            name, output, linked_name, mut flags, link, gate, targets, skipped, ..
        } = PlannedSet::new(set, config, targets, inputs.sets)?;
        let group = set.group.map(|(_, group)| group);
        flags.extend(inputs.last_flags);
        let mut languages = BTreeMap::new();
        for source in &set.sources {
            let language = inputs.reader.language(source, &flags, linked_name.is_some())?;
            self.host_sources.extend((language != Language::Cuda).then(|| (*source).to_owned()));
            languages.insert(*source, language);
        }
        if let Some(skipped) = skipped {
            self.skipped.push(skipped);
            return Ok(());
        }
        inputs.support.check(&targets)?;

        let images = match output {
            Output::Ptx => Vec::from_iter(only_ptx(&targets)?),
            Output::Fatbin | Output::Static => target::images(&targets),
        };
        let has_lines = |source: &&str| inputs.line_info.covers(source);
        let has_budgets =
            !config.budgets.is_empty() || group.is_some_and(|group| !group.budgets.is_empty());
        let (mut calls, mut host_calls) = (Vec::new(), Vec::new());
        for (source, language) in languages {
            let mut call = NvccCall {
                name: stem(source).to_owned(),
                source: source.to_owned(),
                language,
                output,
                images: images.clone(),
                flags: flags.clone(),
                keeps_declarations: config.launchers.is_some() || output == Output::Static,
                bare_ptx: if has_budgets { BarePtx::Assembled } else { BarePtx::Checked },
                origin: CallOrigin::Manifest,
                parts: Vec::new(),
            };
            if call.is_host_code() {
                let (output, images) = (Output::Static, Vec::new());
                host_calls.push(NvccCall { output, images, keeps_declarations: true, ..call });
                continue;
            }
            if has_lines(&source) || linked_name.is_some() && set.sources.iter().any(has_lines) {
                call.flags.pass("-lineinfo".to_owned(), Effect::LINE_INFO)?;
            }
            if config.prebuilt.is_some() {
                name_without_folder(&mut call, inputs.sets.package)?;
            }
            calls.push(call);
        }
        if let Some(name) = linked_name {
            calls = Vec::from_iter(linked(name, calls, &targets)?);
        }
        calls.extend(host_calls);
        let module = |call| PlannedModule { call, group: name.cloned(), gate: gate.clone() };
        self.modules.extend(calls.into_iter().map(module));
        self.link.extend_from_slice(link);
        let kernels = group.map_or(&config.require, |group| &group.require).to_vec();
        self.required.push(RequiredKernels { kernels, group: name.cloned(), targets });
        Ok(())
    }

    /// The calls that compile one source each.
    pub(crate) fn source_calls(&self) -> impl Iterator<Item = &NvccCall> {
        self.modules.iter().flat_map(|module| module.call.source_calls())
    }
}

/// nvcc puts a hash of the source's absolute path in the symbols that have no linkage. With a name
/// in its place, every checkout gives the same bytes.
fn name_without_folder(call: &mut NvccCall, package: &str) -> Result<()> {
    if call.flags.effect.records_positions {
        return Ok(());
    }
    let source = if call.source.starts_with('/') { stem(&call.source) } else { &call.source };
    let name = Digest::from_parts([package, source]);
    let mut options = ["-Xcudafe", "-Xcicc"].into_iter();
    options.try_for_each(|to| {
        call.flags.pass(format!("{to}=--orig_src_path_name={}", name.short()), Effect::KNOWN)
    })
}

/// The device linker keeps only SASS.
fn linked(name: &str, mut parts: Vec<NvccCall>, targets: &[Target]) -> Result<Option<NvccCall>> {
    let wants_ptx =
        targets.iter().any(|target| matches!(target.form, Form::Virtual | Form::WithPtx));
    for part in &mut parts {
        if part.output == Output::Ptx || wants_ptx {
            return Err(Error::input(format!(
                "`{name}` cannot have PTX, since `rdc = true` links device code to SASS only"
            ))
            .hint("use a fatbin or a static library, and targets with no `+PTX` or `-virtual`"));
        }
        part.images.retain(|image| image.code == Code::Sass);
        part.flags.pass("-rdc=true".to_owned(), Effect::UNKNOWN)?;
    }
    Ok(parts.first().cloned().map(|first| NvccCall { name: name.to_owned(), parts, ..first }))
}

fn target_warnings(selection: &Selection, targets: &[Target]) -> Vec<String> {
    if selection.origin == TargetOrigin::Fallback {
        return Vec::from_iter(
            Selection { targets: targets.to_vec(), ..selection.clone() }.warning(),
        );
    }
    let dropped = selection.targets.iter().filter(|target| !targets.contains(target));
    dropped
        .map(|target| {
            format!("{target} is below the crate's `min-arch`, and gets none of its kernels")
        })
        .collect()
}

/// The oldest target's PTX, which then has to serve the others too.
fn only_ptx(targets: &[Target]) -> Result<Option<Image>> {
    let Some(ptx) = targets.iter().min().map(|oldest| Image::ptx(oldest.arch)) else {
        return Ok(None);
    };
    match targets.iter().find(|target| !ptx.suits(target.arch.sm)) {
        Some(other) => Err(Error::input(format!(
            "`output = \"ptx\"` holds only {ptx}, which does not run on {}",
            other.arch.sm
        ))
        .hint("use `output = \"fatbin\"`, or drop the oldest target's suffix")),
        None => Ok(Some(ptx)),
    }
}

/// Objects of a static library have no item, so those may share a stem and go by their path.
fn name_uniquely(modules: &mut [PlannedModule]) -> Result<()> {
    let uses = modules.iter().counts_by(|module| item_name(&module.call.name));
    let mut owners = BTreeMap::new();
    for PlannedModule { call, .. } in modules {
        if call.output == Output::Static && uses[&item_name(&call.name)] > 1 {
            call.name.clone_from(&call.source);
        }
        let own_item = item_name(&call.name);
        let parts = call.parts.iter().filter(|part| part.output != Output::Static);
        let mut items: Vec<_> = parts.map(|part| (item_name(&part.name), &part.source)).collect();
        if !items.iter().any(|(item, _)| *item == own_item) {
            items.push((own_item, &call.source));
        }
        for (item, source) in items {
            match owners.insert(item.clone(), source.clone()) {
                Some(first) if first == *source => {
                    return Err(Error::input(format!(
                        "{first} is in two groups that are both built"
                    ))
                    .hint("exclude it from one, or gate the groups so that only one applies"));
                }
                Some(first) => {
                    return Err(Error::input(format!(
                        "two sources would both be `{item}` in gpu.rs"
                    ))
                    .notes([&first, source])
                    .hint("rename one, or exclude it"));
                }
                None => {}
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gpu_core::{join, version::Version};

    use super::*;

    /// With no `archs`, the targets are the fallback.
    fn plan(table: &str, files: &str, archs: &str) -> Result<BuildPlan> {
        let manifest = format!("[features]\nflash = []\n[package.metadata.gpu]\n{table}");
        let config = Kernels::from_manifest(&manifest, "Cargo.toml")?.unwrap();
        let found: Vec<_> = files
            .split(' ')
            .map(|name| format!("src/{name}{}", if name.contains('.') { "" } else { ".cu" }))
            .collect();
        let (origin, archs) = if archs.is_empty() {
            (TargetOrigin::Fallback, "75")
        } else {
            (TargetOrigin::Lock, archs)
        };
        let targets = target::parse_fixed(archs)?;
        let inputs = PlanInputs {
            sets: SetInputs {
                package: "demo",
                has_feature: &|_| false,
                prepend: &Flags::default(),
                append: &Flags::default(),
            },
            files: SourceFiles { found: &found, added: &[] },
            reader: &SourceReader { library_folders: &[], read: &|_| None },
            selection: &Selection { targets, origin, expansions: Vec::new(), is_local: false },
            support: &Support::on_record(Version::new(12, 9)),
            last_flags: &Flags::default(),
            line_info: &LineInfo::parse_list("src/lines.cu"),
        };
        BuildPlan::new(&config, &inputs)
    }

    fn modules(table: &str, files: &str, archs: &str) -> String {
        let describe = |module: &PlannedModule| {
            format!("{}: {}", module.call.name, join(&module.call.images, " "))
        };
        join(plan(table, files, archs).unwrap().modules.iter().map(describe), "; ")
    }

    #[test]
    fn a_group_gets_only_the_targets_and_features_that_it_asks_for() {
        let table = "groups.h = { sources = 'src/h.cu', only = '90a' }\n\
            groups.f = { sources = 'src/f.cu', features = 'flash', link = 'cublas' }";
        assert_eq!(
            modules(table, "a f h", "80 90"),
            "a: sm_80 sm_90 compute_90; h: sm_90a compute_90a"
        );
        let plan = plan(table, "a f h", "80").unwrap();
        assert_eq!(join(plan.skipped.iter().map(|group| &group.name), " "), "f h");
        assert!(plan.link.is_empty());
    }

    #[test]
    fn a_groups_defines_replace_the_crates_and_its_folders_come_first() {
        let table = "include = 'a'\ndefines = { N = 1, ON = true }\n\
            groups.g = { sources = 'src/g.cu', include = 'b', defines = { N = 2, ON = false } }";
        assert_eq!(
            plan(table, "g", "80").unwrap().modules[0].call.flags.preprocessor,
            ["-Ib", "-Ia", "-DN=2"]
        );
    }

    #[test]
    fn ptx_is_the_oldest_targets_and_has_to_serve_the_others() {
        assert_eq!(modules("output = 'ptx'", "a", "90 80"), "a: compute_80");
        assert!(
            plan("output = 'ptx'", "a", "90a 100")
                .unwrap_err()
                .message
                .contains("does not run on sm_100")
        );
    }

    #[test]
    fn a_crates_min_arch_drops_older_targets_and_never_all_of_them() {
        assert_eq!(modules("min-arch = 80", "a", "75 86"), "a: sm_86 compute_86");
        assert!(
            plan("min-arch = 80", "a", "75 86").unwrap().warnings[0].starts_with("sm_75 is below")
        );
        assert_eq!(modules("min-arch = 80", "a", ""), "a: sm_80 compute_80");
        assert_eq!(
            plan("min-arch = 80", "a", "75").unwrap_err().message,
            "the crate needs sm_80 or newer, but every target is older"
        );
    }

    #[test]
    fn rdc_makes_one_module_of_a_set_with_sass_alone() {
        let table = "rdc = true\ngroups.g = { sources = 'src/g.cu', rdc = false }";
        assert_eq!(modules(table, "a b g", "80"), "demo: sm_80; g: sm_80 compute_80");
        assert_eq!(plan(table, "a b g", "80").unwrap().source_calls().count(), 3);
        assert!(
            plan("rdc = true", "a", "80+PTX").is_err()
                && plan("rdc = true\noutput = 'ptx'", "a", "80").is_err()
        );
    }

    #[test]
    fn host_code_is_an_object_of_its_own_for_no_arch() {
        let table = "sources = 'src'\nrdc = true";
        assert_eq!(modules(table, "a b.c c.cpp", "80 90"), "demo: sm_80 sm_90; b: ; c: ");
        assert_eq!(plan(table, "b.c", "80").unwrap().modules[0].call.output, Output::Static);
    }

    #[test]
    fn line_info_for_one_source_reaches_only_its_module() {
        let with_lines = |table| {
            let plan = plan(table, "a lines", "80").unwrap();
            Vec::from_iter(plan.source_calls().map(|call| call.flags.has("lineinfo")))
        };
        assert_eq!(with_lines(""), [false, true]);
        assert_eq!(with_lines("rdc = true"), [true, true]);
    }

    #[test]
    fn only_objects_may_share_a_stem() {
        assert_eq!(
            modules("output = 'static'", "a x/a", "80-real"),
            "src/a.cu: sm_80; src/x/a.cu: sm_80"
        );
        for table in ["", "rdc = true"] {
            assert_eq!(
                plan(table, "a x/A", "80").unwrap_err().message,
                "two sources would both be `A` in gpu.rs"
            );
        }
    }
}
