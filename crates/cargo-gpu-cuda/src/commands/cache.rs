//! `cargo gpu cache`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use gpu_cache::{
    disk::Cache,
    prune::{CacheLimits, DiskUsage},
};
use gpu_core::{Error, config::ByteSize, count, digest::Digest, lock, vars};
use gpu_host::{
    file_lock::{Access, FileLock},
    files,
    lockfile::LockFile,
    project::Project,
    store::{Prefix, Store},
};
use gpu_install::Installer;
use gpu_runner::report::table::Table;
use serde::Serialize;

use crate::{
    build::{prepared::Prepared, project_builder::BuildableProject},
    cache_pack::{
        export,
        import::{self, PackSource},
    },
    flags::{BuildFlags, ToolkitFlags, WorkspaceFlags},
    provision::Strictness,
    ui::Ui,
};

/// An install that was used this lately may be in use now.
const LEAST_INSTALL_AGE: Duration = Duration::from_secs(24 * 3600);

/// Show or prune the stored toolkits and compiled kernels, or move kernels to another machine
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  cargo gpu cache --max-age 30d --max-size 2G\n  cargo gpu cache --export kernels.pack --arch 80,90",
    mut_group("ToolkitFlags", only_for_export),
    mut_group("BuildFlags", only_for_export)
)]
#[expect(clippy::duplicated_attributes, reason = "one function serves both groups")]
pub(crate) struct CacheArgs {
    /// Remove the kernels, toolkits and libraries that were not used for this long, such as 30d
    #[arg(long, value_name = "AGE")]
    max_age: Option<humantime::Duration>,
    /// Remove the least recently used kernels, until the rest fit in this size, such as 2G
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Build, and write the compiled kernels to this file (a pack), for `--import` elsewhere
    #[arg(long, value_name = "FILE", conflicts_with_all = ["max_age", "max_size", "import", "quick"])]
    export: Option<PathBuf>,
    /// Add the compiled kernels from a file of `--export` to the cache
    #[arg(long, value_name = "FILE_OR_URL", conflicts_with_all = ["max_age", "max_size"])]
    import: Option<String>,
    /// The checksum that the file of `--import` must have; required with a URL
    #[arg(long, value_name = "HEX", requires = "import")]
    sha256: Option<Digest>,
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

/// With `--max-size`, an `--arch` would seem to limit what is removed.
fn only_for_export(flags: clap::ArgGroup) -> clap::ArgGroup {
    flags.requires("export").conflicts_with_all(["max_age", "max_size", "import"])
}

#[derive(Serialize)]
struct StoreReport {
    parts: Vec<StorePart>,
    removed: DiskUsage,
}

#[derive(Serialize)]
struct StorePart {
    name: String,
    path: PathBuf,
    #[serde(flatten)]
    usage: DiskUsage,
}

pub(crate) fn run(args: &CacheArgs, ui: &Ui) -> Result<()> {
    let store = Store::locate()?;
    match (&args.export, &args.import) {
        (Some(path), _) => export(path, args, &store, ui),
        (_, Some(place)) => import(place, args, &store, ui),
        _ => prune_and_show(args, &store, ui),
    }
}

fn export(path: &Path, args: &CacheArgs, store: &Store, ui: &Ui) -> Result<()> {
    ui.reserve_stdout_for(path)?;
    let (cache, is_for_cargo) = (cache_in_use(store)?, args.build.selects_packages());
    let buildable = BuildableProject::open(&args.workspace, is_for_cargo)?;
    // The GPUs here say nothing of the machines that will take it.
    let mut overrides = args.toolkit.overrides();
    overrides.default_to_locked();
    let prepared = Prepared::new(ui, buildable.project(), overrides, Strictness::Refuse("a pack"))?;
    let builder = buildable.builder(prepared, is_for_cargo)?;
    let pack = export::export(path, &cache, &builder, &args.build, ui)?;
    ui.result(format!(
        "wrote {} ({})\nsha256 {}",
        path.display(),
        ByteSize(pack.size),
        pack.sha256
    ));
    ui.report(&pack);
    Ok(())
}

fn import(place: &str, args: &CacheArgs, store: &Store, ui: &Ui) -> Result<()> {
    // It needs no cargo, since a container's build may not have its sources yet.
    let lock = match Project::discover(args.workspace.manifest_path.as_deref())? {
        Some(project) => LockFile::read(&project.root.join(lock::FILE_NAME))?.map(|file| file.lock),
        None => None,
    };

    let spinner = ui.spinner("Reading", "the pack");
    let source = PackSource { place, sha256: args.sha256.as_ref() };
    let installer = || Installer::new(store, args.workspace.is_offline(), ui);
    let pack = import::import(&source, &cache_in_use(store)?, lock.as_ref(), installer)?;
    drop(spinner);
    ui.result(format!("imported {}", pack.describe()));
    ui.report(&pack);
    Ok(())
}

fn cache_in_use(store: &Store) -> Result<Cache, Error> {
    Cache::locate(store)
        .ok_or_else(|| Error::input("the cache is off").hint(format!("unset {}", vars::CACHE)))
}

fn prune_and_show(args: &CacheArgs, store: &Store, ui: &Ui) -> Result<()> {
    let cache = Cache::locate(store).filter(|cache| cache.root().exists());
    let spinner = ui.spinner("Reading", "the store");
    let limits = CacheLimits { size: args.max_size, age: args.max_age.map(Into::into) };
    let mut removed = DiskUsage::default();
    if let Some(cache) = cache.as_ref().filter(|_| limits.size.is_some() || limits.age.is_some()) {
        removed = cache.prune(&limits, || ui.status("Waiting", "for a running build"))?;
    }
    for prefix in store.installs().into_iter().filter(|prefix| is_unused(prefix, limits.age)) {
        // An install that goes on from old downloads holds this lock. An environment has none.
        let lock_file = prefix.owner().lock_file();
        let lock = lock_file.exists().then(|| FileLock::open(&lock_file)).transpose()?;
        if lock.as_ref().is_some_and(|lock| !lock.try_take(Access::Exclusive).unwrap_or(true)) {
            continue;
        }
        let usage = DiskUsage::measure(&prefix.0);
        files::remove(&prefix.marker())?;
        files::remove(&prefix.0)?;
        removed.files += usage.files;
        removed.bytes += usage.bytes;
    }

    let kernels = cache.map(|cache| ("compiled kernels".to_owned(), cache.root().to_owned()));
    let others = store
        .installs()
        .into_iter()
        .map(|prefix| prefix.0)
        .chain([store.index()])
        .filter(|path| path.exists());
    let others = others
        .map(|path| (path.strip_prefix(store.root()).unwrap_or(&path).display().to_string(), path));
    let parts = kernels.into_iter().chain(others).map(|(name, path)| StorePart {
        name,
        usage: DiskUsage::measure(&path),
        path,
    });
    let report = StoreReport { parts: parts.collect(), removed };
    drop(spinner);

    if limits.size.is_some() || limits.age.is_some() {
        ui.status(
            "Removed",
            format!("{}, {}", count(removed.files, "file"), ByteSize(removed.bytes)),
        );
    }
    let mut table = Table::new([&*store.root().to_string_lossy(), ">size"]);
    for part in &report.parts {
        table.row([part.name.clone(), ByteSize(part.usage.bytes).to_string()]);
    }
    table.row([
        "total".to_owned(),
        ByteSize(report.parts.iter().map(|part| part.usage.bytes).sum()).to_string(),
    ]);
    ui.result(table);
    ui.report(&report);
    Ok(())
}

/// What an install left when it was cut short has no marker, and goes by its folder's time.
fn is_unused(prefix: &Prefix, most: Option<Duration>) -> bool {
    let age =
        prefix.unused_for().or_else(|| prefix.0.metadata().ok()?.modified().ok()?.elapsed().ok());
    most.is_some_and(|most| age > Some(most.max(LEAST_INSTALL_AGE)))
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn the_flags_of_a_build_go_only_with_export() {
        let is_accepted = |line: &str| {
            let command = CacheArgs::augment_args(clap::Command::new("cache").no_binary_name(true));
            command.try_get_matches_from(line.split_whitespace()).is_ok()
        };
        for line in ["", "--max-size 0", "--import a --offline", "--export a --arch 80 --release"] {
            assert!(is_accepted(line), "{line}");
        }
        for line in ["--arch 80", "--max-size 0 --arch 80", "--import a -r", "--export a --quick"] {
            assert!(!is_accepted(line), "{line}");
        }
    }
}
