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
    changes::{LauncherChange, changes},
    kernel::DeclaredModule,
    sections::{self, Section},
    text::{self, Declared, FileContext},
};
use crate::{
    context::BuildContext,
    plan::{
        modules::{BuildPlan, PlannedModule},
        sources::SourceFiles,
    },
    verify::hand_written,
};

const MOST_LISTED: usize = 8;

/// Gives the file as an input of the build, if the crate has one.
pub(crate) fn keep_current(
    context: &BuildContext,
    files: SourceFiles<'_>,
    plan: &BuildPlan,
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
    let declared = |section: &Section| {
        let is_same = |planned: &PlannedModule| {
            planned.group == section.group && planned.call.source == section.sources[0]
        };
        let (_, compiled) =
            plan.modules.iter().zip(compiled).find(|(planned, _)| is_same(planned))?;
        if section.output == Output::Static {
            return Some(Declared::Functions(hand_written::exported_functions(compiled)));
        }
        let read = |file| std::fs::read(package.root.join(file)).unwrap_or_default();
        let own_files = compiled.own_files.iter().chain(&section.sources).collect::<BTreeSet<_>>();
        let own_text = Vec::from_iter(own_files.into_iter().map(read)).concat();
        let own_text = String::from_utf8_lossy(&own_text);
        Some(Declared::Kernels(DeclaredModule::new(
            &compiled.declarations,
            &own_text,
            &dependencies,
        )))
    };
    let mut sections =
        sections::all(&package.name, config, &files, |it| plan.host_sources.contains(it))?;
    // A crate that loads its modules in some other way still gets its static library's functions.
    if !context.manifest.contains("cudarc") && sections.iter().any(|it| it.output == Output::Static)
    {
        sections.retain(|section| section.output == Output::Static);
    }
    let sections = sections.into_iter().map(|section| {
        let declared = declared(&section);
        (section, declared)
    });
    let file = FileContext { bindings_file: &context.bindings_file, dependencies: &dependencies };
    let new = text::updated(&old, &Vec::from_iter(sections), &file);

    if package.is_fetched() {
        // Another version may have written it, for other archs. Only wrong types are a danger.
        let mut changes = changes(&old, &new);
        changes.retain(|(_, change)| {
            !matches!(change, LauncherChange::Added | LauncherChange::Removed)
        });
        if !changes.is_empty() {
            return Err(out_of_date(name, &changes)
                .hint("tell the crate's author which targets you build for"));
        }
    } else if new != old && env::is_on(vars::MAY_WRITE) {
        let has_crlf = saved.contains(&b'\r');
        saved = if has_crlf { new.replace('\n', "\r\n").into() } else { new.into() };
        write(&path, &saved, context)?;
    } else if new != old {
        return Err(out_of_date(name, &changes(&old, &new))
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
        LauncherChange::Added => format!("`{kernel}` is not in it"),
        LauncherChange::Removed => format!("`{kernel}` is gone"),
        LauncherChange::OtherTypes => format!("`{kernel}` has other parameters"),
        LauncherChange::OtherLayout(parameter) => {
            format!("`{kernel}` has another layout for its parameter `{parameter}`")
        }
        LauncherChange::OtherDefinition => format!("the type `{kernel}` has another layout"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_dependency_types_nothing() {
        let manifest = "[dependencies]\na = '1'\nb = { version = '1', optional = true }\n\
            c = { workspace = true, features = ['x'] }\nd = { path = '..', optional = false }";
        assert_eq!(Vec::from_iter(dependencies(manifest).unwrap()), ["a", "c", "d"]);
    }
}
