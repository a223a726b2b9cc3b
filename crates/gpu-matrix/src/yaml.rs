//! Writes a workflow's YAML, laid out as a person would and quoted only where it must be.

use std::fmt::{Display, Write};

use gpu_core::join;

use crate::shell::EXPRESSION;

#[derive(Debug, Clone)]
pub(crate) enum Node {
    /// A string, in which GitHub evaluates expressions. Users' text goes through [`text`].
    String(String),
    /// A number, `true`, `false`, or nothing.
    Bare(String),
    List(Vec<Node>),
    Map(Map),
    /// A list or map on one line.
    Inline(Box<Node>),
}

/// Keeps its keys in the order in which they were set.
#[derive(Debug, Clone, Default)]
pub(crate) struct Map(Vec<(String, Node)>);

impl Map {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn set(mut self, key: &str, value: impl Into<Node>) -> Self {
        self.0.push((key.to_owned(), value.into()));
        self
    }

    pub(crate) fn set_some(self, key: &str, value: Option<impl Into<Node>>) -> Self {
        match value {
            Some(value) => self.set(key, value),
            None => self,
        }
    }

    /// Whether it has the key as GitHub compares keys: without case.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(known, _)| known.eq_ignore_ascii_case(key))
    }

    pub(crate) fn if_any(self) -> Option<Self> {
        (!self.0.is_empty()).then_some(self)
    }

    /// The whole file, with a blank line before each top-level key and between jobs.
    pub(crate) fn to_document(&self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0, true);
        out
    }

    /// Starts where `out` ends, and indents the later lines.
    fn write(&self, out: &mut String, indent: usize, is_spaced: bool) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push_str(if is_spaced { "\n" } else { "" });
                out.push_str(&" ".repeat(indent));
            }
            // YAML 1.1 reads `on` as true; GitHub does not, and every workflow has it bare.
            out.push_str(&if indent == 0 { key.clone() } else { scalar(key, false) });
            out.push(':');
            let inner = " ".repeat(indent + 2);
            match value {
                Node::Map(map) => {
                    let _ = write!(out, "\n{inner}");
                    map.write(out, indent + 2, indent == 0 && key == "jobs");
                }
                Node::List(items) => {
                    out.push('\n');
                    for item in items {
                        let _ = write!(out, "{inner}- ");
                        match item {
                            Node::Map(map) => map.write(out, indent + 4, false),
                            _ => out.push_str(&(item.one_line(false) + "\n")),
                        }
                    }
                }
                Node::String(text) if fits_block(text) => {
                    out.push_str(if text.ends_with('\n') { " |\n" } else { " |-\n" });
                    for line in text.lines() {
                        let _ = writeln!(out, "{}", format!("{inner}{line}").trim_end_matches(' '));
                    }
                }
                Node::Bare(word) if word.is_empty() => out.push('\n'),
                _ => out.push_str(&format!(" {}\n", value.one_line(false))),
            }
        }
    }
}

impl Node {
    pub(crate) fn bare(value: impl Display) -> Self {
        Self::Bare(value.to_string())
    }

    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub(crate) fn inline(self) -> Self {
        Self::Inline(Box::new(self))
    }

    fn one_line(&self, in_brackets: bool) -> String {
        match self {
            Self::String(text) => scalar(text, in_brackets),
            Self::Bare(word) => word.clone(),
            Self::Inline(node) => node.one_line(in_brackets),
            Self::List(items) => {
                format!("[{}]", join(items.iter().map(|item| item.one_line(true)), ", "))
            }
            Self::Map(Map(pairs)) => {
                let pairs = pairs.iter().map(|(key, it)| format!("{key}: {}", it.one_line(true)));
                format!("{{ {} }}", join(pairs, ", "))
            }
        }
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

/// A string that GitHub evaluates to `text` itself.
pub(crate) fn text(text: &str) -> Node {
    Node::String(text.replace(EXPRESSION, "${{ '${{' }}"))
}

/// False for what YAML forbids in a file, or takes for a line break or a BOM.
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

fn scalar(text: &str, in_brackets: bool) -> String {
    if is_plain(text, in_brackets) {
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
fn is_plain(text: &str, in_brackets: bool) -> bool {
    const KEYWORDS: [&str; 12] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "infinity", "nan"];
    let is_allowed = |c: char| matches!(c, ' '..='~') && !(in_brackets && ",[]{}:?".contains(c));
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
            let list = || Node::list([&*string]);
            let map = Map::new().set("a", &*string).set("b", list()).set("c", list().inline());
            let read: Value = serde_saphyr::from_str(&map.to_document()).unwrap();
            prop_assert_eq!(read, json!({ "a": string, "b": [string], "c": [string] }));
        }
    }
}
