//! What the command tells the wrapper.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, line_info::LineInfo, target::Target, vars, version::Version};
use gpu_host::{
    compiler::HostCompiler,
    env,
    setup::Setup,
    store::{Prefix, Store},
};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The project's root.
    pub project: PathBuf,
    pub(crate) store: PathBuf,
    pub(crate) ledger: Prefix,
    /// With the real nvcc.
    pub(crate) environment: PathBuf,
    pub(crate) toolkit_identity: String,
    pub(crate) release: Version,
    pub(crate) host_compiler: HostCompiler,
    pub targets: Vec<Target>,
    pub(crate) is_quick: bool,
    pub(crate) line_info: LineInfo,
    pub(crate) is_verbose: bool,
}

/// What the settings decided for one call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Choices {
    toolkit: (PathBuf, String),
    host_compiler: String,
    targets: Vec<Target>,
    is_quick: bool,
    pub(crate) has_line_info: bool,
}

impl Settings {
    /// The ledger goes under `spare_folder` if the store cannot be written.
    pub fn new(project: &Path, setup: &Setup, spare_folder: &Path, is_verbose: bool) -> Self {
        let is_writable = gpu_host::files::private_folder_in(setup.store.root()).is_ok();
        let store = if is_writable { setup.store.clone() } else { Store::at(spare_folder.into()) };
        Self {
            project: project.to_owned(),
            store: setup.store.root().to_owned(),
            ledger: store.ledger(project),
            environment: setup.environment.root.clone(),
            toolkit_identity: setup.toolkit.facts.identity.clone(),
            release: setup.toolkit.release(),
            host_compiler: setup.host_compiler.clone(),
            targets: setup.selection.targets.clone(),
            is_quick: setup.is_quick,
            line_info: setup.line_info.clone(),
            is_verbose,
        }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| {
            Error::input(format!("cannot describe the project to the nvcc wrapper: {error}"))
                .hint("use UTF-8 in the names of its folders")
        })
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::at(self.ledger.clone())
    }

    /// Those of the command that this process runs under. Outside of one, they are the latest of
    /// the project that holds one of these paths.
    pub(crate) fn find(paths: &[PathBuf]) -> Option<Self> {
        let of_project =
            |folder: &Path| Ledger::at(Store::locate().ok()?.ledger(folder)).latest_settings();
        let latest = || paths.iter().flat_map(|path| path.ancestors()).find_map(of_project);
        serde_json::from_str(&env::text(vars::WRAPPER).or_else(latest)?).ok()
    }

    pub(crate) fn choices(&self, sources: &[PathBuf]) -> Choices {
        let has_line_info = match &self.line_info {
            LineInfo::Nowhere => false,
            LineInfo::Everywhere => true,
            LineInfo::Sources(wanted) => {
                sources.iter().any(|source| wanted.iter().any(|name| source.ends_with(name)))
            }
        };
        Choices {
            toolkit: (self.environment.clone(), self.toolkit_identity.clone()),
            host_compiler: self.host_compiler.to_string(),
            targets: self.targets.clone(),
            is_quick: self.is_quick,
            has_line_info,
        }
    }
}

impl Choices {
    /// How an output that was made with these differs from one that is made with `now`.
    pub(crate) fn difference(&self, now: &Self) -> Option<&'static str> {
        let differences = [
            (self.toolkit != now.toolkit, "the toolkit or its libraries changed"),
            (self.host_compiler != now.host_compiler, "the host compiler changed"),
            (self.targets != now.targets, "the target list changed"),
            (self.is_quick != now.is_quick, "`--quick` changed"),
            (self.has_line_info != now.has_line_info, "the need for line numbers changed"),
        ];
        differences.into_iter().find_map(|(differs, words)| differs.then_some(words))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// With a locked gcc, for these archs.
    pub(crate) fn settings(archs: &str) -> Settings {
        Settings {
            project: "/project".into(),
            store: "/store".into(),
            ledger: Prefix("/store/ledger".into()),
            environment: "/store/environment".into(),
            toolkit_identity: "12.9.86".into(),
            release: Version::new(12, 9),
            host_compiler: HostCompiler {
                path: "/store/g++".into(),
                banner: "g++ 11".into(),
                gcc_major: Some(11),
                locked: Some(Prefix("/store".into())),
            },
            targets: gpu_core::target::parse_fixed(archs).unwrap(),
            is_quick: false,
            line_info: LineInfo::Nowhere,
            is_verbose: false,
        }
    }

    #[test]
    fn line_numbers_for_one_source_leave_the_others_as_they_were() {
        let with_lines = Settings { line_info: LineInfo::parse_list("src/a.cu"), ..settings("80") };
        let difference = |source: &str| {
            let sources = [PathBuf::from(source)];
            settings("80").choices(&sources).difference(&with_lines.choices(&sources))
        };
        assert!(difference("/project/src/a.cu").is_some());
        assert_eq!(difference("/project/src/b.cu"), None);
    }
}
