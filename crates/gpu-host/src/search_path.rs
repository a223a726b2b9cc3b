//! A list of folders in a variable, such as `PATH` or `LD_LIBRARY_PATH`.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

use gpu_core::{Error, Result, vars};

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// It has no empty entry, which would mean the current folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SearchPath(pub Vec<PathBuf>);

impl SearchPath {
    pub fn parse(value: Option<impl AsRef<OsStr>>) -> Self {
        let folders = value.iter().flat_map(|value| std::env::split_paths(value));
        Self(folders.filter(|folder| !folder.as_os_str().is_empty()).collect())
    }

    /// The value that this process has.
    pub fn from_env(name: &str) -> Self {
        Self::parse(std::env::var_os(name))
    }

    /// The value that `command` would get.
    pub fn from_command(command: &Command, name: &str) -> Self {
        let own = command.get_envs().find(|(other, _)| *other == name);
        own.map_or_else(|| Self::from_env(name), |(_, value)| Self::parse(value))
    }

    /// Puts `folders` first, and takes them out of the rest.
    #[must_use]
    pub fn prepend(self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut first = Vec::from_iter(folders);
        let rest = Vec::from_iter(self.0.into_iter().filter(|folder| !first.contains(folder)));
        first.extend(rest);
        Self(first)
    }

    pub fn join(&self) -> Result<OsString> {
        std::env::join_paths(&self.0).map_err(|_| {
            let folders = self.0.iter().map(|folder| folder.display().to_string());
            Error::machine("a search path cannot hold a folder with `:` in its name")
                .notes(folders.filter(|folder| folder.contains(':')))
                .hint(format!("move it; for the store, set {}", vars::HOME))
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn folders_go_first_and_no_entry_is_empty() {
        let with =
            |old: Option<&str>, new: &str| SearchPath::parse(old).prepend([new.into()]).join();
        assert_eq!(with(None, "/a").unwrap(), "/a");
        assert_eq!(with(Some("/c::/a"), "/a").unwrap(), "/a:/c");
        assert_eq!(with(Some("/c"), "/a:b").unwrap_err().notes, ["/a:b"]);
    }
}
