//! Finds the files of the CUDA libraries, without loading any. Runs in the child.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use gpu_core::{library::Library, vars};
use gpu_host::{env, files};
use serde::{Deserialize, Serialize};

use crate::foreign;

/// Where a copy was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SearchPlace {
    /// A folder that the caller named.
    Named,
    LoaderPath,
    System,
    Conda,
    Pip,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LibraryFile {
    pub library: Library,
    pub path: PathBuf,
    pub file: PathBuf,
    pub place: SearchPlace,
}

impl LibraryFile {
    /// The name that a program asks the loader for, such as `libnccl.so.2`.
    pub(crate) fn name(&self) -> String {
        let stem = self.library.stem;
        let major = suffix(stem, &self.path).and_then(|numbers| numbers.split('.').next());
        format!("lib{stem}.so.{}", major.unwrap_or_default())
    }
}

/// Lists each file once, under the first place and the shortest name that lead to it.
pub(crate) fn find(libraries: &[Library], named: Vec<PathBuf>) -> Vec<LibraryFile> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for (place, folders) in folders(named) {
        let folders = folders.iter().filter_map(|folder| folder.canonicalize().ok());
        let new_folders: Vec<_> = folders.filter(|folder| seen.insert(folder.clone())).collect();
        for path in new_folders.iter().flat_map(|folder| files::children(folder, "lib")) {
            let has_this_name = |library: &&Library| suffix(library.stem, &path).is_some();
            let Some(&library) = libraries.iter().find(has_this_name) else { continue };
            let Ok(file) = path.canonicalize() else { continue };
            // JSON cannot hold a path that is not UTF-8.
            let is_text = path.to_str().is_some() && file.to_str().is_some();
            if is_text && file.is_file() && seen.insert(file.clone()) {
                found.push(LibraryFile { library, path, file, place });
            }
        }
    }
    found
}

/// The numbers that end a name such as `libnccl.so.2.27.7`, if the name has this stem.
fn suffix<'a>(stem: &str, path: &'a Path) -> Option<&'a str> {
    let name = path.file_name()?.to_str()?;
    let numbers = name.strip_prefix("lib")?.strip_prefix(stem)?.strip_prefix(".so.")?;
    numbers.split('.').all(|part| part.parse::<u32>().is_ok()).then_some(numbers)
}

/// The folders of each place, in the order that they are searched.
fn folders(named: Vec<PathBuf>) -> [(SearchPlace, Vec<PathBuf>); 6] {
    let mut cached: Vec<_> = cached_files().iter().map(|file| file.with_file_name("")).collect();
    cached.dedup();
    let conda = env::path("CONDA_PREFIX").into_iter();
    let mut system: Vec<_> = vars::TOOLKIT_ROOTS.into_iter().filter_map(env::path).collect();
    system.extend(files::children(Path::new("/usr/local"), "cuda"));
    system.extend(files::children(Path::new("/opt"), "cuda"));
    system.extend(["/usr/local".into(), "/usr".into()]);
    [
        (SearchPlace::Named, named),
        (SearchPlace::LoaderPath, env::paths("LD_LIBRARY_PATH")),
        (SearchPlace::System, cached),
        (SearchPlace::Conda, conda.flat_map(|prefix| lib_folders(&prefix)).collect()),
        (SearchPlace::Pip, env::site_packages().into_iter().flat_map(wheel_folders).collect()),
        (SearchPlace::System, system.iter().flat_map(|prefix| lib_folders(prefix)).collect()),
    ]
}

/// Where an installation under `prefix` may keep its libraries.
pub(crate) fn lib_folders(prefix: &Path) -> [PathBuf; 3] {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    ["lib", "lib64", &multiarch].map(|folder| prefix.join(folder))
}

/// NVIDIA's wheels install into `nvidia/cudnn/lib`, `nvidia/cu13/lib` and so on. Some of PyTorch's
/// bring their own copies.
fn wheel_folders(site: PathBuf) -> impl Iterator<Item = PathBuf> {
    let packages = files::children(&site.join("nvidia"), "").into_iter();
    packages.chain([site.join("torch")]).map(|package| package.join("lib"))
}

/// The files in the loader's cache. Of those with one name, the loader takes the first.
pub(crate) fn cached_files() -> Vec<PathBuf> {
    // ldconfig is rarely on the PATH of a user who is not root.
    let program = env::programs("ldconfig").next().unwrap_or("/sbin/ldconfig".into());
    let listing = foreign::read_stdout(gpu_host::cmd!("{program} -p"));
    listing.lines().filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stem_followed_by_numbers_is_the_library() {
        assert_eq!(suffix("cublas", Path::new("lib/libcublas.so.12.9.1")), Some("12.9.1"));
        for name in ["libcublasLt.so.12", "libcublas.so", "libcublas.so.12.bak"] {
            assert_eq!(suffix("cublas", Path::new(name)), None, "{name}");
        }
    }
}
