//! Tells whether a kernel crate compiles its kernels only under a feature.

use std::collections::{BTreeMap, BTreeSet};

use cargo_metadata::Package;

/// Whether the default features leave the package's `gpu-build` off.
pub(crate) fn needs_a_feature(package: &Package) -> bool {
    let mut dependencies = package.dependencies.iter();
    dependencies.find(|dependency| dependency.name == "gpu-build").is_some_and(|gpu_build| {
        let name = gpu_build.rename.as_ref().unwrap_or(&gpu_build.name);
        gpu_build.optional && !is_on_by_default(name, &package.features)
    })
}

fn is_on_by_default(dependency: &str, features: &BTreeMap<String, Vec<String>>) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec!["default"]);
    while let Some(item) = waiting.pop() {
        if seen.insert(item) {
            waiting.extend(features.get(item).into_iter().flatten().map(String::as_str));
        }
    }
    seen.contains(&*format!("dep:{dependency}"))
        || seen.iter().any(|item| item.split_once('/').is_some_and(|(name, _)| name == dependency))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_features_are_followed_to_the_dependency() {
        let is_on_with = |default: &str| {
            let features = [("default", default), ("all", "cuda"), ("cuda", "dep:gpu-build")];
            let features = features.map(|(name, item)| (name.to_owned(), vec![item.to_owned()]));
            is_on_by_default("gpu-build", &features.into())
        };
        assert!(is_on_with("all") && is_on_with("gpu-build/more"));
        assert!(!is_on_with("default") && !is_on_with("gpu-build?/more"));
    }
}
