//! Compares the code of two modules, kernel by kernel.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpu_core::{
    built::BuiltModule,
    digest::Digest,
    image::{Code, Image},
    symbol::readable,
};
use gpu_host::environment::Environment;
use gpu_nvcc::{cubin::STRING_PREFIXES, images::ImageFiles};

use super::listing;

/// By name and image. With no name, it is for what the module's kernels have in common.
type Digests = BTreeMap<(Option<String>, Image), Option<Digest>>;

/// What only one module has, or what differs for some arch, as a message names it.
pub(crate) fn differences(
    [one, other]: [&BuiltModule; 2],
    environment: &Environment,
) -> Result<BTreeSet<String>> {
    let (one, other) = (digests(one, environment)?, digests(other, environment)?);
    let keys = one.keys().chain(other.keys()).filter(|key| one.get(*key) != other.get(*key));
    let names = Vec::from_iter(keys.map(|(name, _)| name));
    let kernels = BTreeSet::from_iter(names.iter().copied().flatten().map(|it| format!("`{it}`")));
    if kernels.is_empty() && !names.is_empty() {
        return Ok(["the variables or device functions".to_owned()].into());
    }
    Ok(kernels)
}

/// PTX counts only where there is no SASS of it.
fn digests(module: &BuiltModule, environment: &Environment) -> Result<Digests> {
    let mut digests = BTreeMap::new();
    for held in &module.held {
        if held.image.code == Code::Ptx && !module.bare_ptx_archs().contains(&held.image.arch) {
            continue;
        }
        let files = ImageFiles::extract(module, held.image.code, environment)?;
        let (common, kernels) = if held.image.code == Code::Sass {
            let sections = files.sections(held.image.arch)?;
            let hash = |symbol| sections.get(symbol).and_then(|it| it.code_hash.clone());
            (files.common_hash(held.image.arch)?, Vec::from_iter(held.kernels.iter().map(hash)))
        } else {
            let bytes = fs_err::read(files.file(held.image)?)?;
            let ptx = String::from_utf8_lossy(&bytes);
            let hash = |symbol: &String| Some(Digest::new(listing::ptx_code(&ptx, symbol)));
            (Digest::new(without_paths(&ptx)), held.kernels.iter().map(hash).collect())
        };
        digests.insert((None, held.image), Some(common));
        let keys = held.kernels.iter().map(|symbol| (Some(readable(symbol)), held.image));
        digests.extend(keys.zip(kernels));
    }
    Ok(digests)
}

/// Leaves out comments, line numbers, debug information and strings.
fn without_paths(ptx: &str) -> String {
    let is_code = |line: &&str| {
        !line.is_empty()
            && !["//", ".loc", ".file"]
                .contains(&line.split_whitespace().next().unwrap_or_default())
            && !STRING_PREFIXES.iter().any(|prefix| line.contains(prefix))
    };
    let lines = ptx.lines().map(str::trim).take_while(|line| !line.starts_with(".section"));
    gpu_core::join(lines.filter(is_code), "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_count_as_code_and_a_strings_text_does_not() {
        let ptx = "// made\n.const .b8 table[2] = {1, 2};\n.global .b8 $str[2] = {47, 0};\n\n\
            \t.loc\t1 9 0\n\t.local .b8 depot[8];\n.file 1 \"/a.cu\"\n.section .debug_str\n.b8 47";
        assert_eq!(without_paths(ptx), ".const .b8 table[2] = {1, 2};\n.local .b8 depot[8];");
    }
}
