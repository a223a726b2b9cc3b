//! Finds the `.cu` files of a package that has no settings to name them.

use std::path::Path;

use gpu_cache::listing;

/// Where they are seldom compiled by the package's build script.
const NOT_LIBRARY: [&str; 3] = ["benches/", "examples/", "tests/"];

/// Each is spelled from the package's folder. Those of a package inside it are left out.
pub(crate) fn all(package: &Path) -> Vec<String> {
    let is_own = |file: &String| {
        let mut parents = Path::new(file).ancestors().skip(1);
        parents.all(|parent| {
            parent == Path::new("") || !package.join(parent).join("Cargo.toml").exists()
        })
    };
    let files = listing::sources(package, "").files.into_iter();
    files.filter(|file| file.ends_with(".cu") && is_own(file)).collect()
}

pub(crate) fn for_library(package: &Path) -> Vec<String> {
    let mut files = all(package);
    files.retain(|file| !NOT_LIBRARY.iter().any(|start| file.starts_with(start)));
    files
}
