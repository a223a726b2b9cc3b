//! Turns a kernel crate's config, its files and the targets into the modules to compile.

use std::collections::{BTreeMap, BTreeSet};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    config::{Define, Group, Kernels, LinkedLibrary, Output},
    flags::{self, Flags},
    gate::Gate,
    image::Image,
    join,
    selection::Support,
    target::{self, Target},
};

const DEFAULT_SOURCES: &str = "src/**/*.cu";

/// One source, and everything that decides what it compiles to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedModule {
    /// Unique in its crate.
    pub name: String,
    /// Relative to the package, as its pattern was.
    pub source: String,
    pub group: Option<String>,
    pub gate: Gate,
    pub output: Output,
    pub images: Vec<Image>,
    pub flags: Flags,
}

/// A group that this build leaves out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedGroup {
    pub name: String,
    pub gate: Gate,
    /// The cargo features that it needs and that are off. If none, no target suited it.
    pub missing_features: Vec<String>,
}

impl SkippedGroup {
    pub fn reason(&self) -> String {
        match self.missing_features.as_slice() {
            [] => format!("it needs {}, and no target is", self.gate),
            features => format!("it needs the feature {}", join(features, " and ")),
        }
    }
}

/// Kernels that must exist for each of some targets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Required {
    pub kernels: Vec<String>,
    /// Only this group's modules count; with `None`, all do.
    pub group: Option<String>,
    pub targets: Vec<Target>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub modules: Vec<PlannedModule>,
    pub skipped: Vec<SkippedGroup>,
    pub required: Vec<Required>,
    /// The `link` lists of the crate and of the groups that are built, in that order.
    pub link: Vec<LinkedLibrary>,
}

/// What a plan depends on besides the crate's own config.
pub struct Context<'a> {
    /// The source files under [`source_roots`], spelled from those roots on.
    pub files: &'a [String],
    pub targets: &'a [Target],
    pub support: &'a Support,
    pub has_feature: &'a dyn Fn(&str) -> bool,
    /// Flags from outside the manifest, to go before and after its own.
    pub prepend: &'a Flags,
    pub append: &'a Flags,
}

impl Plan {
    pub fn new(config: &Kernels, context: &Context<'_>) -> Result<Self> {
        let mut plan = Self::default();
        for (name, sources) in assign(config, context.files)? {
            let group = name.map(|name| &config.groups[name]);
            let gate = group.map(Group::gate).unwrap_or_default();
            let targets = gate.narrow(context.targets);
            let flags = flags_of(config, group, context)?;
            let features = group.iter().flat_map(|group| group.features.iter());
            let missing_features: Vec<_> =
                features.filter(|feature| !(context.has_feature)(feature)).cloned().collect();
            if let Some(name) = name.filter(|_| targets.is_empty() || !missing_features.is_empty())
            {
                plan.skipped.push(SkippedGroup { name: name.clone(), gate, missing_features });
                continue;
            }
            context.support.check(&targets)?;
            let output = group.and_then(|group| group.output).unwrap_or(config.output);
            let images = match output {
                Output::Ptx => Vec::from_iter(only_ptx(&targets)?),
                Output::Fatbin | Output::Static => target::images(&targets),
            };
            plan.modules.extend(sources.into_iter().map(|source| PlannedModule {
                name: stem(source).to_owned(),
                source: source.to_owned(),
                group: name.cloned(),
                gate: gate.clone(),
                output,
                images: images.clone(),
                flags: flags.clone(),
            }));
            plan.link.extend_from_slice(group.map_or(&config.link, |group| &group.link));
            let kernels = group.map_or(&config.require, |group| &group.require).to_vec();
            plan.required.push(Required { kernels, group: name.cloned(), targets });
        }
        name_uniquely(&mut plan.modules)?;
        Ok(plan)
    }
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

/// A warning for each `exclude` that matches nothing. It is no error, since packaging may have
/// left the files out.
pub fn idle_excludes(config: &Kernels, files: &[String]) -> Vec<String> {
    let patterns =
        config.exclude.iter().chain(config.groups.values().flat_map(|it| it.exclude.iter()));
    let idle = patterns.filter(|pattern| matching(pattern, files).is_ok_and(|it| it.is_empty()));
    idle.map(|pattern| format!("the pattern `{pattern}` in `exclude` matches no source file"))
        .collect()
}

/// The name and output of the modules outside any group, which every build of the crate has.
pub fn ungrouped_modules(config: &Kernels, files: &[String]) -> Result<Vec<(String, Output)>> {
    let own = assign(config, files)?.swap_remove(0).1;
    let mut names: Vec<_> = own.into_iter().map(stem).collect();
    names.sort_by_key(|name| item_name(name));
    names.dedup_by_key(|name| item_name(name));
    Ok(names.into_iter().map(|name| (name.to_owned(), config.output)).collect())
}

/// The files and folders that the crate's patterns can match in.
pub fn source_roots(config: &Kernels) -> BTreeSet<String> {
    let default = [DEFAULT_SOURCES.to_owned()];
    let own = config.sources.as_deref().unwrap_or(&default);
    let patterns = own.iter().chain(config.groups.values().flat_map(|it| it.sources.iter()));
    let root = |pattern: &String| {
        let parts = tidy(pattern).split('/');
        join(parts.take_while(|part| !part.contains(['*', '?', '['])), "/")
    };
    patterns.map(root).collect()
}

type Sets<'a> = Vec<(Option<&'a String>, BTreeSet<&'a str>)>;

/// The files of the crate's own set, and then those of each group.
fn assign<'a>(config: &'a Kernels, files: &'a [String]) -> Result<Sets<'a>> {
    let mut own = match &config.sources {
        Some(patterns) => select(patterns, files)?,
        None if config.groups.is_empty() => select(&[DEFAULT_SOURCES.to_owned()], files)?,
        None => matching(DEFAULT_SOURCES, files)?,
    };
    let mut excluded = BTreeSet::new();
    for pattern in config.exclude.iter() {
        excluded.extend(matching(pattern, files)?);
    }
    let mut groups = Vec::new();
    for (name, group) in &config.groups {
        let mut members = select(&group.sources, files)?;
        // A file that the group names outright is in it, whatever the crate excludes.
        members.retain(|file| {
            !excluded.contains(file) || group.sources.iter().any(|it| tidy(it) == *file)
        });
        for pattern in group.exclude.iter() {
            members = &members - &matching(pattern, files)?;
        }
        if members.is_empty() {
            return Err(Error::input(format!("group `{name}` has no source left"))
                .hint("check its `sources`, and both `exclude` lists"));
        }
        own = &own - &members;
        groups.push((Some(name), members));
    }
    own = &own - &excluded;
    if own.is_empty() && groups.is_empty() {
        return Err(
            Error::input("the crate has no source left").hint("check `sources` and `exclude`")
        );
    }
    groups.insert(0, (None, own));
    Ok(groups)
}

fn select<'a>(patterns: &[String], files: &'a [String]) -> Result<BTreeSet<&'a str>> {
    let mut selected = BTreeSet::new();
    for pattern in patterns {
        let found = matching(pattern, files)?;
        if found.is_empty() {
            return Err(Error::input(format!("the pattern `{pattern}` matches no source file"))
                .hint("`sources` are relative to the package's folder, such as \"src/**/*.cu\""));
        }
        selected.extend(found);
    }
    Ok(selected)
}

fn matching<'a>(pattern: &str, files: &'a [String]) -> Result<BTreeSet<&'a str>> {
    let glob = Pattern::new(tidy(pattern)).map_err(|error| {
        Error::input(format!("`{pattern}` is not a pattern: {}", error.msg))
            .hint("`*` matches within a name, and `**/` any number of folders")
    })?;
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let files = files.iter().map(String::as_str);
    let folder = format!("{}/", tidy(pattern).trim_end_matches('/'));
    Ok(files.filter(|file| glob.matches_with(file, options) || file.starts_with(&folder)).collect())
}

fn tidy(pattern: &str) -> &str {
    pattern.trim().trim_start_matches("./")
}

fn stem(source: &str) -> &str {
    let name = source.rsplit('/').next().unwrap_or(source);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The name of a module's item in `gpu.rs`.
pub fn item_name(module: &str) -> String {
    let upper = module.to_uppercase();
    let name: String =
        upper.chars().map(|c| if unicode_ident::is_xid_continue(c) { c } else { '_' }).collect();
    if name.starts_with(unicode_ident::is_xid_start) { name } else { format!("_{name}") }
}

/// Objects of a static library have no item, so those may share a stem and go by their path.
fn name_uniquely(modules: &mut [PlannedModule]) -> Result<()> {
    let mut uses = BTreeMap::<_, usize>::new();
    for module in modules.iter() {
        *uses.entry(item_name(&module.name)).or_default() += 1;
    }
    let mut owners = BTreeMap::new();
    for module in modules {
        if module.output == Output::Static && uses[&item_name(&module.name)] > 1 {
            module.name.clone_from(&module.source);
        }
        let item = item_name(&module.name);
        match owners.insert(item.clone(), module.source.clone()) {
            Some(first) if first == module.source => {
                return Err(Error::input(format!("{first} is in two groups that are both built"))
                    .hint("exclude it from one, or gate the groups so that only one applies"));
            }
            Some(first) => {
                return Err(Error::input(format!("two sources would both be `{item}` in gpu.rs"))
                    .notes([first, module.source.clone()])
                    .hint("rename one, or exclude it"));
            }
            None => {}
        }
    }
    Ok(())
}

fn flags_of(config: &Kernels, group: Option<&Group>, context: &Context<'_>) -> Result<Flags> {
    let listed = config.flags.iter().chain(group.iter().flat_map(|it| it.flags.iter()));
    let listed = Flags::of_crate(listed.map(String::as_str))?;
    let mut flags = context.prepend.clone();
    for folder in group.iter().flat_map(|it| it.include.iter()).chain(config.include.iter()) {
        flags.preprocess("-I", folder)?;
    }
    let mut defines: BTreeMap<_, _> = config.defines.iter().collect();
    defines.extend(group.iter().flat_map(|it| &it.defines));
    for (name, value) in defines {
        flags::check_macro_name(name)?;
        match value {
            Define::Switch(false) => {}
            Define::Switch(true) => flags.preprocess("-D", name)?,
            Define::Text(text) => flags.preprocess("-D", &format!("{name}={text}"))?,
        }
    }
    flags.extend(&listed);
    flags.extend(context.append);
    Ok(flags)
}
