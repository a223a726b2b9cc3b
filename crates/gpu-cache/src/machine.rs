//! The inputs that come from the machine and the lock. The build script and the command each list
//! them here, so the two cannot disagree.

use std::path::{Path, PathBuf};

use gpu_core::{join, target_selection::TargetOrigin, vars};
use gpu_host::{
    compiler_behaviour::CompilerBehaviour,
    env, files,
    setup::{self, Setup},
};

use crate::input::{Input, Subject};

#[derive(Debug)]
pub struct MachineInputs {
    /// Decides what every job makes.
    pub toolkit: Input,
    /// Decide what a source compiles to, even when its preprocessed text is the same.
    pub compiling: Vec<Input>,
    /// Decide only what the preprocessor reads.
    pub preprocessing: Vec<Input>,
    /// Decide which jobs there are, and their flags.
    planning: Vec<Input>,
    /// Where the host compiler looks for headers by itself.
    pub compilers_folders: Vec<String>,
}

impl MachineInputs {
    pub fn new(setup: &Setup) -> Self {
        let behaviour = CompilerBehaviour::detect(&setup.host_compiler, &setup.store);
        let mut compiling = vec![Input::setting("the host compiler", behaviour.digest.as_str())];
        compiling.extend(vars::HOST_COMPILER_INPUTS.map(Input::variable));
        compiling.extend(launcher_input());
        // A crate may ship with the flag that `--quick` adds, but never with its split compile.
        compiling.push(Input::setting("`--quick`", setup.is_quick.to_string()));
        let mut preprocessing = vec![Input::setting("the environment", setup.environment.name())];
        preprocessing.extend(vars::INCLUDE_PATHS.map(Input::variable));
        Self {
            toolkit: Input::setting("the toolkit", &setup.toolkit.facts.identity),
            compiling,
            preprocessing,
            planning: planning_inputs(setup),
            compilers_folders: behaviour.header_folders,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Input> {
        [&self.toolkit]
            .into_iter()
            .chain(&self.planning)
            .chain(&self.compiling)
            .chain(&self.preprocessing)
    }
}

/// A compiler launcher may be a script that adds flags, so its results are kept apart.
fn launcher_input() -> Option<Input> {
    Some(Input::setting("the compiler launcher", files::stamp(&launcher()?.metadata().ok()?)))
}

fn launcher() -> Option<PathBuf> {
    let named = env::path(vars::LAUNCHER)?;
    Some(env::find_program(&named).unwrap_or(named))
}

fn planning_inputs(setup: &Setup) -> Vec<Input> {
    let mut inputs = vec![
        Input::setting("gpu.lock", join(&setup.lock, "")),
        Input::setting("the target list", join(&setup.selection.targets, " ")),
        Input::setting("the need for line numbers", setup.line_info.to_string()),
        Input::variable(vars::PREPEND_FLAGS),
        Input::variable(vars::APPEND_FLAGS),
    ];

    let mut variables = vec![vars::LINEINFO, vars::LINEINFO_SOURCES, vars::QUICK, vars::LAUNCHER];
    variables.extend(vars::TARGET_LISTS.into_iter().chain(vars::HOST_COMPILERS));
    if setup.locked.is_none() || setup::is_unlocked() {
        variables.extend(vars::TOOLKIT_ROOTS);
    }
    if setup.selection.is_local || !matches!(setup.selection.origin, TargetOrigin::Named(_)) {
        variables.push("CUDA_VISIBLE_DEVICES");
    }
    let variable = |name: &str| Input::watched(Subject::WatchedVariable(name.to_owned()));
    inputs.extend(variables.into_iter().map(variable));

    // Cargo also runs the script again if one of these is gone, as when the store was deleted.
    let path =
        |path: &Path| Input::watched(Subject::WatchedPath(path.to_string_lossy().into_owned()));
    inputs.push(path(&setup.toolkit.program("nvcc")));
    inputs.push(path(&setup.host_compiler.path));
    inputs.push(path(&setup.environment.anchor()));
    inputs.extend(launcher().as_deref().map(path));
    inputs
}
