//! Takes the prebuilt kernels in place of a compile, if they are what a compile would give.

use std::{collections::BTreeMap, path::PathBuf};

use gpu_cache::input::{Input, Subject};
use gpu_core::{
    Error, Result,
    built::{BuiltKernels, BuiltModule, HostObject},
    config::Output,
    digest::Digest,
    vars,
};
use gpu_host::{env, files};
use gpu_prebuilt::{
    coverage,
    manifest::{Group, Variant, describe_features},
};

use super::{Shipment, recipes::Recipes};
use crate::{
    cargo,
    emit::{archive, artifacts, link},
    plan::sets::PlannedSet,
    script::{ScriptRecord, ScriptRun},
};

/// Under `OUT_DIR`: the archives of CUDA's runtime, on a machine with no toolkit.
const RUNTIME_FOLDER: &str = "gpu-runtime";

/// The error's message says what differs. Cargo has then been told nothing but what to watch.
pub(crate) fn embed(
    run: &ScriptRun<'_>,
    shipment: &Result<Shipment>,
    record: &mut ScriptRecord,
) -> Result<BuiltKernels> {
    let (package, setup) = (&run.context.package, run.context.setup());
    if setup.is_none() {
        // The command has a toolkit, and so takes this build for a stale one.
        record.inputs.insert(Input::setting("the toolkit", "none"));
    }
    record.inputs.extend([vars::PREPEND_FLAGS, vars::APPEND_FLAGS].map(Input::variable));
    let shipment = shipment.as_ref().map_err(Error::clone)?;
    let recipes = Recipes::new(run, &shipment.selection)?;
    let (variant, groups) = choose(run, shipment, &recipes, record)?;

    let built_sets = recipes.sets.iter().filter(|set| set.skipped.is_none());
    let wanted = Vec::from_iter(built_sets.flat_map(|set| set.link).cloned());
    let libraries = setup.map_or_else(
        || link::without_toolkit(package, &wanted),
        |it| link::find_libraries(&wanted, it),
    )?;
    let mut built = BuiltKernels {
        prebuilt_with: Some(variant.toolkit),
        skipped: recipes.sets.iter().filter_map(|set| set.skipped.clone()).collect(),
        warnings: libraries.iter().filter_map(|library| library.warning.clone()).collect(),
        ..BuiltKernels::default()
    };
    let mut contents = BTreeMap::new();
    for (set, group) in &groups {
        describe(run, &recipes, shipment, (set, group), &mut built, &mut contents);
    }
    let runtime_folder = package.out_dir.join(RUNTIME_FOLDER);
    if setup.is_none() && groups.iter().any(|(_, group)| group.has_host_code()) {
        for name in link::runtime_libraries(true) {
            let file = runtime_folder.join(format!("lib{name}.a"));
            contents.extend(variant.runtime.get(name).map(|content| (file, content)));
        }
    }
    decompress(shipment, &contents)?;
    for (file, content) in contents {
        record.inputs.insert(Input::new(
            Subject::File(file.to_string_lossy().into_owned()),
            content.clone(),
        ));
    }

    let compiler = setup.map_or("cc".as_ref(), |setup| setup.host_compiler.path.as_path());
    let archive =
        archive::make(package, compiler, &built, setup.is_none().then_some(variant.toolkit))?;
    let has_rdc = groups.iter().any(|(_, group)| group.recipe.rdc && !group.modules.is_empty());
    match setup {
        Some(setup) => link::instruct_cargo(package, setup, archive.as_ref(), has_rdc, &libraries)?,
        None => link::instruct_cargo_without_toolkit(
            package,
            &runtime_folder,
            archive.as_ref(),
            has_rdc,
            &libraries,
        ),
    }
    Ok(built)
}

type MatchedGroup<'a> = (&'a PlannedSet<'a>, &'a Group);

/// If no variant will do, the error is that of the one for this build's features and platform.
fn choose<'a>(
    run: &ScriptRun<'_>,
    shipment: &'a Shipment,
    recipes: &'a Recipes<'a>,
    record: &mut ScriptRecord,
) -> Result<(&'a Variant, Vec<MatchedGroup<'a>>)> {
    let (features, platform) = (cargo::features(), env::text("TARGET"));
    let mut variants = Vec::from_iter(&shipment.manifest.variants);
    variants.sort_by_key(|it| {
        (it.platform.is_some() && it.platform != platform, it.features != features)
    });
    let mut reasons = Vec::new();
    for variant in variants {
        observe(run, recipes, variant, record);
        let groups = matching_groups(run, shipment, recipes, variant);
        match groups
            .and_then(|groups| variant.sources.difference(&recipes.places).map_or(Ok(groups), Err))
        {
            Ok(groups) => return Ok((variant, groups)),
            Err(why) => reasons.push(why),
        }
    }
    Err(Error::check(reasons.into_iter().next().unwrap_or_default()))
}

fn observe(
    run: &ScriptRun<'_>,
    recipes: &Recipes<'_>,
    variant: &Variant,
    record: &mut ScriptRecord,
) {
    let (root, out_dir) = (&run.context.package.root, &run.context.package.out_dir);
    let spelled =
        |path: PathBuf| path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
    let files = variant.sources.read.keys().filter_map(|name| recipes.places.real(name));
    let folders = recipes.places.header_folders(&variant.sources).into_iter();
    let folders = Vec::from_iter(folders.filter(|folder| !folder.starts_with(out_dir)));
    // A folder that holds the target folder is watched only for the new names that cargo is given.
    let holds_target =
        |it: &&PathBuf| it.canonicalize().is_ok_and(|real| out_dir.starts_with(real));
    for folder in folders.iter().filter(holds_target) {
        let paths = variant.sources.system_includes.iter().map(|name| folder.join(name));
        let absent = paths.filter(|path| !path.exists()).map(spelled);
        record.inputs.extend(absent.map(Subject::WatchedPath).map(Input::watched));
    }
    let pre_included = recipes.sets.iter().flat_map(|set| set.flags.pre_included());
    let subjects = files
        .chain(pre_included.map(|name| root.join(name)))
        .map(spelled)
        .map(Subject::File)
        .chain(folders.into_iter().map(spelled).map(Subject::HeadersUnder));
    record.inputs.extend(subjects.map(|subject| run.observer.observe(subject)));
}

/// The error says what differs.
fn matching_groups<'a>(
    run: &ScriptRun<'_>,
    shipment: &Shipment,
    recipes: &'a Recipes<'a>,
    variant: &'a Variant,
) -> Result<Vec<MatchedGroup<'a>>, String> {
    let with_features = |why: String| match cargo::features() {
        features if features == variant.features => why,
        features => format!(
            "{why}; they are for {}, and this build has {}",
            describe_features(&variant.features),
            describe_features(&features)
        ),
    };
    let mut groups = Vec::new();
    for (set, recipe) in recipes.wanted() {
        let lacking = || with_features(format!("they lack {}", recipe.describe()));
        let group = variant.group(set.name).ok_or_else(lacking)?;
        if let Some(why) = recipe.difference_from(&group.recipe) {
            return Err(with_features(why));
        }
        let pairs =
            group.modules.iter().flat_map(|module| set.targets.iter().map(move |it| (module, *it)));
        let mut gaps = pairs.filter_map(|(module, target)| {
            coverage::gap(module, variant.toolkit, target, shipment.driver_limit)
        });
        if let Some(why) = gaps.next().or_else(|| other_need(run, set, group, variant)) {
            return Err(why);
        }
        groups.push((set, group));
    }
    Ok(groups)
}

/// What this machine needs besides the same code.
fn other_need(
    run: &ScriptRun<'_>,
    set: &PlannedSet<'_>,
    group: &Group,
    variant: &Variant,
) -> Option<String> {
    let (setup, toolkit) = (run.context.setup(), variant.toolkit);
    if setup.is_some_and(|setup| set.sources.iter().any(|source| setup.line_info.covers(source))) {
        return Some("this build asks for line numbers".to_owned());
    }
    let platform = variant.platform.as_ref().filter(|_| group.has_host_code())?;
    if ["TARGET", "HOST"].iter().any(|name| env::text(name).as_ref() != Some(platform)) {
        return Some(format!("their static library is for builds on and for {platform}"));
    }
    // A program has one runtime, which is the toolkit's wherever there is a toolkit.
    let own = setup?.toolkit.release();
    (own < toolkit || own.major != toolkit.major)
        .then(|| format!("their static library needs the runtime of CUDA {toolkit}, and this build links that of {own}"))
}

/// Adds the group to `built`, and to `contents` what each of its artifacts is to hold.
fn describe<'a>(
    run: &ScriptRun<'_>,
    recipes: &Recipes<'_>,
    shipment: &Shipment,
    (set, group): (&PlannedSet<'_>, &'a Group),
    built: &mut BuiltKernels,
    contents: &mut BTreeMap<PathBuf, &'a Digest>,
) {
    let package = &run.context.package;
    let here = |source: &String| {
        let own = set.sources.iter().find(|own| recipes.portable(own) == *source);
        own.map_or(source.clone(), |own| (*own).to_owned())
    };
    for module in &group.modules {
        let artifact = artifacts::path(package, &module.name, set.output);
        contents.insert(artifact.clone(), &module.content);
        let stored = shipment.manifest.files.get(&module.content);
        let mut sources = module.sources.iter().map(here);
        built.modules.push(BuiltModule {
            name: module.name.clone(),
            source: sources.next().unwrap_or_default(),
            linked_sources: sources.collect(),
            group: set.name.cloned(),
            gate: set.gate.clone(),
            output: set.output,
            artifact,
            size: stored.map_or(0, |stored| stored.decompressed_size as u64),
            toolkit: shipment.toolkit,
            min_driver: module.min_driver,
            held: module.images.clone(),
            resources: module.figures.clone(),
            trial_cubins: BTreeMap::new(),
            nvcc_flags: set.flags.nvcc.clone(),
            clang_options: set.flags.for_clang(),
        });
    }
    for object in &group.host_objects {
        let artifact = artifacts::path(package, &object.name, Output::Static);
        contents.insert(artifact.clone(), &object.content);
        built.host_objects.push(HostObject {
            source: here(&object.source),
            group: set.name.cloned(),
            gate: set.gate.clone(),
            artifact,
            clang_options: set.flags.for_clang(),
        });
    }
}

/// A build script is not optimised, so this is most of its time, and the files go side by side.
fn decompress(shipment: &Shipment, contents: &BTreeMap<PathBuf, &Digest>) -> Result<()> {
    let waiting = std::sync::Mutex::new(contents.iter());
    let work = || -> Result<()> {
        while let Some((file, content)) = waiting.lock().ok().and_then(|mut it| it.next()) {
            files::write_if_changed(
                file,
                &shipment.folder.decompress(&shipment.manifest, content)?,
            )?;
        }
        Ok(())
    };
    let threads = env::text("NUM_JOBS").and_then(|it| it.parse().ok()).unwrap_or(1_usize);
    std::thread::scope(|scope| {
        let helpers = Vec::from_iter((1..threads.min(contents.len())).map(|_| scope.spawn(work)));
        let own = work();
        let lost = |_| Err(Error::check("a module cannot be decompressed"));
        helpers.into_iter().try_for_each(|helper| helper.join().unwrap_or_else(lost)).and(own)
    })
}
