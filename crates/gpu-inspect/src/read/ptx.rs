//! Reads the directives that open PTX text.

use gpu_core::{arch::Arch, version::Version};
use memchr::memmem;

/// How much text may come before the directives. A licence in a comment fits.
pub(super) const MAX_HEADER_LEN: usize = 16 << 10;

pub(super) struct PtxHeader {
    pub(super) isa: Version,
    pub(super) arch: Arch,
}

/// A module must open with `.version` and then `.target`.
pub(super) fn header(head: &[u8]) -> Option<PtxHeader> {
    let text = String::from_utf8_lossy(head);
    let mut words = words(&text);
    let (".version", isa, ".target") = (words.next()?, words.next()?, words.next()?) else {
        return None;
    };
    // Options such as `debug` share the list with the arch.
    let mut targets = words.take_while(|word| !word.starts_with('.'));
    Some(PtxHeader { isa: isa.parse().ok()?, arch: targets.find_map(|word| word.parse().ok())? })
}

pub(super) fn defines_function(text: &[u8]) -> bool {
    [".entry", ".func"].iter().any(|directive| memmem::find(text, directive.as_bytes()).is_some())
}

/// The words outside comments. A word at the very end is left out: `sm_90` may be a cut `sm_90a`.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_ascii_whitespace() || c == ',';
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start_matches(is_gap);
            if let Some(comment) = text.strip_prefix("//") {
                text = comment.split_once('\n')?.1;
            } else if let Some(comment) = text.strip_prefix("/*") {
                text = comment.split_once("*/")?.1;
            } else {
                let (word, rest) = text.split_at(text.find(|c| is_gap(c) || c == '/')?);
                text = rest;
                return (!word.is_empty()).then_some(word);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        header(text.as_bytes()).map(|header| format!("{} {}", header.isa, header.arch))
    }

    #[test]
    fn comments_and_options_do_not_hide_the_target() {
        let text = "// .target sm_50\r\n/* é\n */.version 8.8// x\n.target debug, sm_90a\n";
        assert_eq!(read(text).unwrap(), "8.8 sm_90a");
    }

    #[test]
    fn other_text_and_a_cut_target_are_not_ptx() {
        for text in ["", "/", "x .version 8.8 .target sm_90 ", ".version 8.8 .target sm_90"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
