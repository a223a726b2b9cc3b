//! What a module and its item in `gpu.rs` are called.

/// The file's name without its ending.
pub(crate) fn stem(source: &str) -> &str {
    let name = source.rsplit('/').next().unwrap_or(source);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The name of a module's item in `gpu.rs`.
pub(crate) fn item_name(module: &str) -> String {
    let upper = module.to_uppercase();
    let name: String =
        upper.chars().map(|c| if unicode_ident::is_xid_continue(c) { c } else { '_' }).collect();
    if name.starts_with(unicode_ident::is_xid_start) { name } else { format!("_{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_name_gives_a_rust_identifier() {
        assert_eq!(item_name(stem("src/flash-attn.v2.cu")), "FLASH_ATTN_V2");
        assert_eq!(item_name(stem("3d.cu")), "_3D");
        assert_eq!(item_name(stem("größe.cu")), "GRÖSSE");
    }
}
