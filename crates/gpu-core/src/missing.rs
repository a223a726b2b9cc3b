//! Finds the header or library that a compiler, linker or loader missed, and says how to get it.

use crate::{
    catalog::{Included, KnownLibrary},
    lock::{self, LockedToolkit},
};

const UPDATE: &str = "run `cargo gpu lock --update`, which adds its package to gpu.lock";

/// The header that the preprocessor did not find, in gcc's or clang's words.
pub fn header_in(output: &str) -> Option<&str> {
    output.lines().find_map(|line| {
        let (_, complaint) = line.split_once("fatal error: ")?;
        let from_clang = || complaint.strip_prefix('\'')?.strip_suffix("' file not found");
        complaint.strip_suffix(": No such file or directory").or_else(from_clang)
    })
}

/// The names after `-l` that the linker did not find, in GNU ld's or lld's words.
pub fn linked_libraries_in(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter_map(|line| {
        let phrases = ["cannot find -l", "unable to find library -l"];
        let (_, rest) = phrases.iter().find_map(|phrase| line.split_once(phrase))?;
        rest.split([':', ' ', '\u{1b}']).next()
    })
}

/// The file that the dynamic loader did not find.
pub fn loaded_library_in(output: &str) -> Option<&str> {
    let (_, rest) = output.split_once("error while loading shared libraries: ")?;
    rest.split(':').next()
}

/// How to get a header, or a library to link against. `None` if no known package has it.
pub fn how_to_build_with(file: &str, locked: Option<&LockedToolkit>) -> Option<String> {
    let could_gain_it = |included| {
        included != Included::Nothing && locked.is_some_and(|locked| !locked.fixes_environment())
    };
    if file == "libcuda.so" {
        return Some(if locked.is_some() { UPDATE } else { "run `cargo gpu sync`" }.to_owned());
    }
    let library = KnownLibrary::from_file(file)?;
    // A pin always brings the headers, though it may leave out what is linked.
    let is_header = !file.contains(".so") && !file.ends_with(".a");
    let pinned = locked.and_then(|locked| lock::version_in(&locked.libraries, library.package));
    if let Some(version) = pinned.filter(|_| is_header) {
        return Some(format!(
            "{} {version} is pinned already: check the name of the header, and that this version has it",
            library.name
        ));
    }
    let how =
        if could_gain_it(library.included) { UPDATE.to_owned() } else { library.how_to_pin() };
    if !is_header || library.surely_has(file) {
        return Some(how);
    }
    let has_its_headers =
        locked.is_some_and(|locked| lock::version_in(&locked.packages, library.package).is_some());
    (!has_its_headers).then(|| {
        format!(
            "if the header is your own, add its folder to `include`; if it is {}'s, {how}",
            library.name
        )
    })
}

/// How to get a library that a program needs at run time.
pub fn how_to_run_with(file: &str) -> String {
    match KnownLibrary::from_file(file) {
        _ if file.starts_with("libcuda.so") || file.starts_with("libnvidia-") => {
            "install NVIDIA's driver, which has that library".to_owned()
        }
        Some(library) => library.how_to_pin(),
        None => "install that library, or pin its package in `libraries`".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Platform, digest::Digest, version::Version};

    #[test]
    fn each_tools_complaint_gives_the_file() {
        let gcc =
            "a.cu:1:10: fatal error: cute/tensor.hpp: No such file or directory\n 1 | #include";
        assert_eq!(header_in(gcc), Some("cute/tensor.hpp"));
        assert_eq!(header_in("a.cu:1:10: fatal error: 'nccl.h' file not found"), Some("nccl.h"));
        assert_eq!(header_in("a.cu(3): error: expected a \";\""), None);

        let linkers =
            "ld: cannot find -lcudnn: No such file\nrust-lld: error: unable to find library -lnccl";
        assert_eq!(Vec::from_iter(linked_libraries_in(linkers)), ["cudnn", "nccl"]);

        let loader = "app: error while loading shared libraries: libcublas.so.12: cannot open";
        assert_eq!(loaded_library_in(loader), Some("libcublas.so.12"));
    }

    fn package(name: &str, version: &str) -> lock::Package {
        lock::Package {
            name: name.into(),
            version: version.into(),
            channel: String::new(),
            subdir: String::new(),
            file: String::new(),
            size: 0,
            sha256: Digest::new(name),
        }
    }

    #[test]
    fn a_header_that_only_starts_like_a_librarys_may_be_the_users_own() {
        let mut locked = LockedToolkit::empty(Version::DEFAULT_TOOLKIT, Platform::Linux64);
        locked.packages.push(package("libcublas-dev", "12.9"));
        let hint = |file| how_to_build_with(file, Some(&locked));
        assert_eq!(hint("cublas_utils.h"), None);
        for file in ["cudnn_utils.h", "cutlass_extensions/gemm.h"] {
            assert!(hint(file).unwrap().starts_with("if the header is your own"), "{file}");
        }
        for file in ["cudnn.h", "cutlass/gemm/gemm.h", "libcudnn.so"] {
            assert!(hint(file).unwrap().starts_with("add `libraries."), "{file}");
        }
    }

    #[test]
    fn a_header_that_a_pinned_library_lacks_does_not_ask_for_the_pin_again() {
        let mut locked = LockedToolkit::empty(Version::DEFAULT_TOOLKIT, Platform::Linux64);
        locked.libraries.push(package("cudnn", "9.10"));
        let hint = |file| how_to_build_with(file, Some(&locked)).unwrap();
        assert!(hint("cudnn_ops_infer.h").starts_with("cudnn 9.10 is pinned already"));
        assert!(hint("libcudnn.so").starts_with("add `libraries.cudnn"));
    }

    #[test]
    fn the_hint_is_the_line_to_add() {
        let line = "add `libraries.cutlass = \"*\"` to [workspace.metadata.gpu]";
        assert_eq!(how_to_build_with("cute/tensor.hpp", None).unwrap(), line);
        assert_eq!(how_to_build_with("mine.h", None), None);
        assert!(how_to_run_with("libcublasLt.so.12").contains("libraries.cublas"));
        assert!(how_to_run_with("libnvidia-ml.so.1").contains("driver"));
    }
}
