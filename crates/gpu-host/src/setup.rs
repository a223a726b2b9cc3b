//! The toolkit, host compiler and targets of a build.
//!
//! The command and each build script resolve them with this one function, so that they agree.

use std::{collections::BTreeMap, path::PathBuf};

use gpu_core::{
    Error, Result,
    flags::Flags,
    lock::LockedToolkit,
    receipt::Conditions,
    selection::{Selection, Sources},
    target::Target,
    vars,
};

use crate::{
    compiler::HostCompiler,
    driver, env,
    lockfile::LockFile,
    store::{Prefix, Store},
    toolkit::{self, Request, Search, Toolkit},
};

/// What the command's flags ask for. They reach build scripts as variables.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub arch: Option<String>,
    pub toolkit: Option<String>,
    pub lineinfo: bool,
}

impl Overrides {
    /// For code that runs elsewhere, where this machine's GPUs say nothing.
    pub fn default_to_locked(&mut self) {
        if self.named_targets().is_none() {
            self.arch = Some("locked".to_owned());
        }
    }

    /// The first flag or variable that names targets, as name and value.
    pub fn named_targets(&self) -> Option<(String, String)> {
        let flag = self.arch.clone().map(|list| ("--arch".to_owned(), list));
        flag.or_else(|| {
            vars::TARGET_LISTS.iter().find_map(|it| Some(((*it).to_owned(), env::text(it)?)))
        })
    }
}

#[derive(Debug, Clone)]
pub struct Setup {
    pub toolkit: Toolkit,
    pub locked: Option<LockedToolkit>,
    pub host_compiler: HostCompiler,
    pub selection: Selection,
    /// Where the pinned libraries are, if there are any.
    pub libraries: Option<Prefix>,
    /// Flags from nvcc's own variables, to go before and after a crate's.
    pub prepend: Flags,
    pub append: Flags,
    pub passed_over: Option<String>,
    pub conditions: Conditions,
}

impl Setup {
    pub fn resolve(store: &Store, lock: Option<&LockFile>, overrides: &Overrides) -> Result<Self> {
        let request = Request::new(overrides.toolkit.as_deref())?;
        let locked = lock.map(|file| request.entry(&file.lock, store)).transpose()?;
        let search = Search { store, request: &request, locked };
        let toolkit = search.find()?;

        let archs = lock.map_or(&[][..], |file| &file.lock.archs);
        let selection = select(overrides, archs, &toolkit.facts.support)?;

        let libraries = locked.and_then(|locked| store.libraries(locked));
        if libraries.as_ref().is_some_and(|prefix| !prefix.is_complete()) {
            return Err(Error::machine("the pinned libraries are not installed")
                .hint("run `cargo gpu sync`"));
        }

        let in_store = locked.map(|locked| store.toolkit(locked));
        in_store.iter().chain(&libraries).for_each(Prefix::mark_used);

        let (prepend, mut append) = (flags_in(vars::PREPEND_FLAGS)?, flags_in(vars::APPEND_FLAGS)?);
        let named = append.host_compiler.as_ref().or(prepend.host_compiler.as_ref());
        let host_compiler = HostCompiler::find(&toolkit, named.map(String::as_str))?;

        let mut environment = environment();
        if overrides.lineinfo || env::is_on(vars::LINEINFO) {
            environment.insert(vars::LINEINFO.to_owned(), "1".to_owned());
            append.extend(&Flags::parse(["-lineinfo"])?);
        }
        for folder in libraries.iter().flat_map(include_folders) {
            append.preprocess("-isystem", &folder.to_string_lossy())?;
        }

        let conditions = Conditions {
            lock: lock.map(|file| file.digest.clone()),
            toolkit: format!("{toolkit} ({})", toolkit.facts.identity),
            host_compiler: host_compiler.to_string(),
            targets: selection.targets.clone(),
            environment,
        };
        let passed_over = search.passed_over(&toolkit);
        let locked = locked.cloned();
        Ok(Self {
            toolkit,
            locked,
            host_compiler,
            selection,
            libraries,
            prepend,
            append,
            passed_over,
            conditions,
        })
    }
}

/// The toolkit alone, for a caller that can do without one.
pub fn find_toolkit(store: &Store, lock: Option<&LockFile>, request: &Request) -> Result<Toolkit> {
    let locked = lock.map(|file| request.entry(&file.lock, store)).transpose()?;
    Search { store, request, locked }.find()
}

/// Chooses the targets on this machine.
pub fn select(
    overrides: &Overrides,
    locked: &[Target],
    support: &gpu_core::selection::Support,
) -> Result<Selection> {
    let gpus = || driver::probe().gpus.iter().map(|gpu| gpu.arch).collect();
    Selection::choose(&Sources { named: overrides.named_targets(), gpus: &gpus, locked }, support)
}

/// The variables that change what nvcc makes.
pub fn compiler_variables() -> impl Iterator<Item = &'static str> {
    let flags = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS];
    flags.into_iter().chain(vars::INCLUDE_PATHS).chain(vars::HOST_COMPILER_INPUTS)
}

pub fn include_folders(libraries: &Prefix) -> Vec<PathBuf> {
    let folders = toolkit::layouts("include", &["include"]).into_iter();
    folders.map(|folder| libraries.0.join(folder)).filter(|folder| folder.is_dir()).collect()
}

fn environment() -> BTreeMap<String, String> {
    compiler_variables().filter_map(|name| Some((name.to_owned(), env::text(name)?))).collect()
}

fn flags_in(variable: &str) -> Result<Flags> {
    let text = env::text(variable).unwrap_or_default();
    let words = shlex::split(&text).ok_or_else(|| {
        Error::input(format!("{variable} has an unclosed quote"))
            .hint("close it, or unset the variable")
    })?;
    // These are written for nvcc, which reads `-DA,B` as two macros.
    let split = |word: String| match ["-D", "-U", "-I"].into_iter().find(|it| word.starts_with(it))
    {
        Some(option) => word[2..].split(',').map(|value| format!("{option}{value}")).collect(),
        None => vec![word],
    };
    let words: Vec<_> = words.into_iter().flat_map(split).collect();
    Flags::parse(words.iter().map(String::as_str)).map_err(|it| it.note(format!("in {variable}")))
}
