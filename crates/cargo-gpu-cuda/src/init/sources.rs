//! Tells from the text of a crate's .cu files how they should be built. It does no IO.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

#[derive(Debug, PartialEq)]
pub(super) struct SourceSurvey<'a> {
    /// Sources that are a part of another, and may not compile alone.
    pub(super) only_included: Vec<&'a str>,
    /// Whether a source, or a file that one includes, launches a kernel.
    pub(super) has_launch: bool,
}

/// `read` gives the text of a file, by its path from the crate's folder.
pub(super) fn survey(
    sources: &[String],
    read: impl Fn(&Path) -> Option<String>,
) -> SourceSurvey<'_> {
    // The old builder's include folders are not known, so any folder above a source may be one.
    let above = sources.iter().flat_map(|source| Path::new(source).ancestors().skip(1));
    let folders: BTreeSet<_> = above.chain([Path::new("include")]).collect();
    let mut has_launch = false;
    let mut reached_from = BTreeMap::new();
    for source in sources {
        let mut reached = BTreeSet::from([PathBuf::from(source)]);
        let mut unread = vec![PathBuf::from(source)];
        while let Some(file) = unread.pop() {
            let text = read(&file).unwrap_or_default();
            has_launch |= has_code(&text, "<<<");
            for name in text.lines().filter_map(included_name) {
                let places = file.parent().into_iter().chain(folders.iter().copied());
                let mut paths = places.map(|folder| without_dots(&folder.join(name)));
                if let Some(path) = paths.find(|path| read(path).is_some())
                    && reached.insert(path.clone())
                {
                    unread.push(path);
                }
            }
        }
        reached_from.insert(source.as_str(), reached);
    }
    let includes = |outer: &str, inner: &str| reached_from[outer].contains(Path::new(inner));
    let is_part = |inner: &&str| {
        sources.iter().any(|outer| includes(outer, inner) && !includes(inner, outer))
    };
    SourceSurvey {
        only_included: sources.iter().map(String::as_str).filter(is_part).collect(),
        has_launch,
    }
}

fn included_name(line: &str) -> Option<&str> {
    let directive = line.trim_start_matches('\u{feff}').trim_start().strip_prefix('#')?;
    let operand = directive.trim_start().strip_prefix("include")?.trim_start();
    operand.strip_prefix(['"', '<'])?.split(['"', '>']).next()
}

pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

/// Whether `words` are in the text, outside the usual forms of comment.
pub(super) fn has_code(text: &str, words: &str) -> bool {
    text.lines().map(str::trim_start).any(|line| {
        !line.starts_with("* ")
            && line
                .split("//")
                .flat_map(|part| part.split("/*"))
                .next()
                .is_some_and(|code| code.contains(words))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sources that are only included, and whether there is a launch.
    fn surveyed(files: &[(&str, &str)]) -> (String, bool) {
        let mut sources: Vec<_> = files.iter().map(|(name, _)| name.to_string()).collect();
        sources.retain(|name| name.ends_with(".cu"));
        let texts: BTreeMap<_, _> =
            files.iter().map(|(name, text)| (Path::new(name), text)).collect();
        let survey = survey(&sources, |file| texts.get(file).map(|text| text.to_string()));
        (survey.only_included.join(" "), survey.has_launch)
    }

    #[test]
    fn a_launch_counts_in_a_header_only_if_a_source_reaches_it() {
        let with = |source| {
            let headers = [
                ("include/outer.h", "# include \"../k/launch.cuh\""),
                ("k/launch.cuh", "k<<<1, 1>>>();"),
            ];
            surveyed(&[("k/a.cu", source), headers[0], headers[1]]).1
        };
        assert!(with("#include <outer.h>"));
        assert!(!with("#include <cuda.h>\n// #include <outer.h>\n// k<<<1, 1>>>();"));
    }

    #[test]
    fn a_source_is_left_out_if_another_includes_it_and_not_the_reverse() {
        let through_header = [
            ("k/a.cu", "#include \"all.h\""),
            ("k/all.h", "#include \"./parts/b.cu\""),
            ("k/parts/b.cu", ""),
        ];
        assert_eq!(surveyed(&through_header).0, "k/parts/b.cu");
        assert_eq!(surveyed(&[("a.cu", "#include \"b.cu\""), ("b.cu", "#include \"a.cu\"")]).0, "");
    }
}
