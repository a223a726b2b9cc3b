//! A place in device or host code, in each of the layouts that the sanitizer has used.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    demangle::demangle_rust,
    scan::{after, before, printable},
};

/// Parts of a path that show a header to be the toolkit's or the system's.
const TOOLKIT_PATHS: [&str; 11] = [
    "-linux/include/",
    "/usr/include/",
    "/usr/local/cuda",
    "/opt/cuda/",
    "/site-packages/nvidia/",
    "/cargo-gpu/toolkits/",
    "/cargo-gpu/environments/",
    // These are known by name, wherever the toolkit is.
    "_atomic_functions.h",
    "_intrinsics.hpp",
    "cuda_fp16.hpp",
    "cuda_bf16.hpp",
];

/// How the functions of Rust's runtime, of the test harnesses and of cudarc start. A program with
/// no debug information has no paths to know them by. A user's own crate can be named `test`.
const RUNTIME_FUNCTIONS: [&str; 13] = [
    "std::",
    "core::",
    "alloc::",
    "__rust_",
    "test::__rust_",
    "test::run_test",
    "test::test_main",
    "test::console::",
    "test::types::",
    "libtest_mimic::",
    "gpu_smoke::",
    "gpu_host::",
    "cudarc::",
];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{file}:{line}")]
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
    /// Kept only if there is no location, so that the copies of an unrolled line are one frame.
    pub offset: Option<String>,
}

impl Frame {
    /// Reads `f()+0x90 in path:line`, `0x90 in path:line:f()`, and both with parts left out.
    pub(crate) fn parse(text: &str) -> Self {
        let text = without_suffix(text.trim());
        if text.starts_with("0x") {
            let (function, location) = path_first(after(text, " in ").unwrap_or_default());
            return Self::new(function, Some(before(text, " ")), location);
        }
        let (symbol, location) = path_last(text).unwrap_or_else(|| path_first(text));
        match symbol.rfind("+0x").or_else(|| symbol.rfind(":0x")) {
            Some(at) => Self::new(&symbol[..at], Some(&symbol[at + 1..]), location),
            None => Self::new(symbol, None, location),
        }
    }

    /// As [`Self::parse`], and demangles a Rust name. Device frames keep their names, since
    /// suppressions match those.
    pub(crate) fn parse_host(text: &str) -> Self {
        let mut frame = Self::parse(text);
        // `function` may have been cut short, so the text comes first.
        let first_word = before(text.trim_start(), " ");
        if let Some(name) = demangle_rust(first_word).or_else(|| demangle_rust(&frame.function)) {
            frame.function = printable(&name);
        }
        frame
    }

    fn new(signature: &str, offset: Option<&str>, location: Option<Location>) -> Self {
        let offset = offset.filter(|_| location.is_none()).map(printable);
        Self { function: printable(function_name(signature)), location, offset }
    }

    /// CUDA's intrinsics have reserved names, and the mistake is in their caller.
    pub(crate) fn is_intrinsic(&self) -> bool {
        self.function.trim_start_matches('$').starts_with("__")
    }

    pub(crate) fn is_in_toolkit_header(&self) -> bool {
        self.path_has_any(&TOOLKIT_PATHS)
    }

    /// Code of the standard library, of a test harness, or of a crate that cargo downloaded.
    pub(crate) fn is_rust_dependency(&self) -> bool {
        let name = self.function.trim_start_matches('<');
        RUNTIME_FUNCTIONS.iter().any(|start| name.starts_with(start))
            || name.contains(" as core::ops::function::")
            || self.path_has_any(&["/rustc/", "/registry/src/", "/git/checkouts/"])
    }

    /// Whether this is the closure through which `#[test]` calls `test`.
    pub(crate) fn is_wrapper_of(&self, test: &Self) -> bool {
        matches!(
            self.function.strip_prefix(&test.function),
            Some("::{{closure}}" | "::{closure#0}")
        )
    }

    fn path_has_any(&self, parts: &[&str]) -> bool {
        let Some(Location { file, .. }) = &self.location else { return false };
        parts.iter().any(|part| file.contains(part))
    }
}

/// Drops a closing `[0x1f0]` or `[16 hazards]`.
fn without_suffix(text: &str) -> &str {
    match text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) {
        Some((head, suffix)) if suffix.starts_with(|c: char| c.is_ascii_digit()) => head.trim_end(),
        _ => text,
    }
}

/// Splits `function in path:line`.
fn path_last(text: &str) -> Option<(&str, Option<Location>)> {
    let (symbol, place) = text.split_once(" in ")?;
    let (file, line) = place.rsplit_once(':')?;
    Some((symbol, Some(Location { line: line.parse().ok()?, file: printable(file) })))
}

/// Splits `path:line:function`. Text with no line number is all function.
fn path_first(text: &str) -> (&str, Option<Location>) {
    for (at, _) in text.match_indices(':') {
        if let Some((line, function)) = text[at + 1..].split_once(':')
            && let Ok(line) = line.parse()
        {
            return (function, Some(Location { file: printable(&text[..at]), line }));
        }
    }
    (text, None)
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

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = if self.function.is_empty() { "?" } else { &self.function };
        match (&self.location, &self.offset) {
            (Some(location), _) => write!(f, "{function} at {location}"),
            (None, Some(offset)) => write!(f, "{function}+{offset}"),
            (None, None) => f.write_str(function),
        }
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

    #[test]
    fn the_harness_is_a_dependency_and_a_crate_named_test_is_not() {
        for (text, expected) in [
            ("_RNCNvCs3mSbOeLENLV_4test8run_test0B3_", true),
            ("<fn() as core::ops::function::FnOnce<()>>::call_once", true),
            ("test::softmax::h0123456789abcdef", false),
            ("<app::Buffer as core::ops::drop::Drop>::drop", false),
        ] {
            assert_eq!(Frame::parse_host(text).is_rust_dependency(), expected, "{text}");
        }
    }
}
