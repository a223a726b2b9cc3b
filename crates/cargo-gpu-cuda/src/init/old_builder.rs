//! Keeps gpu-build optional where the crate's old builder was. It does no IO.

use std::collections::BTreeMap;

use gpu_core::join;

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
    let mut builders = named(&["cudaforge", "bindgen_cuda"]);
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
    fn the_call_is_under_any_of_the_features() {
        assert_eq!(call(&[]), ["gpu_build::build();"]);
        assert_eq!(
            call(&["a".into(), "b".into()])[0],
            r#"#[cfg(any(feature = "a", feature = "b"))]"#
        );
    }
}
