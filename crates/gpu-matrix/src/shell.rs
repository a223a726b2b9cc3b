//! Puts text into bash scripts so that neither bash nor GitHub reads anything into it.

/// GitHub replaces what follows this in a script before bash sees it, quoted or not.
pub(crate) const EXPRESSION: &str = "${{";

/// One word that bash reads back as `text`. It has no line break and no [`EXPRESSION`].
pub(crate) fn quote(text: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
    // shellcheck warns about most of these characters inside single quotes.
    let is_quotable = |c: char| matches!(c, ' '..='~') && !"'$`\\~".contains(c);
    if !text.is_empty() && text.chars().all(is_bare) {
        return text.to_owned();
    }
    if text.chars().all(is_quotable) {
        return format!("'{text}'");
    }
    let mut escaped = String::new();
    for byte in text.bytes() {
        match byte {
            b'\n' => escaped += "\\n",
            b'\'' | b'\\' => escaped.extend(['\\', char::from(byte)]),
            b' '..=b'~' => escaped.push(char::from(byte)),
            _ => escaped += &format!("\\x{byte:02x}"),
        }
    }
    format!("$'{}'", escaped.replace(EXPRESSION, "\\x24{{"))
}

/// A user's script, unchanged unless GitHub would find an expression in it.
pub(crate) fn script(text: &str) -> String {
    if text.contains(EXPRESSION) { format!("eval {}", quote(text)) } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_gets_the_lightest_quotes_that_keep_it() {
        assert_eq!(quote("a/b=1"), "a/b=1");
        assert_eq!(quote(""), "''");
        assert_eq!(quote("a b"), "'a b'");
        assert_eq!(quote("it's\né"), r"$'it\'s\n\xc3\xa9'");
    }

    #[test]
    fn a_script_is_changed_only_to_hide_an_expression() {
        assert_eq!(script("echo \"${A}\""), "echo \"${A}\"");
        assert_eq!(script("echo '${{ a }}'"), r"eval $'echo \'\x24{{ a }}\''");
    }
}
