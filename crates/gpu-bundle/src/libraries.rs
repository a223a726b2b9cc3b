//! Finds the shared libraries that a build made and that its test programs need.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use gpu_core::Error;
use gpu_inspect::LoaderNeeds;

use crate::test_build::{BuildOrigin, TestProgram};

/// The file of each library, by the name that the loader asks for.
pub(crate) fn find(
    programs: &[TestProgram],
    origin: &BuildOrigin,
) -> Result<BTreeMap<String, PathBuf>> {
    let mut found: BTreeMap<String, PathBuf> = BTreeMap::new();
    for program in programs {
        let (mut waiting, mut seen) = (vec![program.file.clone()], BTreeSet::new());
        // An RPATH also holds for what the file's libraries need.
        let mut rpath = Vec::new();
        while let Some(file) = waiting.pop() {
            let needs = LoaderNeeds::parse(&fs_err::read(&file)?, &file).unwrap_or_default();
            rpath.extend(needs.rpath);
            let folders = [&rpath[..], &program.cargo.library_folders, &needs.runpath].concat();
            for name in needs.libraries {
                let mut candidates = folders.iter().map(|folder| folder.join(&name));
                let Some(library) = candidates.find(|path| path.is_file()) else { continue };
                if !is_carried(&name, origin.is_output(&library)) || !seen.insert(name.clone()) {
                    continue;
                }
                if name.contains('/') {
                    return Err(Error::input(format!(
                        "{} needs {name} by its path, which a bundle cannot keep",
                        program.name()
                    ))
                    .hint("link the library with `-Wl,-soname,NAME`")
                    .into());
                }
                if let Some(other) = found.insert(name.clone(), library.clone())
                    && other != library
                    && fs_err::read(&other)? != fs_err::read(&library)?
                {
                    return Err(Error::input(format!("the tests need two libraries named {name}"))
                        .notes([other, library].map(|path| path.display().to_string()))
                        .hint("rename one, or make a bundle for each package")
                        .into());
                }
                waiting.push(library);
            }
        }
    }
    Ok(found)
}

/// The driver must be the GPU machine's own, even if a build script has a stub of it. Rust's standard
/// library is shared under `-C prefer-dynamic`, and that machine has no Rust.
fn is_carried(name: &str, is_output: bool) -> bool {
    let is_driver = name.starts_with("libcuda.so") || name.starts_with("libnvidia-");
    !is_driver && (is_output || name.starts_with("libstd-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_build_made_is_carried_unless_it_stands_for_the_driver() {
        assert!(is_carried("libmine.so", true));
        assert!(is_carried("libstd-0123abcd.so", false));
        assert!(!is_carried("libstdc++.so.6", false));
        assert!(!is_carried("libcuda.so.1", true));
        assert!(!is_carried("libnvidia-ml.so.1", true));
    }
}
