//! Puts the nvcc wrapper in the environment of the programs that build.

use anyhow::Result;
use gpu_core::vars;
use gpu_host::setup::Setup;
use gpu_runner::machine::variables::Variables;
use gpu_wrapper::settings::Settings;

use super::prepared::Prepared;

pub(crate) struct Wrapping {
    pub(crate) settings: Settings,
    /// With the build's targets.
    pub(crate) setup: Setup,
    /// The same, with the environment whose nvcc is the wrapper.
    wrapped: Setup,
}

impl Wrapping {
    pub(crate) fn new(prepared: &Prepared<'_>, is_release: bool) -> Result<Self> {
        let (project, setup) = (prepared.project, prepared.setup_for(is_release)?);
        let spare_folder = &project.output_folder;
        let environment = setup.environment.wrapped(&std::env::current_exe()?, spare_folder)?;
        Ok(Self {
            settings: Settings::new(&project.root, &setup, spare_folder, prepared.ui.verbosity > 0),
            wrapped: Setup { environment, ..setup.clone() },
            setup,
        })
    }

    /// Only variables that no build script tracks.
    pub(super) fn add_for_kernel_crates(&self, variables: &mut Variables) -> Result<()> {
        variables.set(&[vars::WRAPPER], self.settings.to_json()?);
        variables.set(&[vars::PROGRAM], std::env::current_exe()?);
        variables.add_toolkit_for_cargo(&self.wrapped)
    }

    pub(crate) fn add_for_any_builder(&self, variables: &mut Variables) -> Result<()> {
        let json = self.settings.to_json()?;
        self.settings.ledger().keep_settings(&json)?;
        variables.set(&[vars::WRAPPER], json);
        variables.set(&[vars::PROGRAM], std::env::current_exe()?);
        variables.add_toolkit_for_any_tool(&self.wrapped)
    }
}
