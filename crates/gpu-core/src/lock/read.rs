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
        struct Header {
            version: u32,
        }

        let is_marker = |line: &str| ["<<<<<<<", ">>>>>>>"].iter().any(|it| line.starts_with(it));
        if let Some(index) = text.lines().position(is_marker) {
            return Err(Error::input(format!("{file} has a merge conflict at line {}", index + 1))
                .hint("keep one side of it, then run `cargo gpu lock`"));
        }
        let restore = "restore it from version control, or delete it and run `cargo gpu lock`";
        let damaged = |error| config::locate(&error, text, file).hint(restore);
        let Header { version } = toml::from_str(text).map_err(damaged)?;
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

    /// Names in a lock become parts of URLs and paths, so they must be plain.
    fn flaw(&self) -> Option<String> {
        let is_plain = |name: &str| {
            !name.is_empty()
                && !name.starts_with('.')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
        };
        let packages = self.toolkits.iter().flat_map(LockedToolkit::all_packages);
        let names =
            packages.flat_map(|it| [&it.name, &it.version, &it.channel, &it.subdir, &it.file]);
        let parts = self.toolkits.iter().flat_map(|toolkit| &toolkit.versions);
        let mut names = names
            .chain(self.toolkits.iter().map(|toolkit| &toolkit.nvcc))
            .chain(parts.flat_map(|parts| [&parts.ptxas, &parts.nvvm, &parts.cudart]));
        match names.find(|name| !is_plain(name)) {
            Some(name) => Some(format!("{name:?} is not a plain name")),
            None => self.requirements.toolkit.is_empty().then(|| "it names no toolkit".to_owned()),
        }
    }
}
