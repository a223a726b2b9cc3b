//! Writes the launchers' file under `cargo gpu`, and otherwise checks it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use gpu_cache::{
    hashing,
    input::{Input, Subject},
};
use gpu_core::{
    Error, Result,
    build_event::BuildEvent,
    config::{LaunchersFile, Output, read_key},
    vars,
};
use gpu_host::{env, files};
use gpu_nvcc::CallOutput;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    kernel::DeclaredModule,
    render::LauncherType,
    text::{self, LauncherChange},
};
use crate::{
    context::BuildContext,
    plan::{
        modules::{self, PlannedModule},
        names::{item_name, stem},
        sources::{self, SourceFiles},
    },
};

const MOST_LISTED: usize = 8;

/// Gives the file as an input of the build, if the crate has one.
pub(crate) fn keep_current(
    context: &BuildContext,
    found: &[String],
    planned: &[PlannedModule],
    compiled: &[CallOutput],
) -> Result<Option<Input>> {
    let BuildContext { package, config, .. } = context;
    let Some(LaunchersFile(name)) = &config.launchers else { return Ok(None) };
    let path = package.root.join(name);
    let mut saved = if path.exists() { fs_err::read(&path)? } else { Vec::new() };
    let old = String::from_utf8_lossy(&saved).trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if !old.trim().is_empty() && !text::is_generated(&old) {
        return Err(Error::input(format!(
            "`launchers` names {name}, which is a file of your own that would be overwritten"
        ))
        .hint("name a new file, or move that one away"));
    }

    let dependencies = dependencies(&context.manifest)?;
    let declared = |module: &LauncherType| {
        let is_same = |planned: &PlannedModule| {
            planned.group == module.group && planned.call.source == module.sources[0]
        };
        let (_, compiled) = planned.iter().zip(compiled).find(|(planned, _)| is_same(planned))?;
        let read = |file| std::fs::read(package.root.join(file)).unwrap_or_default();
        let own_files = compiled.own_files.iter().chain(&module.sources).collect::<BTreeSet<_>>();
        let own_text = Vec::from_iter(own_files.into_iter().map(read)).concat();
        Some(DeclaredModule::new(
            &compiled.declarations,
            &String::from_utf8_lossy(&own_text),
            &dependencies,
        ))
    };
    let modules = launcher_types(context, found)?.into_iter().map(|module| {
        let declared = declared(&module);
        (module, declared)
    });
    let new = text::updated(&old, &Vec::from_iter(modules), &context.bindings_file);

    if package.is_fetched() {
        // Another version may have written it, for other archs. Only wrong types are a danger.
        let mut changes = text::changes(&old, &new);
        changes.retain(|(_, change)| *change == LauncherChange::OtherTypes);
        if !changes.is_empty() {
            return Err(out_of_date(name, &changes)
                .hint("tell the crate's author which targets you build for"));
        }
    } else if new != old && env::is_on(vars::MAY_WRITE) {
        let has_crlf = saved.contains(&b'\r');
        saved = if has_crlf { new.replace('\n', "\r\n").into() } else { new.into() };
        write(&path, &saved, context)?;
    } else if new != old {
        return Err(out_of_date(name, &text::changes(&old, &new))
            .hint("run `cargo gpu build` without `--locked`, and commit the file"));
    }
    Ok(Some(Input::new(
        Subject::File(path.to_string_lossy().into_owned()),
        hashing::digest(&saved),
    )))
}

fn write(path: &Path, content: &[u8], context: &BuildContext) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let folders_time = folder.metadata().and_then(|metadata| metadata.modified());
    files::write_atomically(path, content)?;
    // Cargo would run the script again for a file or folder that is newer than its start. That
    // costs only time, and only an owner may set these.
    let _ = files::set_modified(path, context.started - Duration::from_secs(2));
    let _ = folders_time.and_then(|time| files::set_modified(folder, time));
    gpu_host::events::send(&BuildEvent::Wrote { path: path.to_owned() });
    Ok(())
}

fn out_of_date(file: &str, changes: &[(String, LauncherChange)]) -> Error {
    let lines = changes.iter().take(MOST_LISTED).map(|(kernel, change)| match change {
        LauncherChange::Added => format!("`{kernel}` has no launcher"),
        LauncherChange::Removed => format!("`{kernel}` is gone"),
        LauncherChange::OtherTypes => format!("`{kernel}` has other parameters"),
    });
    Error::check(format!("{file} is out of date")).notes(lines)
}

/// Those that are not optional, since the one file has to compile with any features.
fn dependencies(manifest: &str) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum DependencyEntry {
        SaysOptional { optional: bool },
        Other(IgnoredAny),
    }
    let table: Option<BTreeMap<String, DependencyEntry>> =
        read_key(manifest, "Cargo.toml", "dependencies")?;
    let mut table = table.unwrap_or_default();
    table.retain(|_, entry| !matches!(entry, DependencyEntry::SaysOptional { optional: true }));
    Ok(table.into_keys().collect())
}

/// One for each module that any build could have, and that cudarc can load.
fn launcher_types(context: &BuildContext, found: &[String]) -> Result<Vec<LauncherType>> {
    let BuildContext { package, config, added_sources, .. } = context;
    let mut types = Vec::<LauncherType>::new();
    for set in sources::assign(config, &SourceFiles { found, added: added_sources })? {
        let (group, output) = (set.group.map(|(name, _)| name), modules::output_kind(&set, config));
        let all = Vec::from_iter(set.sources.iter().map(|source| (*source).to_owned()));
        let named = match modules::linked_name(&set, config, &package.name) {
            _ if output == Output::Static || all.is_empty() => Vec::new(),
            Some(name) => vec![(name, all)],
            None => set
                .sources
                .iter()
                .map(|source| (stem(source), vec![(*source).to_owned()]))
                .collect(),
        };
        for (module, sources) in named {
            let (item, mut name) = (item_name(module), type_name(module));
            // Groups that exclude one another may each have a source of this name.
            while types.iter().any(|earlier| earlier.name == name) {
                let prefix = type_name(group.map_or("other", String::as_str));
                name.insert_str(0, prefix.strip_suffix("Kernels").unwrap_or(&prefix));
            }
            types.push(LauncherType { name, item, sources, group: group.cloned(), output });
        }
    }
    if types.is_empty() {
        return Err(Error::input("`launchers` needs a fatbin or PTX, and the crate has neither")
            .hint("remove it; a static library's kernels are launched by its own host code"));
    }
    Ok(types)
}

/// `fused_logp` gives `FusedLogpKernels`.
fn type_name(module: &str) -> String {
    let item = item_name(module);
    let words = item.split('_').flat_map(|word| {
        let mut letters = word.chars();
        letters.next().into_iter().chain(letters.flat_map(char::to_lowercase))
    });
    let name = String::from_iter(words);
    let start = if name.starts_with(unicode_ident::is_xid_start) { "" } else { "Module" };
    format!("{start}{name}Kernels")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_dependency_types_nothing() {
        let manifest = "[dependencies]\na = '1'\nb = { version = '1', optional = true }\n\
            c = { workspace = true, features = ['x'] }\nd = { path = '..', optional = false }";
        assert_eq!(Vec::from_iter(dependencies(manifest).unwrap()), ["a", "c", "d"]);
    }

    #[test]
    fn any_file_name_gives_a_type_name() {
        let names = ["fused_logp", "flash-attn.v2", "3d", "größe", "_"].map(type_name);
        assert_eq!(
            names,
            [
                "FusedLogpKernels",
                "FlashAttnV2Kernels",
                "Module3dKernels",
                "GrösseKernels",
                "ModuleKernels"
            ]
        );
    }
}
