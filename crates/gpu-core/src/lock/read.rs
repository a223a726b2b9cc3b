//! Reads a lock, and refuses one that is damaged or too new.

use serde::Deserialize;

use super::{
    contents::{FORMAT, Lock},
    entry::LockedToolkit,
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
        let lock: Self = toml::from_str(text).map_err(damaged)?;
        match lock.flaw() {
            Some(flaw) => Err(Error::input(format!("{file} is damaged: {flaw}")).hint(restore)),
            None => Ok(lock),
        }
    }

    fn flaw(&self) -> Option<String> {
        if let Some(name) = self.toolkits.iter().flat_map(names_in).find(|name| !is_plain(name)) {
            return Some(format!("{name:?} is not a plain name"));
        }
        self.requirements.toolkit.is_empty().then(|| "it names no toolkit".to_owned())
    }
}

fn names_in(entry: &LockedToolkit) -> Vec<&String> {
    let mut names = Vec::new();
    for package in entry.all_packages() {
        names.extend([
            &package.name,
            &package.version,
            &package.channel,
            &package.subdir,
            &package.file,
        ]);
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
