//! Describes a compile for `cargo gpu build`, which decides whether the folder gets it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_cache::{hashing, input::Subject, machine::MachineInputs};
use gpu_core::{
    Error, Result, built::BuiltKernels, digest::Digest, target_selection::Selection, vars,
};
use gpu_host::{env, files, setup::Setup};
use gpu_nvcc::{Compilation, flags::Flags};
use gpu_prebuilt::{
    manifest::{Draft, Group, HostObject, Module, Variant},
    sources::SourceHashes,
};

use super::recipes::Recipes;
use crate::{
    cargo,
    emit::link,
    plan::modules::BuildPlan,
    script::{self, ScriptRun},
};

/// `assert` would ship the author's folders. Of two maps that match a path, the later one counts.
pub(crate) fn flags_without_folders(
    run: &ScriptRun<'_>,
    setup: &Setup,
    selection: &Selection,
) -> Result<Flags> {
    let mut flags = Flags::default();
    if run.context.config.prebuilt.is_none() {
        return Ok(flags);
    }
    let places = Recipes::new(run, selection)?.places;
    for (word, folder) in places.folders().into_iter().chain([("store", setup.store.root())]) {
        let name = if word.is_empty() { String::new() } else { format!("{word}/") };
        flags.preprocess("-fmacro-prefix-map=", &format!("{}/={name}", folder.display()))?;
    }
    Ok(flags)
}

pub(crate) fn leave(
    run: &ScriptRun<'_>,
    setup: &Setup,
    machine: &MachineInputs,
    plan: &BuildPlan,
    compiled: &Compilation,
    built: &BuiltKernels,
) -> Result<()> {
    let package = &run.context.package;
    if run.context.config.prebuilt.is_none() || package.is_fetched() {
        return Ok(());
    }
    let json = serde_json::to_vec(&describe(run, setup, machine, plan, compiled, built));
    let json = json.map_err(|error| Error::input(error.to_string()))?;
    Ok(files::write_atomically(&package.out_dir.join(Draft::FILE_NAME), &json)?)
}

fn describe(
    run: &ScriptRun<'_>,
    setup: &Setup,
    machine: &MachineInputs,
    plan: &BuildPlan,
    compiled: &Compilation,
    built: &BuiltKernels,
) -> Result<Draft> {
    let root = &run.context.package.root;
    let selection = run.context.selection().unwrap_or(&setup.selection);
    let recipes = Recipes::new(run, selection)?;
    let read = compiled.inputs.iter().filter_map(|input| match &input.subject {
        Subject::File(path) if root.join(path).is_file() => Some(Path::new(path)),
        _ => None,
    });
    let systems = [setup.store.root(), &setup.toolkit.root, &setup.environment.root].into_iter();
    let systems = systems.chain(machine.compilers_folders.iter().map(Path::new));
    let systems = Vec::from_iter(systems.flat_map(Path::canonicalize));
    let is_systems = |file: &Path| {
        let is_in_systems =
            file.canonicalize().is_ok_and(|it| systems.iter().any(|folder| it.starts_with(folder)));
        // The store may be under the package, as it is in some CI jobs.
        root.join(file).starts_with(setup.store.root())
            || recipes.places.portable(file).is_none() && is_in_systems
    };
    let (system_headers, own): (Vec<_>, Vec<_>) = read.partition(|file| is_systems(file));
    check_others_can_match(&recipes, &own, root)?;

    let mut artifacts = BTreeMap::new();
    let mut keep = |artifact: &PathBuf| -> Result<Digest> {
        let content = hashing::digest(&fs_err::read(artifact)?);
        artifacts.insert(content.clone(), artifact.clone());
        Ok(content)
    };
    let mut groups = Vec::new();
    for (set, recipe) in recipes.wanted() {
        let mut group = Group { recipe, modules: Vec::new(), host_objects: Vec::new() };
        for module in built.modules.iter().filter(|module| module.group.as_ref() == set.name) {
            let sources = [&module.source].into_iter().chain(&module.linked_sources);
            group.modules.push(Module {
                name: recipes.portable(&module.name),
                sources: sources.map(|source| recipes.portable(source)).collect(),
                content: keep(&module.artifact)?,
                min_driver: module.min_driver,
                images: module.held.clone(),
                figures: module.resources.clone(),
            });
        }
        for object in built.host_objects.iter().filter(|object| object.group.as_ref() == set.name) {
            let name =
                object.artifact.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let (source, content) = (recipes.portable(&object.source), keep(&object.artifact)?);
            group.host_objects.push(HostObject { name, source, content });
        }
        groups.push(group);
    }

    let has_host_code = groups.iter().any(Group::has_host_code);
    let has_rdc = plan.modules.iter().any(|module| !module.call.parts.is_empty());
    let mut runtime = BTreeMap::new();
    for name in link::runtime_libraries(has_rdc).filter(|_| has_host_code) {
        let mut folders = setup.environment.run_folders();
        folders.push(setup.toolkit.lib.clone());
        let mut paths = folders.iter().map(|folder| folder.join(format!("lib{name}.a")));
        let missing = || {
            Error::machine(format!("the toolkit lacks lib{name}.a")).hint("run `cargo gpu sync`")
        };
        runtime.insert(
            name.to_owned(),
            keep(&paths.find(|path| path.is_file()).ok_or_else(missing)?)?,
        );
    }
    let libraries = setup.locked.iter().flat_map(|locked| &locked.libraries);
    let libraries = libraries.map(|package| format!("{} {}", package.name, package.version));
    let found_sources = recipes.sets.iter().flat_map(|set| &set.sources);
    let found_sources =
        found_sources.filter(|source| run.found.files.iter().any(|it| it == **source));
    let variant = Variant {
        features: cargo::features(),
        platform: env::text("TARGET").filter(|_| has_host_code),
        archs: selection.targets.clone(),
        toolkit: setup.toolkit.release(),
        versions: [format!("nvcc {}", setup.toolkit.facts.nvcc)]
            .into_iter()
            .chain(libraries)
            .collect(),
        settings: Digest::from_parts(found_sources),
        sources: SourceHashes::record(&own, &system_headers, &recipes.places)?,
        groups,
        runtime,
    };
    Ok(Draft { variant, artifacts })
}

/// `/app` is not in `-Ivendor/app`.
fn has_path_in(flag: &str, folder: &Path) -> bool {
    let mut words = flag.match_indices(['=', '"', '<', ' ']).map(|(at, _)| &flag[at + 1..]);
    words.any(|word| word.starts_with(&*folder.to_string_lossy()))
}

/// Refuses the inputs that are this machine's alone, which no user's build could compare.
fn check_others_can_match(recipes: &Recipes<'_>, read: &[&Path], root: &Path) -> Result<()> {
    for variable in [vars::PREPEND_FLAGS, vars::APPEND_FLAGS] {
        if script::flags_in(variable)? != Flags::default() {
            return Err(Error::input(format!(
                "{variable} adds flags that the crate's users will not have"
            ))
            .hint("unset it, and put the flags that the kernels need in `flags`"));
        }
    }
    if let Some(file) = read.iter().find(|file| recipes.places.portable(file).is_none()) {
        return Err(Error::input(format!(
            "{} is in no folder that the crate's users will have",
            file.display()
        ))
        .hint(
            "put its folder in `include` or pass it to `Build::include`, and do not rely on CPATH",
        ));
    }
    let folders = recipes.places.folders();
    for (set, recipe) in recipes.wanted() {
        if let Some(flag) = set.flags.untracked_flag(|path| root.join(path).exists()) {
            return Err(Error::input(format!("the flag `{flag}` depends on this machine"))
                .hint("remove it, or put the folder that it names in `include`"));
        }
        let has_path = |flag: &&String| folders.iter().any(|(_, it)| has_path_in(flag, it));
        if let Some(flag) = recipe.flags.iter().find(has_path) {
            return Err(Error::input(format!("the flag `{flag}` has a path of this machine"))
                .hint("pass the folder to `Build::include`, and name the file from there"));
        }
    }
    Ok(())
}
