//! The rule for make that `-MD` and `-MMD` ask for, as nvcc writes it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_cache::preprocessed::HeaderKind;

use crate::command_line::{CommandLine, Role};

/// The depfile's path and text, if the call asks for one. nvcc counts the headers of `toolkit` as
/// the user's.
pub(crate) fn render(
    line: &CommandLine,
    source: &str,
    files: &BTreeMap<String, HeaderKind>,
    toolkit: &Path,
) -> Option<(PathBuf, String)> {
    let lists_all = line.has(Role::Dependencies);
    if !lists_all && !line.has(Role::UserDependencies) {
        return None;
    }
    let is_listed = |file: &str, kind| {
        file != source
            && (lists_all || kind == HeaderKind::User || Path::new(file).starts_with(toolkit))
    };
    let escaped = |path: &str| path.replace(' ', "\\ ");
    let headers = files.iter().filter(|(file, kind)| is_listed(file, **kind));
    let headers = Vec::from_iter(headers.map(|(file, _)| escaped(file)));

    let output = line.output(source);
    let target = line.value(Role::DepfileTarget).map(str::to_owned);
    let target = target.unwrap_or_else(|| escaped(&output.to_string_lossy()));
    let mut text = format!("{target} : {}", escaped(source));
    text.extend(headers.iter().map(|header| format!(" \\\n    {header}")));
    text.push('\n');
    if line.has(Role::PhonyTargets) {
        text.extend(headers.iter().map(|header| format!("\n{header}:\n")));
    }
    Some((line.value(Role::Depfile).map_or(output.with_extension("d"), PathBuf::from), text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command_line::tests::parse;

    #[test]
    fn the_rule_has_the_headers_that_were_asked_for() {
        let files = [
            ("a.cu", HeaderKind::User),
            ("my v.h", HeaderKind::User),
            ("/usr/c.h", HeaderKind::System),
        ];
        let files = files.map(|(file, kind)| (file.to_owned(), kind)).into();
        let render = |line| render(&parse(line), "a.cu", &files, "/cuda".as_ref());
        assert_eq!(render("-c"), None);
        assert_eq!(
            render("-c -MD -MT t -MF deps").unwrap(),
            ("deps".into(), "t : a.cu \\\n    /usr/c.h \\\n    my\\ v.h\n".to_owned())
        );
        assert_eq!(
            render("-c -MMD -MP -o out/k.o").unwrap(),
            ("out/k.d".into(), "out/k.o : a.cu \\\n    my\\ v.h\n\nmy\\ v.h:\n".to_owned())
        );
    }
}
