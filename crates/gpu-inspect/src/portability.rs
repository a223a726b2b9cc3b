//! Judges whether a file loads on other machines than the one that built it. It does no IO.

use std::{collections::BTreeSet, path::Path};

use gpu_core::{
    Error,
    version::{GlibcVersion, Version},
};
use serde::Serialize;

use crate::{
    contents::{FileContents, FileFormat},
    read::nvidia,
};

/// How the names start of the libraries that an extension's users have or load anyway.
const USUAL_LIBRARIES: [&str; 7] =
    ["libstdc++.so", "libgcc_s.so", "libgomp.so", "libz.so", "libpython3", "libtorch", "libc10"];

/// A shared library or a program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LinkedBinary {
    /// As a part is named.
    pub name: String,
    #[serde(skip)]
    pub(crate) soname: String,
    /// The oldest that it runs on.
    pub glibc: Option<GlibcVersion>,
    pub needs: Vec<String>,
    pub run_paths: Vec<String>,
    pub is_driver_or_stub: bool,
}

impl FileContents {
    /// The oldest that all of its binaries run on.
    pub fn glibc(&self) -> Option<GlibcVersion> {
        self.binaries.iter().filter_map(|binary| binary.glibc).max()
    }

    /// Those that its binaries need, and that it does not carry.
    pub fn cuda_libraries_needed(&self) -> BTreeSet<&str> {
        self.libraries_not_carried().filter(|name| is_cudas(name)).collect()
    }

    /// Those that its binaries need and it does not carry, apart from CUDA's and from those that
    /// come with a compiler, with Python or with PyTorch.
    pub fn other_libraries_needed(&self) -> BTreeSet<&str> {
        let is_usual = |name: &str| USUAL_LIBRARIES.iter().any(|start| name.starts_with(start));
        self.libraries_not_carried().filter(|name| !is_cudas(name) && !is_usual(name)).collect()
    }

    fn libraries_not_carried(&self) -> impl Iterator<Item = &str> {
        let is_carried = |name: &str| self.binaries.iter().any(|binary| binary.soname == name);
        let needed = self.binaries.iter().flat_map(|binary| &binary.needs).map(String::as_str);
        needed.filter(move |name| !is_carried(name))
    }

    /// An error for each binary that needs a newer glibc than `oldest`, which `asker` asks for.
    pub fn glibc_errors(&self, oldest: GlibcVersion, asker: &str) -> Vec<Error> {
        let error = |LinkedBinary { name, glibc, .. }: &LinkedBinary| {
            let needed = glibc.filter(|needed| *needed > oldest)?;
            let message = format!("`{name}` needs glibc {needed}, and {asker} says {oldest}");
            Some(Error::check(message).hint(format!(
                "build it on a system with glibc {oldest}, such as a manylinux container"
            )))
        };
        self.binaries.iter().filter_map(error).collect()
    }

    /// Why a wheel would not work where it is installed. `is_local` knows the folders that only
    /// the building machine has.
    pub fn wheel_errors(&self, is_local: impl Fn(&Path) -> bool) -> Vec<Error> {
        if self.format != FileFormat::Wheel {
            return Vec::new();
        }
        let promised = manylinux_glibc(&self.name);
        let mut errors = promised.map_or(Vec::new(), |it| self.glibc_errors(it, "the wheel's tag"));
        for LinkedBinary { name, run_paths, is_driver_or_stub, .. } in &self.binaries {
            if *is_driver_or_stub {
                let error = Error::check(format!("`{name}` is a copy of the driver or of a stub"));
                errors.push(error.hint(
                    "leave it out, since it would hide the real one; auditwheel has `--exclude`",
                ));
            }
            for folder in run_paths.iter().filter(|it| it.starts_with('/') && is_local(it.as_ref()))
            {
                let error = Error::check(format!("`{name}` looks for libraries in {folder}"));
                errors.push(error.hint(
                    "users have no such folder: link without that run path, or start it with $ORIGIN",
                ));
            }
        }
        errors
    }
}

fn is_cudas(library: &str) -> bool {
    nvidia::is_cuda_library(library) || nvidia::is_driver(library)
}

/// The oldest that a tag in this wheel's name promises.
fn manylinux_glibc(path: &str) -> Option<GlibcVersion> {
    let tags = path.strip_suffix(".whl")?.rsplit('-').next()?.split('.');
    let minor = |tag: &str| match Vec::from_iter(tag.split('_'))[..] {
        ["manylinux1", ..] => Some(5),
        ["manylinux2010", ..] => Some(12),
        ["manylinux2014", ..] => Some(17),
        ["manylinux", "2", minor, ..] => minor.parse().ok(),
        _ => None,
    };
    tags.filter_map(minor).min().map(|minor| GlibcVersion(Version::new(2, minor)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wheel(tags: &str, change: impl FnOnce(&mut LinkedBinary)) -> FileContents {
        let mut binary = LinkedBinary {
            name: "k.so".into(),
            soname: "libcublas.so.12".into(),
            glibc: "2.28".parse().ok(),
            needs: ["libcurl.so.4", "libcudart.so.12", "libcublas.so.12"].map(Into::into).into(),
            run_paths: vec!["$ORIGIN/lib".into(), "/usr/lib".into()],
            is_driver_or_stub: false,
        };
        change(&mut binary);
        let name = format!("dist/k-1-py3-none-{tags}.whl");
        FileContents { name, format: FileFormat::Wheel, parts: Vec::new(), binaries: vec![binary] }
    }

    fn errors(wheel: FileContents) -> usize {
        wheel.wheel_errors(|folder| folder.starts_with("/store")).len()
    }

    #[test]
    fn a_wheel_has_to_keep_the_promise_of_its_oldest_tag() {
        for (tags, expected) in [
            ("linux_x86_64", 0),
            ("manylinux_2_28_x86_64", 0),
            ("manylinux_2_27_x86_64", 1),
            ("manylinux_2_28_x86_64.manylinux2014_x86_64", 1),
        ] {
            assert_eq!(errors(wheel(tags, |_| ())), expected, "{tags}");
        }
    }

    #[test]
    fn other_libraries_are_those_that_users_may_lack() {
        let usual = ["libstdc++.so.6", "libtorch_cuda.so", "libcuda.so.1"].map(String::from);
        let wheel = wheel("any", |binary| binary.needs.extend(usual));
        assert_eq!(wheel.other_libraries_needed(), ["libcurl.so.4"].into());
    }

    #[test]
    fn a_stub_or_a_local_run_path_is_an_error_and_a_missing_library_is_only_listed() {
        assert_eq!(errors(wheel("any", |binary| binary.is_driver_or_stub = true)), 1);
        assert_eq!(errors(wheel("any", |binary| binary.run_paths.push("/store/lib".into()))), 1);
        assert_eq!(wheel("any", |_| ()).cuda_libraries_needed(), ["libcudart.so.12"].into());
    }
}
