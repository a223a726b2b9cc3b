//! The Rust source through which a kernel crate reaches its modules.

use gpu_core::{built::BuiltModule, config::Output};

use super::artifacts::{FOLDER, file_name};
use crate::plan::names::{item_name, stem};

/// One constant of `gpu.rs`.
pub(crate) struct Binding<'a> {
    pub(crate) module: &'a str,
    pub(crate) output: Output,
    /// `None` in a build without kernels, where the item is empty.
    pub(crate) size: Option<u64>,
    /// The stems of its sources. With `rdc`, each gets an item with the same value.
    pub(crate) aliases: Vec<&'a str>,
}

impl<'a> From<&'a BuiltModule> for Binding<'a> {
    fn from(module: &'a BuiltModule) -> Self {
        let sources = [&module.source].into_iter().chain(&module.linked_sources);
        let aliases = sources.map(|source| stem(source)).collect();
        Self { module: &module.name, output: module.output, size: Some(module.size), aliases }
    }
}

pub(crate) fn render(bindings: &[Binding<'_>]) -> String {
    bindings
        .iter()
        .filter_map(render_item)
        .fold("// Written by gpu-build.\n".to_owned(), |text, item| text + &item)
}

/// Only `item_name`'s identifier characters come from the user, so nothing here needs escaping.
fn render_item(binding: &Binding<'_>) -> Option<String> {
    let Binding { module, output, size, .. } = *binding;
    let name = item_name(module);
    let file = format!("concat!(env!(\"OUT_DIR\"), \"/{FOLDER}/{}\")", file_name(module, output));
    let (kind, value) = match (output, size) {
        (Output::Static, _) => return None,
        (Output::Ptx, None) => ("&str", "\"\"".to_owned()),
        (Output::Ptx, Some(_)) => ("&str", format!("include_str!({file})")),
        (Output::Fatbin, None) => ("&[u8]", "&[]".to_owned()),
        // cuobjdump finds a fatbin only by value and in this section. The driver reads it in words.
        // Mach-O refuses a section of that name.
        (Output::Fatbin, Some(size)) => (
            "&[u8]",
            format!(
                "{{
    #[repr(C, align(8))]
    struct Aligned([u8; {size}]);
    #[cfg_attr(not(target_vendor = \"apple\"), unsafe(link_section = \".nv_fatbin\"))]
    static IMAGE: Aligned = Aligned(*include_bytes!({file}));
    &IMAGE.0
}}"
            ),
        ),
    };
    let constant = |item: &str, value: &str| {
        format!(
            "
/// The {output} of module `{name}`. Empty if the crate was built without kernels.
#[allow(dead_code, unreachable_pub, unsafe_code)]
pub const {item}: {kind} = {value};
"
        )
    };
    let aliases = binding.aliases.iter().map(|stem| item_name(stem)).filter(|alias| *alias != name);
    Some(aliases.fold(constant(&name, &value), |text, alias| text + &constant(&alias, &name)))
}
