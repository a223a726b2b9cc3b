//! The Rust source through which a kernel crate reaches its modules.

use crate::{config::Output, plan::item_name};

/// Where artifacts are, under `OUT_DIR`.
pub const FOLDER: &str = "gpu";
/// Under `OUT_DIR`: a link to the environment's libraries.
pub const LIBRARY_FOLDER: &str = ".gpu-libraries";

/// One module's item.
pub struct Item<'a> {
    pub module: &'a str,
    pub output: Output,
    /// `None` in a build without kernels, where the item is empty.
    pub size: Option<u64>,
}

/// The name of a module's artifact.
pub fn file_name(module: &str, output: Output) -> String {
    let ending = match output {
        Output::Fatbin => "fatbin",
        Output::Ptx => "ptx",
        Output::Static => "o",
    };
    format!("{}.{ending}", item_name(module))
}

pub fn render<'a>(items: impl IntoIterator<Item = Item<'a>>) -> String {
    let items = items.into_iter().filter_map(|item| render_item(&item));
    items.fold("// Written by gpu-build.\n".to_owned(), |text, item| text + &item)
}

/// Only `item_name`'s identifier characters come from the user, so nothing here needs escaping.
fn render_item(&Item { module, output, size }: &Item<'_>) -> Option<String> {
    let name = item_name(module);
    let file = format!("concat!(env!(\"OUT_DIR\"), \"/{FOLDER}/{}\")", file_name(module, output));
    let (kind, value) = match (output, size) {
        (Output::Static, _) => return None,
        (Output::Ptx, None) => ("&str", "\"\"".to_owned()),
        (Output::Ptx, Some(_)) => ("&str", format!("include_str!({file})")),
        (Output::Fatbin, None) => ("&[u8]", "&[]".to_owned()),
        // cuobjdump finds a fatbin only by value and in this section. The driver reads it in words.
        (Output::Fatbin, Some(size)) => (
            "&[u8]",
            format!(
                "{{
    #[repr(C, align(8))]
    struct Aligned([u8; {size}]);
    #[unsafe(link_section = \".nv_fatbin\")]
    static IMAGE: Aligned = Aligned(*include_bytes!({file}));
    &IMAGE.0
}}"
            ),
        ),
    };
    Some(format!(
        "
/// The {output} of module `{name}`. Empty if the crate was built without kernels.
#[allow(dead_code, unreachable_pub, unsafe_code)]
pub const {name}: {kind} = {value};
"
    ))
}
