//! What the launchers' file has a section for: each module and object that any build could have.

use gpu_core::{
    Result,
    config::{Kernels, Output},
};

use super::render::identifier_beside_keywords;
use crate::plan::{
    names::{item_name, stem},
    sets,
    sources::{self, SourceFiles},
};

/// What the file itself has or uses at its top.
const TAKEN: [&str; 6] = ["ffi", "modules", "std", "cudarc", "half", "float8"];

/// A module or an object as the manifest has it, whether or not it is built.
pub(super) struct Section {
    /// Of the type with its launchers.
    pub(super) name: String,
    /// The Rust module with its types and functions.
    pub(super) scope: String,
    /// Its constant in `gpu.rs`.
    pub(super) item: String,
    pub(super) sources: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) output: Output,
}

/// Those that cudarc can load come first, so that no object takes one of their names.
pub(super) fn all(
    package: &str,
    config: &Kernels,
    files: &SourceFiles<'_>,
    is_host_code: impl Fn(&str) -> bool,
) -> Result<Vec<Section>> {
    let mut found = Vec::new();
    for set in sources::assign(config, files)? {
        let (group, output) = (set.group.map(|(name, _)| name), sets::output_kind(&set, config));
        let (host, cuda): (Vec<&str>, _) = set.sources.iter().partition(|it| is_host_code(it));
        match sets::linked_name(&set, config, package) {
            _ if cuda.is_empty() => {}
            Some(name) => found.push((name, cuda, group, output)),
            None => found.extend(cuda.iter().map(|it| (stem(it), vec![*it], group, output))),
        }
        found.extend(host.iter().map(|it| (stem(it), vec![*it], group, Output::Static)));
    }
    found.sort_by_key(|(.., output)| *output == Output::Static);

    let mut sections = Vec::<Section>::new();
    for (module, sources, group, output) in found {
        let (item, mut name) = (item_name(module), type_name(module));
        // Groups that exclude one another may each have a source of this name.
        while sections.iter().any(|earlier| earlier.name == name) {
            let prefix = type_name(group.map_or("other", String::as_str));
            name.insert_str(0, prefix.strip_suffix("Kernels").unwrap_or(&prefix));
        }
        let scope = identifier_beside_keywords(&item.to_lowercase(), |scope| {
            TAKEN.contains(&scope) || sections.iter().any(|earlier| earlier.scope == scope)
        });
        let sources = sources.into_iter().map(str::to_owned).collect();
        sections.push(Section { name, scope, item, sources, group: group.cloned(), output });
    }
    Ok(sections)
}

/// `fused_logp` gives `FusedLogpKernels`.
fn type_name(module: &str) -> String {
    let item = item_name(module);
    let words = item.split('_').flat_map(|word| {
        let mut letters = word.chars();
        letters.next().into_iter().chain(letters.flat_map(char::to_lowercase))
    });
    let name = String::from_iter(words);
    let start = if name.starts_with(unicode_ident::is_xid_start) { "" } else { "Module" };
    format!("{start}{name}Kernels")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_name_gives_a_type_name() {
        let names = ["fused_logp", "flash-attn.v2", "3d", "größe", "_"].map(type_name);
        assert_eq!(
            names,
            [
                "FusedLogpKernels",
                "FlashAttnV2Kernels",
                "Module3dKernels",
                "GrösseKernels",
                "ModuleKernels"
            ]
        );
    }
}
