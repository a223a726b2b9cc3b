//! Decides which file each name in an environment leads to.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_core::{
    catalog::{Included, KnownLibrary},
    lock::{self, LibraryRequirements, LockedToolkit},
};
use serde::Deserialize;

use crate::{
    files,
    store::Prefix,
    toolkit::{self, Toolkit},
};

pub(super) const DRIVER_STUB_FOLDER: &str = "no-driver";
pub(super) const LOCKED_LIBSTDCXX: &str = "host/lib/libstdc++-locked.a";

/// What the names of a toolkit's programs start with. Its `bin` may also hold a whole Python.
const PROGRAM_PREFIXES: &[&str] = &[
    "__nvcc",
    "bin2c",
    "compute-sanitizer",
    "crt",
    "cu++",
    "cuda",
    "cuobjdump",
    "fatbinary",
    "ncu",
    "nsys",
    "nv",
    "ptxas",
    "tileiras",
];

/// conda's C and C++ runtimes, which must not replace the system's in every program that is run.
const RUNTIME_PREFIXES: &[&str] =
    &["libatomic.", "libgcc_s", "libgomp.", "libitm.", "libquadmath.", "libstdc++."];

/// What goes into an environment.
pub struct Contents<'a> {
    pub(crate) toolkit: &'a Toolkit,
    /// If set, the toolkit's libraries that are not among its packages are left out.
    pub(crate) limit: Option<&'a LockedToolkit>,
    pub(crate) libraries: Option<&'a Prefix>,
    pub(crate) requested: Option<&'a LibraryRequirements>,
    pub(crate) host_compiler: Option<&'a Prefix>,
}

/// From a path inside the environment to its target. The first target for a path stays.
#[derive(Default)]
struct Links(BTreeMap<PathBuf, PathBuf>);

impl Links {
    fn add(&mut self, link: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.0.entry(link.into()).or_insert_with(|| target.into());
    }

    fn add_existing(&mut self, link: impl Into<PathBuf>, target: PathBuf) {
        // A package of headers has links to the library that was left out.
        if target.exists() {
            self.add(link, target);
        }
    }

    /// Links the entries of `source` that `wanted` accepts into `folder`.
    fn add_entries(&mut self, folder: &str, source: &Path, wanted: impl Fn(&str) -> bool) {
        for entry in files::children(source, "") {
            let name = entry.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if wanted(&name) {
                self.add_existing(Path::new(folder).join(name), entry);
            }
        }
    }

    /// Links the libraries of `source`, and those of its subfolders that tools look in.
    fn add_libraries(&mut self, source: &Path, wanted: impl Fn(&str) -> bool) {
        self.add_entries("lib64", source, |name| is_library(name) && wanted(name));
        self.add_entries("lib64/cmake", &source.join("cmake"), |_| true);
    }
}

impl Contents<'_> {
    pub(super) fn links(&self) -> BTreeMap<PathBuf, PathBuf> {
        let mut links = Links::default();
        // A pinned library wins over the toolkit's copy. But its package also brings along parts of
        // the toolkit, such as cudart's headers, and those must not win.
        if let Some(prefix) = self.libraries {
            links.add_entries("include", &prefix.0.join("include"), |_| true);
            add_pinned(&mut links, prefix, |name| KnownLibrary::from_file(name).is_some());
        }
        self.add_toolkit(&mut links);
        if let Some(prefix) = self.libraries {
            add_pinned(&mut links, prefix, |_| true);
            self.add_requested_programs(&mut links, prefix);
        }
        if let Some(prefix) = self.host_compiler {
            add_locked_libstdcxx(&mut links, prefix);
        }

        for (link, target) in layout_links() {
            links.add(link, target);
        }
        links.0
    }

    fn add_toolkit(&self, links: &mut Links) {
        let Toolkit { root, include, lib, .. } = self.toolkit;
        let is_program = |name: &str| PROGRAM_PREFIXES.iter().any(|start| name.starts_with(start));
        links.add_entries("bin", &root.join("bin"), is_program);
        for name in ["nvvm", "compute-sanitizer"] {
            links.add_existing(name, root.join(name));
        }
        if self.limit.is_none() {
            links.add_existing("extras", root.join("extras"));
        }
        links.add_existing(
            format!("{DRIVER_STUB_FOLDER}/libcuda.so.1"),
            lib.join("stubs/libcuda.so"),
        );
        links.add_entries("lib64/stubs", &lib.join("stubs"), |name| is_shown(name, self.limit));
        if self.toolkit.is_among_system_files() {
            // The compiler finds the rest by itself, among thousands of other files.
            links.add_entries("include", include, |name| name.starts_with("cuda"));
            links.add_entries("lib64", lib, |name| name.starts_with("libcudart"));
        } else {
            links.add_entries("include", include, |name| is_shown(name, self.limit));
            links.add_libraries(lib, is_part_of_every_toolkit);
        }
    }

    /// Only a package that was asked for by its own name gives programs. What it needs does not.
    fn add_requested_programs(&self, links: &mut Links, prefix: &Prefix) {
        #[derive(Deserialize)]
        struct InstalledPackage {
            name: String,
            files: Vec<PathBuf>,
        }

        let requested = self.requested.into_iter().flat_map(|libraries| libraries.keys());
        for name in requested.filter(|name| KnownLibrary::named(name.as_str()).is_none()) {
            let records = files::children(&prefix.0.join("conda-meta"), &format!("{name}-"));
            let read =
                |file| serde_json::from_slice::<InstalledPackage>(&std::fs::read(file).ok()?).ok();
            let record =
                records.iter().filter_map(read).find(|record| record.name == name.as_str());
            for file in record.into_iter().flat_map(|record| record.files) {
                if file.parent() == Some(Path::new("bin")) {
                    links.add_existing(&file, prefix.0.join(&file));
                }
            }
        }
    }
}

/// The other names of an environment's folders. nvcc and CMake look under `targets`, and pip's nvcc
/// in `lib`.
pub(super) fn layout_links() -> Vec<(String, String)> {
    let mut links = vec![("lib".to_owned(), "lib64".to_owned())];
    for place in toolkit::layouts("", &[]) {
        for (name, target) in
            [("bin", "bin"), ("include", "include"), ("lib", "lib64"), ("nvvm", "nvvm")]
        {
            links.push((format!("{place}{name}"), format!("../../{target}")));
        }
    }
    links
}

fn add_pinned(links: &mut Links, prefix: &Prefix, wanted: impl Fn(&str) -> bool) {
    for place in toolkit::layouts("include", &[]) {
        links.add_entries("include", &prefix.0.join(place), &wanted);
    }
    for place in toolkit::layouts("lib", &["lib"]) {
        let folder = prefix.0.join(place);
        links.add_libraries(&folder, &wanted);
        links.add_entries("lib64/stubs", &folder.join("stubs"), &wanted);
    }
}

fn add_locked_libstdcxx(links: &mut Links, prefix: &Prefix) {
    // Its place differs from one version of the package to the next.
    let triple = format!("{}-conda-linux-gnu", std::env::consts::ARCH);
    let versioned = files::children(&prefix.0.join("lib/gcc").join(&triple), "");
    for folder in versioned.into_iter().chain([prefix.0.join(triple).join("lib")]) {
        links.add_existing(LOCKED_LIBSTDCXX, folder.join("libstdc++.a"));
    }
}

/// The files of a prefix of pinned libraries that belong on the loader's path, by name.
pub fn loadable_libraries(prefix: &Prefix) -> BTreeMap<PathBuf, PathBuf> {
    let mut links = Links::default();
    for place in toolkit::layouts("lib", &["lib"]) {
        links.add_entries("", &prefix.0.join(place), is_library);
    }
    links.0
}

fn is_library(name: &str) -> bool {
    name.starts_with("lib")
        && (name.contains(".so") || name.ends_with(".a"))
        && !RUNTIME_PREFIXES.iter().any(|start| name.starts_with(start))
}

/// Whether a toolkit's header or stub is one that the locked packages have too.
fn is_shown(name: &str, limit: Option<&LockedToolkit>) -> bool {
    match (KnownLibrary::from_file(name), limit) {
        (Some(library), Some(locked)) => {
            lock::version_in(&locked.packages, library.package).is_some()
        }
        _ => true,
    }
}

/// A full toolkit also has cuBLAS and the like, which a program gets only when they are pinned.
fn is_part_of_every_toolkit(library: &str) -> bool {
    KnownLibrary::from_file(library).is_none_or(|owner| owner.included == Included::Whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn condas_cpp_runtime_never_reaches_the_loaders_path() {
        assert!(is_library("libz.so.1") && is_library("libcudart_static.a"));
        for name in ["libstdc++.so.6", "libgcc_s.so.1", "pkgconfig", "libfoo.la"] {
            assert!(!is_library(name), "{name}");
        }
    }

    #[test]
    fn a_full_toolkit_gives_programs_cudart_and_not_cublas() {
        assert!(is_part_of_every_toolkit("libcudart.so.12"));
        assert!(is_part_of_every_toolkit("libnvToolsExt.so.1"));
        assert!(!is_part_of_every_toolkit("libcublas.so.12"));
    }
}
