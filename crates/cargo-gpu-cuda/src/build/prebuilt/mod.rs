//! Keeps the folder of each member that has `prebuilt` in line with its sources.

mod package_size;
mod writing;

use anyhow::Result;
use cargo_metadata::Package;
use gpu_core::{Error, config::Kernels, digest::Digest, line_info::LineInfo, vars};
use gpu_host::{
    env,
    files::near,
    lockfile,
    setup::{Overrides, ProjectPins, Setup},
    store::Store,
};
use gpu_prebuilt::{
    folder::PrebuiltFolder,
    manifest::{Draft, Variant},
    sources::text_digest,
    update,
};
use itertools::Itertools;

use super::{builder::Builder, prepared::Prepared, verified::VerifiedBuild};
use crate::{cargo::CommandLine, flags::BuildFlags};

/// Under the target folder: where the kernels are built for `archs`, if a build has other targets.
const TARGET_FOLDER: &str = "gpu-prebuilt";

/// `built` is what `builder` has just built with these flags.
pub(crate) fn keep_current(
    builder: &Builder<'_>,
    flags: &BuildFlags,
    built: &VerifiedBuild,
) -> Result<()> {
    let mut members = Vec::new();
    for member in builder.workspace.kernel_members() {
        let file = &member.manifest_path;
        let config = Kernels::from_manifest(&lockfile::read_text(file.as_ref())?, file.as_str())?;
        let found =
            built.packages.iter().find(|found| found.is_local && found.name == *member.name);
        if let Some((name, found)) = config.and_then(|config| config.prebuilt).zip(found) {
            members.push((member, PrebuiltFolder::new(&found.root, &name.0)));
        }
    }
    if members.is_empty() || !is_shippable(builder)? {
        return Ok(());
    }
    let is_for_archs = built.selection.targets == builder.in_use.lock.archs
        && builder.setup.line_info == LineInfo::Nowhere;
    let other_build = (!is_for_archs).then(|| build_for_archs(builder, flags)).transpose()?;
    let built = other_build.as_ref().unwrap_or(built);
    members.iter().try_for_each(|(member, folder)| keep_one(builder, member, folder, built))
}

/// The folder holds what the first locked toolkit makes, at its best. A job for another toolkit
/// leaves it to the job for that one.
fn is_shippable(builder: &Builder<'_>) -> Result<bool> {
    let (setup, lock) = (&builder.setup, &builder.in_use.lock);
    if lock.archs.is_empty() {
        let error =
            Error::input("`prebuilt` needs the archs to build for, and the workspace has none");
        return Err(error.hint("set `archs` in [workspace.metadata.gpu]").into());
    }
    let first = lock.toolkit(None, builder.in_use.toolkit.platform)?.release;
    if setup.is_quick || builder.in_use.toolkit.release != first {
        return Ok(false);
    }
    let why_not = match setup.off_lock.first() {
        Some(line) => line.clone(),
        None if env::is_on(vars::LINEINFO) => format!("{} is set", vars::LINEINFO),
        None => return Ok(true),
    };
    let words = format!("the prebuilt kernels are neither checked nor updated, since {why_not}");
    if builder.project.flags.is_locked() {
        return Err(Error::input(words)
            .hint("unset that variable, or leave out `--locked`")
            .into());
    }
    builder.ui.warn(words);
    Ok(false)
}

/// build.rs may act on the targets, so it has to run again for them. In a folder of its own, that
/// leaves the first build as it is.
fn build_for_archs(builder: &Builder<'_>, flags: &BuildFlags) -> Result<VerifiedBuild> {
    let overrides = Overrides {
        arch: Some("locked".to_owned()),
        line_info: LineInfo::Nowhere,
        ..builder.overrides.clone()
    };
    let fixed = ProjectPins::Lock(&builder.lock);
    let setup =
        Setup::resolve(&Store::locate()?, fixed, &overrides, &builder.project.output_folder)?;
    let prepared = Prepared { overrides, setup, ..Prepared::clone(builder) };
    let mut flags = flags.clone();
    flags.target_dir = Some(builder.workspace.target_folder(&flags).join(TARGET_FOLDER));
    builder.ui.status("Prebuilding", "the kernels that ship with the crate");
    Builder::new(prepared, builder.workspace)?.run("check", &flags, &CommandLine::default())
}

fn keep_one(
    builder: &Builder<'_>,
    member: &Package,
    folder: &PrebuiltFolder,
    built: &VerifiedBuild,
) -> Result<()> {
    let (ui, shown) = (builder.ui, near(&folder.path).display());
    let Some(found) =
        built.packages.iter().find(|found| found.is_local && found.name == *member.name)
    else {
        return Ok(());
    };
    let mut draft = read_draft(member, found)?;
    draft.variant.settings = settings(member, &draft.variant.settings);
    let (stored, damage) = writing::read_own(folder)?;
    let fault = |variant: &Variant| {
        let damaged = variant.contents().into_iter().find_map(|it| folder.read(&stored, it).err());
        variant.sources.changed_in_package(&found.root).or(damaged.map(|error| error.message))
    };
    let update = update::plan(&stored.variants, &draft.variant, &fault);
    let is_current = update.reasons.is_empty();
    if !is_current && builder.project.flags.is_locked() {
        let reasons = damage.map_or(update.reasons, |damage| vec![damage]);
        return Err(Error::check(format!("{shown} is out of date"))
            .notes(reasons.into_iter().unique())
            .hint("run `cargo gpu build` without `--locked`, and commit the folder")
            .into());
    }
    if !is_current {
        let _spinner = ui.spinner("Compressing", shown.to_string());
        let files = writing::prepare(folder, &stored, update.variants, &draft)?;
        built.guard.check_unchanged()?;
        ui.cancel.check()?;
        files.write(folder)?;
        ui.status("Wrote", &shown);
    }
    ui.warn_all(update.dropped.iter().map(|variant| {
        format!(
            "{shown} no longer has kernels for {}; run `cargo gpu build` for that again",
            variant.describe()
        )
    }));
    ui.warn_all(package_size::warning(member, folder, !is_current));
    Ok(())
}

fn read_draft(member: &Package, found: &super::verified::CheckedPackage) -> Result<Draft, Error> {
    let json = std::fs::read(found.stamp.with_file_name(Draft::FILE_NAME)).ok();
    let json = json.filter(|_| found.built.prebuilt_with.is_none());
    let draft: Option<Result<Draft, Error>> =
        json.and_then(|json| serde_json::from_slice(&json).ok());
    let draft = draft.unwrap_or_else(|| {
        Err(Error::check("its build script did not describe them").hint(format!(
            "give gpu-build and cargo gpu the same version; outside the workspace's folder, set {}=off",
            vars::PREBUILT
        )))
    });
    draft.map_err(|error| Error {
        message: format!("the kernels of `{}` cannot be prebuilt: {}", member.name, error.message),
        ..error
    })
}

/// What could change the recipes of a variant that this build does not make. `sources` is the
/// script's part.
fn settings(member: &Package, sources: &Digest) -> Digest {
    let mut table = member.metadata["gpu"].clone();
    table.as_object_mut().map(|table| table.remove("budgets"));
    table.sort_all_objects();
    let script = member.targets.iter().find(|target| target.is_custom_build());
    let script = script.and_then(|script| std::fs::read(&script.src_path).ok()).unwrap_or_default();
    Digest::from_parts([
        table.to_string().as_str(),
        text_digest(&script).as_str(),
        sources.as_str(),
    ])
}
