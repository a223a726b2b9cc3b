//! Takes values out of a line of the log.

/// Kernel names from templates run to many kilobytes, and a log can hold thousands.
const MAX_TEXT_LEN: usize = 512;

/// A copy that is short enough to keep, and that has no control character for a terminal to obey.
pub(crate) fn printable(text: &str) -> String {
    let (head, rest) = text.split_at(text.floor_char_boundary(MAX_TEXT_LEN));
    let mut kept = head.replace(char::is_control, " ");
    if !rest.is_empty() {
        kept.push_str("...");
    }
    kept
}

/// What follows the first `marker`.
pub(crate) fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker).map(|(_, rest)| rest)
}

/// What precedes the first `marker`, or all of the text.
pub(crate) fn before<'a>(text: &'a str, marker: &str) -> &'a str {
    text.split_once(marker).map_or(text, |(head, _)| head)
}

/// The first word as a number, and the rest. The locale decides how digits are grouped.
pub(crate) fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let digits = word.replace([',', '.', '\'', '\u{2019}', '\u{a0}', '\u{202f}'], "");
    Some((digits.parse().ok()?, rest))
}

/// The `(1,2,3)` that opens the text.
pub(crate) fn parse_coordinates(text: &str) -> Option<[u32; 3]> {
    let (list, _) = text.strip_prefix('(')?.split_once(')')?;
    let mut parts = list.split(',').map(|part| part.trim().parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_may_be_grouped() {
        assert_eq!(leading_number("1,024 bytes"), Some((1024, "bytes")));
        assert_eq!(leading_number("1.048.576"), Some((1_048_576, "")));
        assert_eq!(leading_number("no errors"), None);
        assert_eq!(leading_number("99999999999999999999 errors"), None);
    }

    #[test]
    fn kept_text_is_short_and_inert() {
        assert_eq!(printable("a\x1b[2Jb"), "a [2Jb");
        assert_eq!(printable(&"€".repeat(999)), "€".repeat(170) + "...");
    }
}
