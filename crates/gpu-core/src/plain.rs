//! Which names and paths mean nothing to a shell.

pub fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "/._-+".contains(c)
}

/// Whether nvcc can be given this path: neither it nor its shell gives any of it a meaning.
pub fn is_plain_path(path: &std::path::Path) -> bool {
    path.to_str().is_some_and(|text| !text.starts_with('-') && text.chars().all(is_plain_char))
}

/// Whether this can name a macro or an environment variable.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
