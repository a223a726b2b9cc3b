//! What `cargo test` gives a test program: its variables and its library path.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::machine::LIBRARY_PATH;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct CargoEnv {
    pub variables: BTreeMap<String, CargoVariable>,
    /// These go first on the library path.
    pub library_folders: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct CargoVariable {
    pub value: CargoValue,
    /// Whether it replaces a variable that is already set.
    pub force: bool,
    /// Whether it comes from a config that is the user's own, and so stays out of bundles.
    #[serde(skip)]
    pub is_personal: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CargoValue {
    Text(String),
    /// A file or folder of a bundle. In the manifest it is relative.
    Carried(PathBuf),
}

impl CargoEnv {
    /// The variables to set, given those that the program would `inherit`.
    pub(crate) fn to_set(
        &self,
        inherit: impl Fn(&str) -> Option<OsString>,
    ) -> BTreeMap<&str, OsString> {
        let mut set = BTreeMap::new();
        for (name, CargoVariable { value, force, .. }) in &self.variables {
            if *force || inherit(name).is_none() {
                let value = match value {
                    CargoValue::Text(text) => text.into(),
                    CargoValue::Carried(path) => path.into(),
                };
                set.insert(name.as_str(), value);
            }
        }
        if !self.library_folders.is_empty() {
            let inherited = inherit(LIBRARY_PATH).unwrap_or_default();
            // An empty entry would mean the current folder.
            let rest = std::env::split_paths(&inherited).filter(|folder| {
                !folder.as_os_str().is_empty() && !self.library_folders.contains(folder)
            });
            let folders = self.library_folders.iter().cloned().chain(rest);
            let folders: Vec<_> = folders.map(PathBuf::into_os_string).collect();
            set.insert(LIBRARY_PATH, folders.join(":".as_ref()));
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forced_variable_replaces_one_that_is_set() {
        let variable = |force| CargoVariable {
            value: CargoValue::Text("cargo".into()),
            force,
            is_personal: false,
        };
        let variables = [("FORCED", true), ("KEPT", false), ("UNSET", false)];
        let variables = variables.map(|(name, force)| (name.to_owned(), variable(force))).into();
        let env = CargoEnv { variables, library_folders: Vec::new() };
        let set = env.to_set(|name| (name != "UNSET").then(|| "shell".into()));
        assert_eq!(set.into_keys().collect::<Vec<_>>(), ["FORCED", "UNSET"]);
    }

    #[test]
    fn library_folders_go_first_and_no_entry_is_empty() {
        let env =
            CargoEnv { library_folders: vec!["/a".into(), "/b".into()], ..Default::default() };
        assert_eq!(env.to_set(|_| None)[LIBRARY_PATH], "/a:/b");
        assert_eq!(env.to_set(|_| Some("/c::/a".into()))[LIBRARY_PATH], "/a:/b:/c");
    }
}
