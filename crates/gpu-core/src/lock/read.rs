//! Reads a lock of any format up to the current one, and refuses one that is damaged or too new.

use serde::Deserialize;

use super::{
    contents::{FORMAT, Lock},
    entry::LockedToolkit,
    package::Package,
};
use crate::{Error, Result, config};

impl Lock {
    /// `file` names the lock in errors.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct FormatOnly {
            version: u32,
        }

        let is_marker = |line: &str| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>");
        if let Some(index) = text.lines().position(is_marker) {
            return Err(Error::input(format!("{file} has a merge conflict at line {}", index + 1))
                .hint("keep one side of it, then run `cargo gpu lock`"));
        }
        let restore = "restore it from version control, or delete it and run `cargo gpu lock`";
        let damaged = |error| config::locate(&error, text, file).hint(restore);
        let FormatOnly { version } = toml::from_str(text).map_err(damaged)?;
        if version > FORMAT {
            return Err(Error::input(format!(
                "{file} has format {version}, from a newer cargo gpu"
            ))
            .note(format!("this one reads up to format {FORMAT}"))
            .hint("update cargo-gpu-cuda and gpu-build"));
        }
        // Format 2 only added optional keys to format 1.
        let lock: Self = toml::from_str(text).map_err(damaged)?;
        match lock.flaw() {
            Some(flaw) => Err(Error::input(format!("{file} is damaged: {flaw}")).hint(restore)),
            None => Ok(lock),
        }
    }

    fn flaw(&self) -> Option<String> {
        if let Some(name) = self.toolkits.iter().flat_map(names_in).find(|name| !is_plain(name)) {
            return Some(format!("{name:?} is not a valid name or version"));
        }
        self.requirements.toolkit.is_empty().then(|| "it names no toolkit".to_owned())
    }
}

fn names_in(entry: &LockedToolkit) -> Vec<&String> {
    let mut names = Vec::new();
    for Package { name, version, channel, subdir, file, .. } in entry.all_packages() {
        names.extend([name, version, channel, subdir, file]);
    }
    names.push(&entry.nvcc);
    if let Some(parts) = &entry.versions {
        names.extend([&parts.ptxas, &parts.nvvm, &parts.cudart]);
    }
    names
}

/// Names in a lock become parts of URLs and paths, so they must mean nothing in either.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ErrorKind,
        config::{Platform, Policy},
    };

    const FORMAT_1: &str = include_str!("../../../../tests/fixtures/format-1/gpu.lock");
    const FORMAT_2: &str = include_str!("../../../../tests/fixtures/format-2/gpu.lock");

    /// Build scripts record the digest of this text.
    #[test]
    fn a_released_lock_opens_whole() {
        for text in [FORMAT_1, FORMAT_2] {
            assert_eq!(Lock::parse(text, "gpu.lock").unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_released_lock_is_current_and_a_new_one_has_the_current_format() {
        for (text, config) in [
            (FORMAT_1, "archs = 80"),
            (FORMAT_2, "toolkit = [12.9, 13.1]\narchs = [80, 90]\nhost-compiler = 'gcc 11'"),
        ] {
            let lock = Lock::parse(text, "gpu.lock").unwrap();
            let policy = Policy::from_own_file(config, "gpu.toml").unwrap();
            assert_eq!(lock.differences(&policy, Platform::Linux64), [""; 0]);
            let Lock { archs, requirements, toolkits, .. } = lock.clone();
            assert_eq!(Lock::new(archs, requirements, toolkits), Lock { version: FORMAT, ..lock });
        }
    }

    #[test]
    fn only_a_lock_of_format_1_lets_a_build_see_the_whole_toolkit() {
        let fixes = |text| Lock::parse(text, "gpu.lock").unwrap().toolkits[0].fixes_environment();
        assert_eq!([FORMAT_1, FORMAT_2].map(fixes), [false, true]);
    }

    #[test]
    fn a_damaged_or_newer_lock_is_refused_with_its_cause() {
        let edit = |old, new| FORMAT_2.replacen(old, new, 1);
        for (text, words) in [
            (edit("archs =", "<<<<<<< HEAD\narchs ="), "merge conflict at line 3"),
            (edit("version = 2\n", "version = 3\n"), "from a newer cargo gpu"),
            (edit("sha256 = \"", "sha256 = \"x"), "is not a sha256"),
            (edit("file = \"", "file = \"../"), "is not a valid name"),
            (edit("[\"12.9\", \"13.1\"]", "[]"), "names no toolkit"),
            (FORMAT_2[..FORMAT_2.len() / 2].to_owned(), "restore it from version control"),
        ] {
            let error = Lock::parse(&text, "gpu.lock").unwrap_err();
            assert!(error.kind == ErrorKind::Input && error.to_string().contains(words), "{error}");
        }
    }
}
