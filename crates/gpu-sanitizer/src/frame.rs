//! A place in device or host code, in each of the layouts that the sanitizer has used.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::scan::{after, before, keep};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// As the compiler recorded it, on the machine that built the code.
    pub file: String,
    pub line: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Without its parameters. Empty if the code has no symbols.
    pub function: String,
    pub location: Option<Location>,
    /// Only where there is no location: the copies of an unrolled line are one place.
    pub offset: Option<String>,
}

impl Frame {
    /// Reads `f()+0x90 in path:line`, `0x90 in path:line:f()`, and both with parts left out.
    pub(crate) fn parse(text: &str) -> Self {
        let text = without_suffix(text.trim());
        let (offset, (function, location)) = if text.starts_with("0x") {
            (Some(before(text, " ")), path_first(after(text, " in ").unwrap_or_default()))
        } else {
            let (symbol, location) = path_last(text).unwrap_or_else(|| path_first(text));
            match symbol.rfind("+0x").or_else(|| symbol.rfind(":0x")) {
                Some(at) => (Some(&symbol[at + 1..]), (&symbol[..at], location)),
                None => (None, (symbol, location)),
            }
        };
        let offset = offset.filter(|_| location.is_none()).map(keep);
        Self { function: keep(function_name(function)), location, offset }
    }

    /// CUDA's intrinsics have reserved names, and the mistake is in their caller.
    pub(crate) fn is_intrinsic(&self) -> bool {
        self.function.trim_start_matches('$').starts_with("__")
    }

    /// Code of the standard library, or of a crate that cargo downloaded.
    pub(crate) fn is_rust_dependency(&self) -> bool {
        self.location.as_ref().is_some_and(|Location { file, .. }| {
            ["/rustc/", "/registry/src/", "/git/checkouts/"].iter().any(|it| file.contains(it))
        })
    }
}

/// Drops a closing `[0x1f0]` or `[16 hazards]`.
fn without_suffix(text: &str) -> &str {
    match text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) {
        Some((head, suffix)) if suffix.starts_with(|c: char| c.is_ascii_digit()) => head.trim_end(),
        _ => text,
    }
}

fn path_last(text: &str) -> Option<(&str, Option<Location>)> {
    let (symbol, place) = text.split_once(" in ")?;
    let (file, line) = place.rsplit_once(':')?;
    Some((symbol, Some(Location { line: line.parse().ok()?, file: keep(file) })))
}

fn path_first(text: &str) -> (&str, Option<Location>) {
    let split = text.match_indices(':').find_map(|(at, _)| {
        let (line, function) = text[at + 1..].split_once(':')?;
        Some((function, Some(Location { line: line.parse().ok()?, file: keep(&text[..at]) })))
    });
    split.unwrap_or((text, None))
}

/// `void ns::scale<float>(float *)` is `ns::scale<float>`.
fn function_name(signature: &str) -> &str {
    let signature = signature.strip_prefix("void ").unwrap_or(signature);
    if !signature.ends_with(')') {
        return signature;
    }
    let mut depth = 0;
    for (at, bracket) in signature.rmatch_indices(['(', ')']) {
        depth += if bracket == ")" { 1 } else { -1 };
        if depth == 0 {
            return &signature[..at];
        }
    }
    signature
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.function.is_empty() { "?" } else { &self.function })?;
        self.offset.iter().try_for_each(|offset| write!(f, "+{offset}"))?;
        self.location.iter().try_for_each(|location| write!(f, " at {location}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_gives_the_same_parts() {
        for (text, expected) in [
            ("scale(float *)+0x90 in /all in one/a.cu:7", "scale at /all in one/a.cu:7"),
            ("scale(float *):0x90 in a.cu:7", "scale at a.cu:7"),
            ("0x90 in /all in one/a.cu:7:ns::scale(float *)", "ns::scale at /all in one/a.cu:7"),
            ("/all in one/a.cu:7:scale(float *) [0x90]", "scale at /all in one/a.cu:7"),
            ("scale+0x90 in C:/src/a.cu:7 [16 hazards]", "scale at C:/src/a.cu:7"),
            ("0x90 in scale(float *)", "scale+0x90"),
            ("void ns::map<(int)4>(float (*)(float))+0x90", "ns::map<(int)4>+0x90"),
            ("0x90", "?+0x90"),
        ] {
            assert_eq!(Frame::parse(text).to_string(), expected, "{text}");
        }
    }
}
