//! Finds the errors and warnings with a file and a line in what nvcc's programs say. It does no IO.

use std::path::{Path, PathBuf};

use gpu_core::Error;
use itertools::Itertools;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(super) enum Level {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Diagnostic {
    pub(super) file: PathBuf,
    pub(super) line: u32,
    /// One where the compiler gives none.
    pub(super) column: u32,
    pub(super) level: Level,
    pub(super) message: String,
}

/// Each once, though every arch's pass repeats it. Relative paths start at `root`.
pub(super) fn find_all<'a>(
    texts: impl IntoIterator<Item = &'a String>,
    root: &Path,
) -> Vec<Diagnostic> {
    let all = texts.into_iter().flat_map(|text| text.lines()).filter_map(parse);
    all.map(|found| Diagnostic { file: root.join(&found.file), ..found }).unique().collect()
}

/// A budget or a missing kernel has no line of its own, so `message` is put at the top of `fallback`.
pub(super) fn find_in_error(
    error: &Error,
    root: &Path,
    fallback: &Path,
    message: String,
) -> Vec<Diagnostic> {
    let mut all = find_all(&error.notes, root);
    if all.iter().all(|found| found.level != Level::Error) {
        let file = fallback.to_owned();
        all.push(Diagnostic { file, line: 1, column: 1, level: Level::Error, message });
    }
    all
}

/// NVIDIA's front end writes `a.cu(3): warning #177-D: text`, and gcc `a.cu:3:7: error: text`.
fn parse(line: &str) -> Option<Diagnostic> {
    // An indented line quotes the source.
    let mut colons = line.match_indices(": ").filter(|_| !line.starts_with(' '));
    colons.find_map(|(at, _)| {
        let (kind, message) = line[at + 2..].split_once(": ")?;
        let level = match kind.split(" #").next()?.to_lowercase().as_str() {
            "error" | "fatal error" | "catastrophic error" => Level::Error,
            "warning" => Level::Warning,
            _ => return None,
        };
        let (file, line, column) = match line[..at].strip_suffix(')') {
            Some(place) => place.rsplit_once('(').map(|(file, line)| (file, line, "1"))?,
            None => {
                let (rest, last) = line[..at].rsplit_once(':')?;
                rest.rsplit_once(':').map_or((rest, last, "1"), |(file, line)| (file, line, last))
            }
        };
        let (line, column) = (line.parse().ok()?, column.parse().ok()?);
        Some(Diagnostic { file: file.into(), line, column, level, message: message.to_owned() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_compilers_words_give_a_file_and_a_line() {
        let said = r#"src/a (1).cu(3): warning #177-D: variable "x" was declared: never used
  puts("b.cu(9): error: quoted");
In file included from src/a.cu:1:
/usr/v.h:2:10: fatal error: v2.h: No such file or directory
src/a.cu(7): error: expected a ";"
src/a.cu(7): error: expected a ";"
src/a.cu(8): note #3328-D: built-in operator
src/a.cu(9): Error: Formal parameter space overflowed
ptxas fatal   : Unresolved extern function 'f'"#;
        let found = find_all([&said.to_owned()], "/crate".as_ref());
        let found = found.iter().map(|Diagnostic { file, line, column, level, message }| {
            format!("{} {line} {column} {level:?} {message}", file.display())
        });
        assert_eq!(
            Vec::from_iter(found),
            [
                r#"/crate/src/a (1).cu 3 1 Warning variable "x" was declared: never used"#,
                "/usr/v.h 2 10 Error v2.h: No such file or directory",
                r#"/crate/src/a.cu 7 1 Error expected a ";""#,
                "/crate/src/a.cu 9 1 Error Formal parameter space overflowed",
            ]
        );
    }
}
