//! Whether a registry will take the package with its prebuilt folder.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
};

use cargo_metadata::Package;
use flate2::{Compression, write::GzEncoder};
use gpu_core::join;
use gpu_host::{cmd, command::Cmd, env, files};
use gpu_prebuilt::folder::{self, PrebuiltFolder};

const REGISTRY_LIMIT: u64 = 10_000_000;
const MOST_NAMED: usize = 3;

/// The rest of the package is looked at only if the folder `has_changed`, since that takes a while.
pub(super) fn warning(
    member: &Package,
    folder: &PrebuiltFolder,
    has_changed: bool,
) -> Option<String> {
    let stored = files::children(&folder.path, "").into_iter().filter_map(|path| {
        let name = path.file_name()?.to_str().filter(|name| folder::is_stored_name(name))?;
        Some((path.metadata().ok()?.len(), name.to_owned()))
    });
    let (stored, packaged) =
        (stored.collect(), has_changed.then(|| packaged_files(member)).flatten());
    let in_package =
        BTreeSet::from_iter(packaged.iter().flatten().flat_map(|file| file.canonicalize()));
    let is_needed = |file: &PathBuf| *file == folder.manifest_path() || is_stored(file);
    let mut needed = files::children(&folder.path, "")
        .into_iter()
        .filter(is_needed)
        .flat_map(|it| it.canonicalize());
    if packaged.is_some() && !needed.all(|file| in_package.contains(&file)) {
        return Some(format!(
            "`cargo package` would leave out {}, or a part of it; add it to `include`, and do not let git ignore it",
            folder.name
        ));
    }
    too_large(&folder.name, stored, gzipped_size(&packaged.unwrap_or_default()).unwrap_or(0))
}

/// `stored` has the size and name of each module's file.
fn too_large(folder: &str, mut stored: Vec<(u64, String)>, other_bytes: u64) -> Option<String> {
    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    let total = stored.iter().map(|(size, _)| size).sum::<u64>() + other_bytes;
    stored.sort_by(|one, other| other.cmp(one));
    let largest = stored.iter().take(MOST_NAMED).map(|(size, name)| {
        format!("{} ({})", name.split('-').next().unwrap_or(name), megabytes(*size))
    });
    (total > REGISTRY_LIMIT).then(|| {
        format!(
            "with {folder}, the package has {}, and a registry usually takes {}; the largest modules \
             are {}; build for fewer `archs`, or ship a pack from `cargo gpu cache --export`",
            megabytes(total),
            megabytes(REGISTRY_LIMIT),
            join(largest, ", ")
        )
    })
}

/// `None` if cargo cannot list them.
fn packaged_files(member: &Package) -> Option<Vec<PathBuf>> {
    let (cargo, manifest) =
        (env::path("CARGO").unwrap_or("cargo".into()), member.manifest_path.as_std_path());
    let name = member.name.as_str();
    let mut command = cmd!(
        "{cargo} package --list --allow-dirty --offline --package {name} --manifest-path {manifest}"
    )
    .ok()?;
    Some(command.read().ok()?.lines().map(|file| manifest.with_file_name(file)).collect())
}

fn is_stored(file: &Path) -> bool {
    file.file_name().is_some_and(|name| folder::is_stored_name(&name.to_string_lossy()))
}

/// Of those that are not compressed already.
fn gzipped_size(files: &[PathBuf]) -> std::io::Result<u64> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    for file in files.iter().filter(|file| !is_stored(file)) {
        // Cargo lists some files that it makes only when it packages.
        gzip.write_all(&std::fs::read(file).unwrap_or_default())?;
    }
    Ok(gzip.finish()?.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_modules_are_named_once_the_package_is_too_large() {
        let stored = || {
            [(1, "a"), (4, "b"), (1, "c"), (3, "d")]
                .map(|(size, name)| (size * 1_000_000, format!("{name}-0.o.zst")))
        };
        assert_eq!(too_large("prebuilt", stored().into(), 1_000_000), None);
        let warning = too_large("prebuilt", stored().into(), 1_500_000).unwrap();
        assert!(
            warning.contains("has 10.5 MB")
                && warning.contains("are b (4.0 MB), d (3.0 MB), c (1.0 MB);")
        );
    }
}
