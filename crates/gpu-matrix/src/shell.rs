//! Puts text into bash scripts so that neither bash nor GitHub reads anything into it.

use std::fmt::Write;

/// GitHub replaces what follows this in a script before bash sees it, quoted or not.
pub(crate) const EXPRESSION: &str = "${{";

/// One word that bash reads back as `text`. It has no line break and no [`EXPRESSION`].
pub(crate) fn quote(text: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
    // In single quotes, shellcheck takes most of these for a mistake.
    let is_quotable = |c: char| matches!(c, ' '..='~') && !"'$`\\~".contains(c);
    if !text.is_empty() && text.chars().all(is_bare) {
        return text.to_owned();
    }
    if text.chars().all(is_quotable) {
        return format!("'{text}'");
    }
    let mut escaped = String::new();
    for byte in text.bytes() {
        let _ = match byte {
            b'\n' => write!(escaped, "\\n"),
            b'\'' | b'\\' => write!(escaped, "\\{}", char::from(byte)),
            b' '..=b'~' => write!(escaped, "{}", char::from(byte)),
            _ => write!(escaped, "\\x{byte:02x}"),
        };
    }
    format!("$'{}'", escaped.replace(EXPRESSION, "\\x24{{"))
}

/// A user's script, unchanged unless GitHub would find an expression in it.
pub(crate) fn script(text: &str) -> String {
    if text.contains(EXPRESSION) { format!("eval {}", quote(text)) } else { text.to_owned() }
}
