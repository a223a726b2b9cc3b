//! The inputs that come from the machine and the lock. The build script and the command each list
//! them here, so the two cannot disagree.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use gpu_core::{digest::Digest, join, target_selection::TargetOrigin, vars};
use gpu_host::{
    compiler::HostCompiler,
    compiler_behaviour::CompilerBehaviour,
    env, files,
    setup::{self, Setup},
    store::Store,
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
        let Setup { toolkit, environment, host_compiler, store, is_quick, .. } = setup;
        let mut inputs =
            Self::for_compilers(&toolkit.facts.identity, host_compiler, store, *is_quick);
        inputs.compiling.extend(launcher_input());
        inputs.preprocessing = vec![Input::setting("the environment", environment.name())];
        inputs.preprocessing.extend(vars::INCLUDE_PATHS.map(Input::variable));
        Self { planning: planning_inputs(setup), ..inputs }
    }

    /// For a call that another builder has planned. `toolkit` is its identity.
    pub fn for_compilers(
        toolkit: &str,
        host_compiler: &HostCompiler,
        store: &Store,
        is_quick: bool,
    ) -> Self {
        let behaviour = CompilerBehaviour::detect(host_compiler, store);
        let mut compiling = vec![Input::setting("the host compiler", behaviour.digest.as_str())];
        compiling.extend(vars::HOST_COMPILER_INPUTS.map(Input::variable));
        // A crate may ship with the flag that `--quick` adds, but never with its split compile.
        compiling.push(Input::setting("`--quick`", is_quick.to_string()));
        let search_path =
            |name| Input::setting(name, store.portable(&env::text(name).unwrap_or_default()));
        Self {
            toolkit: Input::setting("the toolkit", toolkit),
            compiling,
            preprocessing: vars::INCLUDE_PATHS.map(search_path).into(),
            planning: Vec::new(),
            compilers_folders: behaviour.header_folders,
        }
    }

    /// As a build script sees them that gets these variables in place of this process's.
    pub fn with_variables(mut self, variables: &BTreeMap<String, OsString>) -> Self {
        let lists = [&mut self.planning, &mut self.compiling, &mut self.preprocessing];
        for input in lists.into_iter().flatten() {
            if let Subject::Variable(name) = &input.subject
                && let Some(value) = variables.get(name)
            {
                input.digest = Some(Digest::new(value.to_string_lossy().trim()));
            }
        }
        self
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
