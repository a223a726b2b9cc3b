//! Finds a crate's old builder, so that gpu-build takes its place. It does no IO.

use std::{collections::BTreeMap, ops::RangeInclusive};

use gpu_core::join;

use super::sources::has_code;
use crate::workspace::CUDA_BUILDERS;

/// How each builder's use starts in a build script.
const STARTS: [&str; 6] = [
    "Build::new(",
    "KernelBuilder::new(",
    "Builder::default(",
    "Config::new(",
    "cmake::build(",
    "Command::new(",
];
/// The calls with which one compiles.
const ENDS: [&str; 7] =
    ["compile(", ".build_ptx(", ".build_lib(", ".build(", "cmake::build(", ".status(", ".output("];

pub(super) struct BuildDependency<'a> {
    pub(super) package: &'a str,
    /// Its name in the manifest, which features use.
    pub(super) key: &'a str,
    pub(super) is_optional: bool,
}

/// The features that should turn gpu-build on. There are none if it should not be optional, or if
/// the crate has it already. `all` has the features that cargo makes for optional dependencies too.
pub(super) fn features(
    dependencies: &[BuildDependency<'_>],
    all: &BTreeMap<String, Vec<String>>,
) -> Vec<String> {
    let named = |names: &[&str]| -> Vec<_> {
        dependencies.iter().filter(|used| names.contains(&used.package)).collect()
    };
    let mut builders = named(&CUDA_BUILDERS);
    // Beside one of those, cc is there for plain C.
    if builders.is_empty() {
        builders = named(&["cc"]);
    }
    if !named(&["gpu-build"]).is_empty() || builders.iter().any(|builder| !builder.is_optional) {
        return Vec::new();
    }
    let is_builder = |name: &str| builders.iter().any(|builder| builder.key == name);
    // `cc?/parallel` does not turn cc on, and does not match here.
    let turns_on =
        |entry: &String| entry.trim_start_matches("dep:").split('/').next().is_some_and(is_builder);
    let mut features: Vec<_> =
        all.keys().filter(|name| all[*name].iter().any(turns_on)).cloned().collect();
    // A feature that is named for the old builder goes away with it.
    if !features.iter().all(|name| is_builder(name)) {
        features.retain(|name| !is_builder(name));
    }
    features
}

/// The lines of build.rs that call gpu-build under these features.
pub(super) fn call(features: &[String]) -> Vec<String> {
    let conditions = join(features.iter().map(|name| format!("feature = {name:?}")), ", ");
    let call = "gpu_build::build();".to_owned();
    match features.len() {
        0 => vec![call],
        1 => vec![format!("#[cfg({conditions})]"), call],
        _ => vec![format!("#[cfg(any({conditions}))]"), call],
    }
}

/// The numbers of the lines of a build script that compile CUDA, or link the result's runtime.
pub(super) fn lines_to_replace(script: &str) -> Vec<RangeInclusive<usize>> {
    let lines = Vec::from_iter(script.lines());
    let has_any =
        |index: &usize, words: &[&str]| words.iter().any(|word| has_code(lines[*index], word));
    let (mut ranges, mut next) = (Vec::new(), 0);
    while let Some(start) = (next..lines.len()).find(|index| has_any(index, &STARTS)) {
        let rest = |from| from..lines.len();
        let call = rest(start).find(|index| has_any(index, &ENDS)).unwrap_or(start);
        let end = rest(call).find(|index| has_any(index, &[";", "{"])).unwrap_or(call);
        // cc and `Command` may be there for other work.
        let is_general = has_any(&start, &["Build::new(", "Command::new("]);
        if !is_general || (start..=end).any(|index| has_any(&index, &[".cuda(", "nvcc"])) {
            ranges.push(start + 1..=end + 1);
        }
        next = end + 1;
    }
    let links_runtime =
        |index: &usize| has_any(index, &["link-lib"]) && has_any(index, &["cudart", "stdc++"]);
    ranges.extend((0..lines.len()).filter(links_runtime).map(|index| index + 1..=index + 1));
    ranges.sort_by_key(|range| *range.start());
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `?` after a package makes it optional. Each feature is `NAME=ENTRY`.
    fn chosen(packages: &str, all: &str) -> String {
        let dependency = |word| {
            let package = str::trim_end_matches(word, '?');
            BuildDependency { package, key: package, is_optional: package != word }
        };
        let dependencies: Vec<_> = packages.split(' ').map(dependency).collect();
        let all = all.split(' ').filter_map(|feature| feature.split_once('='));
        let all = all.map(|(name, entry)| (name.to_owned(), vec![entry.to_owned()])).collect();
        features(&dependencies, &all).join(" ")
    }

    #[test]
    fn the_features_are_those_that_turned_the_old_builder_on() {
        assert_eq!(chosen("cudaforge? cc", "cuda=dep:cudaforge flash=cuda"), "cuda");
        assert_eq!(chosen("cc?", "a=cc b=cc/parallel c=cc?/parallel cc=dep:cc"), "a b");
        assert_eq!(chosen("bindgen_cuda?", "bindgen_cuda=dep:bindgen_cuda"), "bindgen_cuda");
    }

    #[test]
    fn it_is_not_optional_unless_the_builder_of_the_kernels_was() {
        assert_eq!(chosen("cudaforge cc?", "simd=dep:cc"), "");
        assert_eq!(chosen("bindgen?", "ffi=dep:bindgen"), "");
        assert_eq!(chosen("cc? gpu-build?", "cuda=dep:cc"), "", "a second run adds nothing");
    }

    #[test]
    fn the_lines_to_replace_are_those_for_cuda_alone() {
        let script = "fn main() {\n\
            cc::Build::new().file(\"a.c\").compile(\"c\");\n\
            // cc::Build::new()\n\
            let mut build = cc::Build::new();\n\
            build.cuda(true)\n\
            .compile(\"k\");\n\
            println!(\"cargo:rustc-link-lib=cublas\");\n\
            println!(\"cargo:rustc-link-lib=cudart\");\n}";
        assert_eq!(lines_to_replace(script), [4..=6, 8..=8]);
    }

    #[test]
    fn the_call_is_under_any_of_the_features() {
        assert_eq!(call(&[]), ["gpu_build::build();"]);
        assert_eq!(
            call(&["a".into(), "b".into()])[0],
            r#"#[cfg(any(feature = "a", feature = "b"))]"#
        );
    }
}
