//! What `cargo test` gives a test program: its variables and its library path.

use std::{collections::BTreeMap, path::PathBuf, process::Command};

use gpu_core::Result;
use gpu_host::search_path::{LIBRARY_PATH, SearchPath};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// Call it after all else that sets the command's variables.
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        for (name, CargoVariable { value, force, .. }) in &self.variables {
            let own = command.get_envs().find(|(other, _)| other == &name.as_str());
            let is_set =
                own.map_or_else(|| std::env::var_os(name).is_some(), |(_, it)| it.is_some());
            match value {
                _ if is_set && !force => continue,
                CargoValue::Text(text) => command.env(name, text),
                CargoValue::Carried(path) => command.env(name, path),
            };
        }
        if !self.library_folders.is_empty() {
            let path = SearchPath::from_command(command, LIBRARY_PATH);
            command.env(LIBRARY_PATH, path.prepend(self.library_folders.clone()).join()?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forced_variable_replaces_one_that_is_set_and_library_folders_go_first() {
        let variable = |force| CargoVariable {
            value: CargoValue::Text("cargo".into()),
            force,
            is_personal: false,
        };
        let variables = [("FORCED", true), ("KEPT", false), ("UNSET", false)];
        let variables = variables.map(|(name, force)| (name.to_owned(), variable(force))).into();
        let mut command = Command::new("true");
        command.envs([("FORCED", "own"), ("KEPT", "own"), (LIBRARY_PATH, "/b")]);
        CargoEnv { variables, library_folders: vec!["/a".into()] }.apply(&mut command).unwrap();
        let values = Vec::from_iter(command.get_envs().map(|(_, value)| value.unwrap()));
        assert_eq!(values, ["cargo", "own", "/a:/b", "cargo"]);
    }
}
