//! Quotes strings for the workflow's YAML, and only where they must be quoted.
//!
//! A YAML crate does not do this, because each has its own choice of quotes and layout, and may
//! change it in any release. `matrix --check` compares text, so such a change would fail users' CI.

use gpu_core::join;

use crate::shell::EXPRESSION;

/// Where a string stands. Inside `[ ]` or `{ }`, more characters have a meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum YamlPosition {
    Block,
    Flow,
}

/// A string that GitHub evaluates to `text` itself.
pub(crate) fn literal(text: &str) -> String {
    text.replace(EXPRESSION, "${{ '${{' }}")
}

/// A `|` block if that keeps `text` exactly, and otherwise a string on one line.
pub(crate) fn block(text: &str, indent: usize) -> String {
    if !fits_block(text) {
        return scalar(text, YamlPosition::Block);
    }
    let header = if text.ends_with('\n') { "|" } else { "|-" };
    format!("{header}{}", indented(text, indent))
}

/// Each line of `text`, with a line break and an indent before it.
pub(crate) fn indented(text: &str, indent: usize) -> String {
    let mut lines = String::new();
    for line in text.lines() {
        lines.push('\n');
        if !line.is_empty() {
            lines += &format!("{:indent$}{line}", "");
        }
    }
    lines
}

/// Returns false for a character that YAML forbids, or takes for a line break or a BOM.
fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether a `|` block keeps these lines exactly, even once an editor has trimmed the file.
fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| line.chars().all(is_printable) && !line.ends_with(' '))
}

/// `text` on one line, with the lightest quotes that keep it.
pub(crate) fn scalar(text: &str, position: YamlPosition) -> String {
    if is_plain(text, position) {
        return text.to_owned();
    }
    if text.chars().all(is_printable) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '\n' => "\\n".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        _ if is_printable(c) => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    format!("\"{}\"", join(text.chars().map(escape), ""))
}

/// Whether every YAML version reads the text, unquoted, as that string.
fn is_plain(text: &str, position: YamlPosition) -> bool {
    const KEYWORDS: [&str; 12] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "infinity", "nan"];
    let reserved = if position == YamlPosition::Flow { ",[]{}:?" } else { "" };
    let is_allowed = |c: char| matches!(c, ' '..='~') && !reserved.contains(c);
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '$')
        && text.chars().all(is_allowed)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_string_reads_back_as_itself(
            string in "([ -~]|[a: #\n]|[\n\t\r\u{7f}\u{85}\u{a0}é\u{2028}\u{feff}]|null|1e3){0,6}"
        ) {
            let document = format!(
                "a: {}\nb:\n  - {}\nc: [{}]\n",
                block(&string, 2),
                scalar(&string, YamlPosition::Block),
                scalar(&string, YamlPosition::Flow),
            );
            let read: Value = serde_saphyr::from_str(&document).unwrap();
            prop_assert_eq!(read, json!({ "a": string, "b": [string], "c": [string] }));
        }
    }
}
