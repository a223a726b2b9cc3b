//! Finds in cargo's words why it failed. It does no IO.

use gpu_core::{Error, built::FUNCTION_MARK, lock::LockedToolkit, missing};
use itertools::Itertools;

/// A dependency's build script may be the one that misses a header, and any crate a library.
pub(super) fn compile_error(said: &str, locked: &LockedToolkit) -> Error {
    if let Some(function) = function_defined_twice(said) {
        return Error::input(format!("two kernel crates in one program define `{function}`"))
            .hint("rename it in one of them, or make it `static` if only its own source calls it");
    }
    let libraries = missing::linked_libraries_in(said).map(|name| format!("lib{name}.so"));
    let files = libraries.chain(missing::header_in(said).map(str::to_owned));
    let hints = files.filter_map(|file| missing::how_to_build_with(&file, Some(locked)));
    let mut hints = hints.sorted().dedup().collect_vec();
    if hints.is_empty() {
        hints.push("correct the first error above, and build again".to_owned());
    }
    Error::compile("cargo could not compile the Rust code").hint(hints.join("; "))
}

/// From the words of lld or GNU ld. A name that is not mangled is the easiest to look for.
fn function_defined_twice(said: &str) -> Option<&str> {
    let complaints = said.lines().filter(|line| {
        line.contains("duplicate symbol") || line.contains("multiple definition of")
    });
    let names = complaints
        .filter_map(|line| line.split_once(FUNCTION_MARK)?.1.split(['\'', ' ', '\x1b']).next());
    names.min_by_key(|name| name.starts_with("_Z"))
}

/// Cargo exits with 101 whatever went wrong, so its words have to tell.
pub(super) fn refusal(message: &str, said: &str) -> Error {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    if says(&["--locked was passed", "--frozen was passed"]) {
        Error::check(message).hint("run `cargo generate-lockfile`, and commit Cargo.lock")
    } else if says(&[
        "failed to download",
        "Unable to update registry",
        "offline mode",
        "--offline was",
    ]) {
        Error::machine(message).hint("run `cargo fetch` where there is a network")
    } else if says(&["Permission denied", "Read-only file system"]) {
        Error::machine(message).hint("check the permissions, or pass `--target-dir`")
    } else if says(&["could not find `Cargo.toml`"]) {
        Error::input(message).hint("run it in a cargo workspace, or pass `--manifest-path`")
    } else {
        Error::input(message).hint("correct the error that cargo reports")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marked_duplicate_is_read_from_either_linker_and_a_plain_name_is_preferred() {
        let lld = |name| format!("rust-lld: error: duplicate symbol: {FUNCTION_MARK}{name}\n");
        let gnu = format!(
            "ld: b.o: multiple definition of `{FUNCTION_MARK}launch'; a.o: first defined here"
        );
        assert_eq!(function_defined_twice(&gnu), Some("launch"));
        assert_eq!(function_defined_twice(&(lld("_Z4idlev") + &lld("launch"))), Some("launch"));
        assert_eq!(function_defined_twice(&lld("_Z4idlev")), Some("_Z4idlev"));
        assert_eq!(function_defined_twice("rust-lld: error: duplicate symbol: main"), None);
    }
}
