//! Reads the preprocessor's output: which files went into it, and what code it holds.

use std::collections::BTreeSet;

use crate::digest::{Digest, Hasher};

/// What the passes of one compile came to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preprocessed {
    /// Every file that was included, as the preprocessor spelled it.
    pub files: BTreeSet<String>,
    /// Equal for two texts that compile to the same code, wherever their lines are.
    pub code: Digest,
}

/// With these, a token's position reaches the compiled code.
const POSITIONAL: [&str; 4] =
    ["__builtin_LINE", "__builtin_COLUMN", "__builtin_FILE", "__builtin_source_location"];

impl Preprocessed {
    pub fn read(passes: &[Vec<u8>]) -> Self {
        let mut files = BTreeSet::new();
        let codes: Vec<_> = passes.iter().map(|pass| read_pass(pass, &mut files)).collect();
        Self { files, code: Digest::of_all(codes.iter().map(Digest::as_str)) }
    }
}

fn read_pass(bytes: &[u8], files: &mut BTreeSet<String>) -> Digest {
    let text = String::from_utf8_lossy(bytes);
    let mut code = String::with_capacity(text.len());
    for line in text.split('\n').map(str::trim_ascii).filter(|line| !line.is_empty()) {
        match marker(line) {
            Some((name, flags)) if flags.starts_with(" 1") && !name.starts_with('<') => {
                files.insert(unescape(name));
            }
            Some(_) => {}
            None => code.extend([line, "\n"]),
        }
    }
    let is_lossy = matches!(text, std::borrow::Cow::Owned(_));
    let is_positional = code
        .match_indices("__builtin_")
        .any(|(at, _)| POSITIONAL.iter().any(|builtin| code[at..].starts_with(builtin)));
    let mut hasher = Hasher::default();
    // Inside a raw string, blank lines and indentation are content.
    hasher.update(match is_lossy || is_positional || has_raw_string(&code) {
        true => bytes,
        false => code.as_bytes(),
    });
    hasher.finish()
}

/// Splits `# 12 "file" 1 3` into the name and the flags. Flag 1 says that the file is entered.
fn marker(line: &str) -> Option<(&str, &str)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(" \"")?;
    number.parse::<u64>().ok().and(rest.rsplit_once('"'))
}

fn has_raw_string(code: &str) -> bool {
    code.match_indices("R\"").any(|(at, _)| {
        let word = code[..at].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        matches!(word, Some("" | "L" | "u" | "U" | "u8"))
    })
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

    fn read(text: &str) -> Preprocessed {
        Preprocessed::read(&[text.into()])
    }

    #[test]
    fn lists_the_files_that_were_entered() {
        let text = "# 0 \"a.cu\"\n# 1 \"<built-in>\" 1\n# 1 \"in \\\"q\\\".h\" 1\n\
                    # 9 \"renamed\"\n# 1 \"/s/\\303\\251.h\" 1 3 4\n# 2 \"a.cu\" 2\n";
        assert_eq!(Vec::from_iter(read(text).files), ["/s/é.h", "in \"q\".h"]);
    }

    #[test]
    fn moved_lines_are_the_same_code_and_other_tokens_are_not() {
        let code = read("# 1 \"a.cu\"\nint x = 1;\nputs(\"ERROR\");\n").code;
        assert_eq!(code, read("# 7 \"a.cu\"\n\n  int x = 1; \n\nputs(\"ERROR\");\n").code);
        assert_ne!(code, read("# 1 \"a.cu\"\nint x = 2;\nputs(\"ERROR\");\n").code);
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
