//! The toolkit, host compiler and targets of a build.
//!
//! The command and each build script resolve them with this one function, so that they agree.

use std::{collections::BTreeMap, path::Path};

use gpu_core::{
    Error, Result,
    flags::Flags,
    lock::LockedToolkit,
    receipt::Conditions,
    selection::{Selection, Sources, Support, TargetOrigin},
    target::Target,
    vars,
};

use crate::{
    compiler::HostCompiler,
    driver, env,
    environment::{Contents, Environment},
    lockfile::LockFile,
    store::{Prefix, Store},
    toolkit::{Toolkit, ToolkitRequest, ToolkitSearch},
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

/// What a project has fixed for its builds.
#[derive(Debug, Clone, Copy)]
pub enum Fixed<'a> {
    Lock(&'a LockFile),
    /// There is no lock, and these are the manifest's `archs`.
    Archs(&'a [Target]),
}

impl<'a> Fixed<'a> {
    fn lock(self) -> Option<&'a LockFile> {
        match self {
            Self::Lock(file) => Some(file),
            Self::Archs(_) => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Setup {
    pub toolkit: Toolkit,
    pub locked: Option<LockedToolkit>,
    pub host_compiler: HostCompiler,
    pub environment: Environment,
    pub selection: Selection,
    /// Flags from nvcc's own variables, to go before and after a crate's.
    pub prepend: Flags,
    pub append: Flags,
    /// A line if `CUDA_HOME` or its kin names a toolkit that is not used.
    pub passed_over: Option<String>,
    /// A line for each part that the user chose in place of the locked one.
    pub off_lock: Vec<String>,
    pub conditions: Conditions,
}

impl Setup {
    /// The environment is made under `spare_folder` if the store cannot be written.
    pub fn resolve(
        store: &Store,
        fixed: Fixed<'_>,
        overrides: &Overrides,
        spare_folder: &Path,
    ) -> Result<Self> {
        let request = ToolkitRequest::new(overrides.toolkit.as_deref())?;
        let locked = locked_entry(store, fixed, &request)?;
        let search = search(store, &request, locked);
        let toolkit = search.find()?;
        let selection = select(overrides, fixed, &toolkit.facts.support)?;

        let (prepend, mut append) = (flags_in(vars::PREPEND_FLAGS)?, flags_in(vars::APPEND_FLAGS)?);
        let named = append.host_compiler.as_ref().or(prepend.host_compiler.as_ref());
        let locked_compiler = locked.and_then(|locked| store.host_compiler(locked));
        let wanted_compiler =
            locked_compiler.as_ref().filter(|prefix| prefix.is_complete() || !is_unlocked());
        let host_compiler =
            HostCompiler::find(&toolkit, named.map(String::as_str), wanted_compiler)?;

        let libraries = locked.and_then(|locked| store.libraries(locked));
        if libraries.as_ref().is_some_and(|prefix| !prefix.is_complete()) {
            return Err(Error::machine("the pinned libraries are not installed")
                .hint("run `cargo gpu sync`"));
        }
        let in_store = locked.map(|locked| store.toolkit(locked));
        in_store.iter().chain(&libraries).chain(&locked_compiler).for_each(Prefix::mark_used);

        let mismatch = locked.and_then(|locked| toolkit.mismatch(Some(locked)));
        let contents = Contents {
            toolkit: &toolkit,
            limit: locked.filter(|locked| locked.fixes_environment() && mismatch.is_none()),
            libraries: libraries.as_ref(),
            requested: fixed.lock().map(|file| &file.lock.requirements.libraries),
            host_compiler: host_compiler.locked.as_ref(),
        };
        let environment = Environment::make(&contents, store.root())
            .or_else(|_| Environment::make(&contents, spare_folder))?;
        if libraries.is_some() && !environment.is_seen_by_nvcc {
            append.preprocess("-isystem", &environment.include().to_string_lossy())?;
        }

        let mut variables = compiler_settings();
        if overrides.lineinfo || env::is_on(vars::LINEINFO) {
            variables.insert(vars::LINEINFO.to_owned(), "1".to_owned());
            append.extend(&Flags::parse(["-lineinfo"])?);
        }
        let mut off_lock = Vec::new();
        if let Some(why) = mismatch {
            off_lock.push(format!("{} is set, so {toolkit} is used: {why}", vars::UNLOCKED));
        }
        if locked_compiler.is_some() && host_compiler.locked.is_none() {
            off_lock.push(format!("{host_compiler} is used in place of the locked host compiler"));
        }
        let conditions = Conditions {
            lock: fixed.lock().map(|file| file.digest.clone()),
            toolkit: format!("{toolkit} ({}) as {}", toolkit.facts.identity, environment.name()),
            host_compiler: host_compiler.to_string(),
            targets: selection.targets.clone(),
            environment: variables,
        };
        Ok(Self {
            passed_over: search.passed_over(&toolkit),
            locked: locked.cloned(),
            toolkit,
            host_compiler,
            environment,
            selection,
            prepend,
            append,
            off_lock,
            conditions,
        })
    }
}

/// Whether the user accepts this machine's toolkit in place of the locked one.
pub fn is_unlocked() -> bool {
    env::is_on(vars::UNLOCKED)
}

/// The toolkit, if it and all else that the lock names is installed.
pub fn find_installed(
    store: &Store,
    fixed: Fixed<'_>,
    request: &ToolkitRequest,
) -> Result<Toolkit> {
    let locked = locked_entry(store, fixed, request)?;
    let toolkit = search(store, request, locked).find()?;
    if let Some(locked) = locked {
        let compiler = store.host_compiler(locked).filter(|_| !is_unlocked());
        if !compiler.iter().chain(&store.libraries(locked)).all(Prefix::is_complete) {
            return Err(Error::machine("the locked compiler or libraries are not installed"));
        }
    }
    Ok(toolkit)
}

fn locked_entry<'a>(
    store: &Store,
    fixed: Fixed<'a>,
    request: &ToolkitRequest,
) -> Result<Option<&'a LockedToolkit>> {
    fixed.lock().map(|file| request.entry(&file.lock, store)).transpose()
}

fn search<'a>(
    store: &'a Store,
    request: &'a ToolkitRequest,
    locked: Option<&'a LockedToolkit>,
) -> ToolkitSearch<'a> {
    ToolkitSearch { store, request, locked: locked.filter(|_| !is_unlocked()) }
}

/// Chooses the targets on this machine.
pub fn select(overrides: &Overrides, fixed: Fixed<'_>, support: &Support) -> Result<Selection> {
    let gpus = || driver::probe().gpus.iter().map(|gpu| gpu.arch).collect();
    let (locked, locked_from) = match fixed {
        Fixed::Lock(file) => (&file.lock.archs[..], TargetOrigin::Lock),
        Fixed::Archs(archs) => (archs, TargetOrigin::Manifest),
    };
    let sources = Sources { named: overrides.named_targets(), gpus: &gpus, locked, locked_from };
    Selection::choose(&sources, support)
}

/// The variables that change what nvcc makes.
pub fn compiler_variables() -> impl Iterator<Item = &'static str> {
    let flags = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS];
    flags.into_iter().chain(vars::INCLUDE_PATHS).chain(vars::HOST_COMPILER_INPUTS)
}

fn compiler_settings() -> BTreeMap<String, String> {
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
