//! Sorts the crate's files into its own sources and those of each group.

use std::collections::BTreeSet;

use glob::{MatchOptions, Pattern};
use gpu_core::{
    Error, Result,
    config::{Group, Kernels},
    join,
};

const DEFAULT_SOURCES: &str = "src/**/*.cu";

/// The files that a crate's patterns are matched against.
pub(crate) struct SourceFiles<'a> {
    /// Those under [`roots`], spelled from those roots on.
    pub(crate) found: &'a [String],
    /// From `Build::source`. They belong to the crate's own set, whatever the patterns say.
    pub(crate) added: &'a [String],
}

/// Sources that share their settings.
pub(crate) struct SourceSet<'a> {
    /// The name and config of the group. `None` for the crate's own set.
    pub(crate) group: Option<(&'a String, &'a Group)>,
    pub(crate) sources: BTreeSet<&'a str>,
}

/// The files and folders that the crate's patterns can match in.
pub(crate) fn roots(config: &Kernels) -> BTreeSet<String> {
    let root = |pattern: &str| {
        let parts = tidy(pattern).split('/');
        join(parts.take_while(|part| !part.contains(['*', '?', '['])), "/")
    };
    all_patterns(config).map(root).collect()
}

fn all_patterns(config: &Kernels) -> impl Iterator<Item = &str> {
    let in_groups = config.groups.values().flat_map(|group| group.sources.iter());
    let listed = config.sources.iter().flat_map(|own| own.iter()).chain(in_groups);
    listed.map(String::as_str).chain(config.sources.is_none().then_some(DEFAULT_SOURCES))
}

/// The crate's own set, and then each group's.
pub(crate) fn assign<'a>(
    config: &'a Kernels,
    files: &SourceFiles<'a>,
) -> Result<Vec<SourceSet<'a>>> {
    let SourceFiles { found, added } = *files;
    let mut own = match &config.sources {
        Some(patterns) => select(patterns, found)?,
        None if config.groups.is_empty() && added.is_empty() => {
            select(&[DEFAULT_SOURCES.to_owned()], found)?
        }
        None => matching(DEFAULT_SOURCES, found)?,
    };
    let mut excluded = BTreeSet::new();
    for pattern in config.exclude.iter() {
        excluded.extend(matching(pattern, found)?);
    }
    let mut sets = Vec::new();
    for (name, group) in &config.groups {
        let mut sources = select(&group.sources, found)?;
        // A file that the group names outright is in it, whatever the crate excludes.
        let is_named = |file: &str| group.sources.iter().any(|pattern| tidy(pattern) == file);
        sources.retain(|file| !excluded.contains(file) || is_named(file));
        for pattern in group.exclude.iter() {
            sources = &sources - &matching(pattern, found)?;
        }
        if sources.is_empty() {
            return Err(Error::input(format!("every source of group `{name}` is excluded"))
                .hint("check its `sources`, and both `exclude` lists"));
        }
        own = &own - &sources;
        sets.push(SourceSet { group: Some((name, group)), sources });
    }
    own = &own - &excluded;
    own.extend(added.iter().map(String::as_str));
    if own.is_empty() && sets.is_empty() {
        return Err(Error::input("the crate has no source that is not excluded")
            .hint("check `sources` and `exclude`"));
    }
    sets.insert(0, SourceSet { group: None, sources: own });
    Ok(sets)
}

/// Patterns and files that are probably not meant as they are.
pub(crate) fn warnings(config: &Kernels, found: &[String]) -> Vec<String> {
    let in_groups = config.groups.values().flat_map(|group| group.exclude.iter());
    let excludes: Vec<_> = config.exclude.iter().chain(in_groups).map(String::as_str).collect();
    // This is no error, since packaging may have left the files out.
    let idle = excludes
        .iter()
        .filter(|pattern| matching(pattern, found).is_ok_and(|files| files.is_empty()));
    let mut warnings: Vec<_> = idle
        .map(|pattern| format!("the pattern `{pattern}` in `exclude` matches no source file"))
        .collect();

    let is_matched = |file: &String| {
        let mut patterns = all_patterns(config).chain(excludes.iter().copied());
        patterns.any(|pattern| {
            matching(pattern, std::slice::from_ref(file)).is_ok_and(|files| !files.is_empty())
        })
    };
    for file in found {
        let Some((start, ending)) = file.rsplit_once('.') else { continue };
        let lower = ending.to_ascii_lowercase();
        if lower != ending && !is_matched(file) && is_matched(&format!("{start}.{lower}")) {
            warnings.push(format!(
                "{file} is left out, since the patterns say `.{lower}`; rename or exclude it"
            ));
        }
    }
    warnings
}

fn select<'a>(patterns: &[String], files: &'a [String]) -> Result<BTreeSet<&'a str>> {
    let mut selected = BTreeSet::new();
    for pattern in patterns {
        let found = matching(pattern, files)?;
        if found.is_empty() {
            return Err(Error::input(format!("the pattern `{pattern}` matches no source file"))
                .hint("`sources` are relative to the package's folder, such as \"src/**/*.cu\""));
        }
        selected.extend(found);
    }
    Ok(selected)
}

fn matching<'a>(pattern: &str, files: &'a [String]) -> Result<BTreeSet<&'a str>> {
    let glob = Pattern::new(tidy(pattern)).map_err(|error| {
        Error::input(format!("`{pattern}` is not a pattern: {}", error.msg))
            .hint("`*` matches within a name, and `**/` any number of folders")
    })?;
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let folder = format!("{}/", tidy(pattern).trim_end_matches('/'));
    let files = files.iter().map(String::as_str);
    Ok(files.filter(|file| glob.matches_with(file, options) || file.starts_with(&folder)).collect())
}

fn tidy(pattern: &str) -> &str {
    pattern.trim().trim_start_matches("./")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(table: &str) -> Kernels {
        Kernels::from_manifest(&format!("[package.metadata.gpu]\n{table}"), "Cargo.toml")
            .unwrap()
            .unwrap()
    }

    fn names(files: &str) -> Vec<String> {
        files.split_whitespace().map(str::to_owned).collect()
    }

    fn sets(table: &str, found: &str, added: &str) -> Result<String> {
        let (config, found, added) = (config(table), names(found), names(added));
        let sets = assign(&config, &SourceFiles { found: &found, added: &added })?;
        Ok(join(sets.iter().map(|set| join(&set.sources, " ")), " | "))
    }

    #[test]
    fn a_group_takes_its_files_out_of_the_crates_own_set() {
        let table =
            "exclude = 'src/old'\ngroups.g = { sources = ['src/g/*.cu', 'src/old/kept.cu'] }";
        let found = "src/a.cu src/g/b.cu src/old/c.cu src/old/kept.cu src/host.cpp";
        assert_eq!(sets(table, found, "").unwrap(), "src/a.cu | src/g/b.cu src/old/kept.cu");
    }

    #[test]
    fn each_pattern_has_to_match_unless_it_is_the_default_beside_other_sources() {
        assert!(sets("", "", "").unwrap_err().message.contains("`src/**/*.cu` matches no source"));
        assert_eq!(sets("", "", "/out/made.cu").unwrap(), "/out/made.cu");
        assert!(sets("sources = ['src/*.cu', 'more/*.cu']", "src/a.cu", "/out/made.cu").is_err());
    }

    #[test]
    fn a_file_that_only_its_case_keeps_out_is_named() {
        let found = names("src/a.cu src/b.CU src/c.CPP");
        assert_eq!(
            warnings(&config(""), &found),
            ["src/b.CU is left out, since the patterns say `.cu`; rename or exclude it"]
        );
        assert_eq!(warnings(&config("exclude = 'src/b.CU'"), &found), [""; 0]);
    }
}
