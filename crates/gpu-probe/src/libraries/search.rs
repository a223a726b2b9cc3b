//! Finds the files of the CUDA libraries, without loading any. Runs in the child.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_core::{library::Library, vars};
use gpu_host::{env, files};
use serde::{Deserialize, Serialize};

use crate::foreign;

/// Where a copy was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// A folder that the caller named.
    Named,
    LoaderPath,
    System,
    Conda,
    Pip,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Found {
    pub library: Library,
    pub path: PathBuf,
    pub file: PathBuf,
    pub place: Place,
}

/// Each file once, under the first place and the shortest name that lead to it.
pub(crate) fn find(libraries: &[Library], named: Vec<PathBuf>) -> Vec<Found> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for (place, folder) in folders(named) {
        let Ok(folder) = folder.canonicalize() else { continue };
        if !seen.insert(folder.clone()) {
            continue;
        }
        let children = files::children(&folder, "lib");
        for &library in libraries {
            for path in children.iter().filter(|path| suffix(library.stem, path).is_some()) {
                let Ok(file) = path.canonicalize() else { continue };
                // JSON cannot hold a path that is not UTF-8.
                let is_text = path.to_str().and(file.to_str()).is_some();
                if is_text && file.is_file() && seen.insert(file.clone()) {
                    found.push(Found { library, path: path.clone(), file, place });
                }
            }
        }
    }
    found
}

/// The numbers that end a name such as `libnccl.so.2.27.7`, if it is of this stem.
pub(crate) fn suffix<'a>(stem: &str, path: &'a Path) -> Option<&'a str> {
    let name = path.file_name()?.to_str()?;
    let numbers = name.strip_prefix("lib")?.strip_prefix(stem)?.strip_prefix(".so.")?;
    numbers.split('.').all(|part| part.parse::<u32>().is_ok()).then_some(numbers)
}

fn folders(named: Vec<PathBuf>) -> Vec<(Place, PathBuf)> {
    let cached = cached_files().into_iter().filter_map(|file| Some(file.parent()?.to_owned()));
    let mut cached: Vec<_> = cached.collect();
    cached.dedup();
    let toolkits = vars::TOOLKIT_ROOTS.into_iter().filter_map(env::path);
    let usual = ["/usr/local", "/opt"].map(|it| files::children(it.as_ref(), "cuda")).concat();
    let system = toolkits.chain(usual).chain(["/usr/local".into(), "/usr".into()]);
    let places = [
        (Place::Named, named),
        (Place::LoaderPath, env::paths("LD_LIBRARY_PATH")),
        (Place::System, cached),
        (Place::Conda, env::path("CONDA_PREFIX").iter().flat_map(|it| lib_folders(it)).collect()),
        (Place::Pip, env::site_packages().iter().flat_map(|it| wheel_folders(it)).collect()),
        (Place::System, system.flat_map(|prefix| lib_folders(&prefix)).collect()),
    ];
    let labelled =
        |(place, folders): (Place, Vec<_>)| folders.into_iter().map(move |it| (place, it));
    places.into_iter().flat_map(labelled).collect()
}

/// Where an installation under `prefix` may keep its libraries.
pub(crate) fn lib_folders(prefix: &Path) -> [PathBuf; 3] {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    ["lib", "lib64", &multiarch].map(|folder| prefix.join(folder))
}

/// NVIDIA's wheels install into `nvidia/cudnn/lib`, `nvidia/cu13/lib` and so on. Some of PyTorch's
/// bring their own copies.
fn wheel_folders(site: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let packages = files::children(&site.join("nvidia"), "").into_iter();
    packages.chain([site.join("torch")]).map(|package| package.join("lib"))
}

/// The files in the loader's cache. Of those with one name, the loader takes the first.
pub(crate) fn cached_files() -> Vec<PathBuf> {
    // It is rarely on the PATH of a user who is not root.
    let program = env::programs("ldconfig").next().unwrap_or("/sbin/ldconfig".into());
    let listing = foreign::stdout_of(Command::new(program).arg("-p"));
    listing.lines().filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect()
}
