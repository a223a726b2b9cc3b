//! `cargo gpu cache`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use gpu_cache::{
    disk::Cache,
    prune::{CacheLimits, DiskUsage},
};
use gpu_core::{config::ByteSize, count};
use gpu_host::{
    files,
    store::{Prefix, Store},
};
use gpu_runner::table::Table;
use serde::Serialize;

use crate::ui::Ui;

/// An install that was used this lately may be in use now.
const LEAST_INSTALL_AGE: Duration = Duration::from_secs(24 * 3600);

/// Show the store, and prune it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu cache --max-age 30d --max-size 2G")]
pub(crate) struct CacheArgs {
    /// Remove the kernels, toolkits and libraries that were not used for this long
    #[arg(long, value_name = "AGE")]
    max_age: Option<humantime::Duration>,
    /// Remove the kernels that were used longest ago, until the rest fit in this
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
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
    let cache = Cache::locate(&store).filter(|cache| cache.root().exists());
    let spinner = ui.spinner("Reading", "the store");
    let limits = CacheLimits { size: args.max_size, age: args.max_age.map(Into::into) };
    let mut removed = DiskUsage::default();
    if let Some(cache) = cache.as_ref().filter(|_| limits.size.is_some() || limits.age.is_some()) {
        removed = cache.prune(&limits, || ui.status("Waiting", "for a running build"))?;
    }
    for prefix in installs(&store).into_iter().filter(|prefix| is_old(prefix, limits.age)) {
        let usage = DiskUsage::of(&prefix.0);
        files::remove(&prefix.marker())?;
        files::remove(&prefix.0)?;
        removed =
            DiskUsage { files: removed.files + usage.files, bytes: removed.bytes + usage.bytes };
    }

    let kernels = cache.map(|cache| ("compiled kernels".to_owned(), cache.root().to_owned()));
    let others = installs(&store)
        .into_iter()
        .map(|prefix| prefix.0)
        .chain([store.index()])
        .filter(|path| path.exists());
    let others = others
        .map(|path| (path.strip_prefix(store.root()).unwrap_or(&path).display().to_string(), path));
    let parts = kernels.into_iter().chain(others).map(|(name, path)| StorePart {
        name,
        usage: DiskUsage::of(&path),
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

fn installs(store: &Store) -> Vec<Prefix> {
    let folders = ["toolkits", "compilers", "libraries", "environments", "tools"]
        .map(|kind| files::children(&store.root().join(kind), ""));
    folders.concat().into_iter().filter(|path| path.is_dir()).map(Prefix).collect()
}

/// What an install left when it was cut short has no marker, and goes by its folder's time.
fn is_old(prefix: &Prefix, most: Option<Duration>) -> bool {
    let age =
        prefix.unused_for().or_else(|| prefix.0.metadata().ok()?.modified().ok()?.elapsed().ok());
    most.is_some_and(|most| age > Some(most.max(LEAST_INSTALL_AGE)))
}
