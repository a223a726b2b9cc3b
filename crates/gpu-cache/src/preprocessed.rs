//! Reads the preprocessor's output: which files went into it, and what code it holds.

use std::{borrow::Cow, collections::BTreeMap};

use gpu_core::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::hashing;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeaderKind {
    User,
    /// It belongs to the compiler, the toolkit or a folder that is searched with `-isystem`.
    System,
}

/// What the passes of one compile came to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preprocessed {
    /// Every file that was included, as the preprocessor spelled it.
    pub files: BTreeMap<String, HeaderKind>,
    /// Whether it has the assembler read a file, which no line marker names.
    pub has_incbin: bool,
    /// Whether the code holds the path of the project's root, as `__FILE__` may put it there.
    pub holds_project_path: bool,
    /// Equal for two texts that compile to the same code, wherever their lines are.
    pub code: Digest,
    /// Differs when a line moves, which warnings and line info can see.
    pub layout: Digest,
}

/// After `__builtin_`: with these, a token's position reaches the compiled code.
const POSITIONAL: [&str; 4] = ["LINE", "COLUMN", "FILE", "source_location"];

impl Preprocessed {
    pub fn read(passes: &[Vec<u8>]) -> Self {
        let mut files = BTreeMap::new();
        let mut layout = Vec::new();
        let codes: Vec<_> =
            passes.iter().map(|pass| read_pass(pass, &mut files, &mut layout)).collect();
        let has_incbin = codes.iter().any(|code| {
            let code = String::from_utf8_lossy(code);
            code.match_indices('.').any(|(at, _)| code[at..].starts_with(".incbin"))
        });
        let codes: Vec<_> = codes.iter().map(|code| hashing::digest(code)).collect();
        let code = Digest::from_parts(codes.iter().map(Digest::as_str));
        Self {
            files,
            has_incbin,
            holds_project_path: false,
            code,
            layout: hashing::digest(&layout),
        }
    }
}

/// Whether the code that is compiled from this text may hold the path of `folder`.
pub fn holds_path(pass: &[u8], folder: &str) -> bool {
    let text = String::from_utf8_lossy(pass);
    let is_in_code = |(at, _)| {
        let line = text[..at].rsplit('\n').next().unwrap_or_default();
        !line.starts_with("# ")
    };
    let may_ask_for_it = ["__builtin_FILE", "__builtin_source_location"];
    may_ask_for_it.iter().any(|name| text.contains(name))
        || text.match_indices(folder).any(is_in_code)
}

/// The files that a source asks about with `__has_include`, which leaves no trace if they are absent.
pub fn probed_names(source: &str) -> impl Iterator<Item = &str> {
    let arguments = source
        .match_indices('(')
        .filter(|(at, _)| source[..*at].trim_ascii_end().ends_with("__has_include"));
    arguments.filter_map(|(at, _)| {
        source[at + 1..].trim_ascii_start().strip_prefix(['"', '<'])?.split(['"', '>']).next()
    })
}

/// The text without its layout, unless the code can see that. `layout` gets the number in each
/// marker and the length of each other line.
///
/// It searches for single characters: those searches come optimised with the standard library,
/// where one for a string would be compiled along with the build script.
fn read_pass<'a>(
    bytes: &'a [u8],
    files: &mut BTreeMap<String, HeaderKind>,
    layout: &mut Vec<u8>,
) -> Cow<'a, [u8]> {
    let text = String::from_utf8_lossy(bytes);
    let mut code = String::with_capacity(text.len());
    let mut raw_strings = RawStrings::default();
    for whole_line in text.split('\n') {
        let line = whole_line.trim_ascii();
        // Inside a raw string, blank lines and indentation are content.
        if raw_strings.touch(whole_line) {
            code.push_str(whole_line);
            code.push('\n');
        }
        if let Some(Marker { number, name, flags }) = Marker::parse(line) {
            layout.extend_from_slice(&number.to_le_bytes());
            if flags.starts_with(" 1") && !name.starts_with('<') {
                let kind = if flags.contains('3') { HeaderKind::System } else { HeaderKind::User };
                files.insert(unescape(name), kind);
            }
            continue;
        }
        layout.push(whole_line.len() as u8);
        if !line.is_empty() {
            code.push_str(line);
            code.push('\n');
        }
    }
    let mut builtins =
        code.match_indices('b').filter_map(|(at, _)| code[at..].strip_prefix("builtin_"));
    let is_positional = builtins.any(|name| POSITIONAL.iter().any(|start| name.starts_with(start)));
    let is_not_utf8 = matches!(text, Cow::Owned(_));
    if is_not_utf8 || is_positional { bytes.into() } else { code.into_bytes().into() }
}

/// A line such as `# 12 "file" 1 3`.
struct Marker<'a> {
    number: u64,
    name: &'a str,
    /// 1 says that the file is entered, and 3 that it is a system header.
    flags: &'a str,
}

impl<'a> Marker<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (number, rest) = line.strip_prefix("# ")?.split_once('"')?;
        let (name, flags) = rest.rsplit_once('"')?;
        Some(Self { number: number.trim_ascii().parse().ok()?, name, flags })
    }
}

/// The endings of the raw strings that may be open. Each text that looks like a start counts, even
/// inside another string, so that none can hide a real one.
#[derive(Default)]
struct RawStrings(Vec<String>);

impl RawStrings {
    /// Whether a raw string may cover some of this line, which is the next of the text.
    fn touch(&mut self, line: &str) -> bool {
        let mut is_touched = !self.0.is_empty();
        self.0.retain(|ending| !line.contains(ending));
        for (at, _) in line.match_indices('"') {
            let Some(before) = line[..at].strip_suffix('R') else { continue };
            let word = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
            if matches!(word, Some("" | "L" | "u" | "U" | "u8"))
                && let Some((delimiter, content)) = line[at + 1..].split_once('(')
                && !delimiter.contains([' ', ')', '\\'])
            {
                is_touched = true;
                let ending = format!("){delimiter}\"");
                self.0.extend((!content.contains(&ending)).then_some(ending));
            }
        }
        is_touched
    }
}

/// gcc puts a backslash before `"` and `\`; clang also writes other bytes in octal.
fn unescape(name: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = name.as_bytes();
    loop {
        let (byte, after) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_counts_only_inside_a_raw_string() {
        let code = |text: &str| Preprocessed::read(&[text.into()]).code;
        let text = "a;\nf(\"R\"(, R\"x(\n)\"\n  b\n)x\");\nc;";
        assert_eq!(code(text), code(&text.replace("a;", "\n  a;").replace("c;", "\n  c;")));
        for other in [" b", "\n  b", "# 1 \"b\"\n  b"] {
            assert_ne!(code(text), code(&text.replace("  b", other)), "{other}");
        }
    }

    fn read(text: &str) -> Preprocessed {
        Preprocessed::read(&[text.into()])
    }

    #[test]
    fn lists_the_files_that_were_entered() {
        let text = "# 0 \"a.cu\"\n# 1 \"<built-in>\" 1\n# 1 \"in \\\"q\\\".h\" 1\n\
                    # 9 \"renamed\"\n# 1 \"/s/\\303\\251.h\" 1 3 4\n# 2 \"a.cu\" 2\n";
        assert_eq!(
            Vec::from_iter(read(text).files),
            [("/s/é.h".into(), HeaderKind::System), ("in \"q\".h".into(), HeaderKind::User)]
        );
    }

    #[test]
    fn moved_lines_are_the_same_code_and_other_tokens_are_not() {
        let code = read("# 1 \"a.cu\"\nint x = 1;\nputs(\"ERROR\");\n").code;
        assert_eq!(code, read("# 7 \"a.cu\"\n\n  int x = 1; \n\nputs(\"ERROR\");\n").code);
        assert_ne!(code, read("# 1 \"a.cu\"\nint x = 2;\nputs(\"ERROR\");\n").code);
    }

    #[test]
    fn moved_lines_are_another_layout_and_a_renamed_file_is_not() {
        let layout = read("# 1 \"a.cu\"\nint x;\n").layout;
        assert_eq!(layout, read("# 1 \"other/a.cu\"\nint x;\n").layout);
        for moved in
            ["# 2 \"a.cu\"\nint x;\n", "# 1 \"a.cu\"\n\nint x;\n", "# 1 \"a.cu\"\n int x;\n"]
        {
            assert_ne!(layout, read(moved).layout, "{moved}");
        }
    }

    #[test]
    fn a_path_in_a_line_marker_is_not_in_the_code() {
        let holds = |code: &str| holds_path(format!("# 1 \"/p/a.cu\"\n{code}").as_bytes(), "/p");
        assert!(!holds("int x;"));
        assert!(holds("fail(\"/p/a.cu\");") && holds("fail(__builtin_FILE());"));
    }

    #[test]
    fn lines_count_where_the_code_can_see_them() {
        for line in ["int x = __builtin_LINE();", "auto s = u8R\"(a"] {
            assert_ne!(
                read(&format!("{line}\nb)\";")).code,
                read(&format!("\n{line}\n\nb)\";")).code
            );
        }
        let latin = |byte: u8| Preprocessed::read(&[vec![b'"', byte, b'"']]).code;
        assert_ne!(latin(0xe8), latin(0xe9));
    }
}
