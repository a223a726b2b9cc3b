//! The toolkit, host compiler and targets of a build.
//!
//! The command and each build script resolve them with this one function, so that they agree.

use std::path::Path;

use gpu_core::{
    Error, Result,
    digest::Digest,
    line_info::LineInfo,
    lock::LockedToolkit,
    target::Target,
    target_selection::{Selection, Sources, Support, TargetOrigin},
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
    pub line_info: LineInfo,
    pub is_quick: bool,
    /// Whether what is built may be shipped. A build script reads that from `PROFILE`.
    pub is_release: bool,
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
            env::first_set(&vars::TARGET_LISTS).map(|(name, list)| (name.to_owned(), list))
        })
    }
}

/// What a project has fixed for its builds.
#[derive(Debug, Clone, Copy)]
pub enum ProjectPins<'a> {
    Lock(&'a LockFile),
    /// There is no lock, and these are the manifest's `archs`.
    Archs(&'a [Target]),
}

impl<'a> ProjectPins<'a> {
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
    pub line_info: LineInfo,
    /// Whether NVIDIA's fast compile is used, whose code is not the code to ship.
    pub is_quick: bool,
    pub store: Store,
    /// A line if a variable such as `CUDA_HOME` names a toolkit that is not used.
    pub passed_over: Option<String>,
    /// A line for each part that the user chose in place of the locked one.
    pub off_lock: Vec<String>,
    /// The lock's own digest.
    pub lock: Option<Digest>,
}

impl Setup {
    /// The environment is made under `spare_folder` if the store cannot be written.
    pub fn resolve(
        store: &Store,
        fixed: ProjectPins<'_>,
        overrides: &Overrides,
        spare_folder: &Path,
    ) -> Result<Self> {
        let request = ToolkitRequest::new(overrides.toolkit.as_deref())?;
        let locked = locked_entry(store, fixed, &request)?;
        let search = search(store, &request, locked);
        let toolkit = search.find()?;
        let selection = select(overrides, fixed, &toolkit.facts.support)?;

        let locked_compiler = locked.and_then(|locked| store.host_compiler(locked));
        let host_compiler = choose_host_compiler(&toolkit, locked_compiler.as_ref())?;
        let libraries = installed_libraries(store, locked)?;
        let locked_toolkit = locked.map(|locked| store.toolkit(locked));
        for prefix in [&locked_toolkit, &libraries, &locked_compiler].into_iter().flatten() {
            prefix.mark_used();
        }

        let mismatch = locked.and_then(|locked| toolkit.mismatch(Some(locked)));
        let contents = Contents {
            toolkit: &toolkit,
            limit: locked.filter(|locked| locked.fixes_environment() && mismatch.is_none()),
            libraries: libraries.as_ref(),
            requested: fixed.lock().map(|file| &file.lock.requirements.libraries),
            host_compiler: host_compiler.locked.as_ref(),
        };
        let environment = Environment::make(&contents, store, store.root())
            .or_else(|_| Environment::make(&contents, store, spare_folder))?;

        Ok(Self {
            off_lock: off_lock(&toolkit, mismatch, &host_compiler, locked_compiler.as_ref()),
            passed_over: search.passed_over(&toolkit),
            locked: locked.cloned(),
            toolkit,
            host_compiler,
            environment,
            selection,
            line_info: line_info(overrides),
            is_quick: overrides.is_quick || env::is_on(vars::QUICK),
            store: store.clone(),
            lock: fixed.lock().map(|file| file.digest.clone()),
        })
    }
}

fn line_info(overrides: &Overrides) -> LineInfo {
    match (&overrides.line_info, env::text(vars::LINEINFO_SOURCES)) {
        _ if env::is_on(vars::LINEINFO) => LineInfo::Everywhere,
        (LineInfo::Nowhere, Some(list)) => LineInfo::parse_list(&list),
        (asked, _) => asked.clone(),
    }
}

fn choose_host_compiler(toolkit: &Toolkit, locked: Option<&Prefix>) -> Result<HostCompiler> {
    let flags = [nvcc_flags_in(vars::PREPEND_FLAGS)?, nvcc_flags_in(vars::APPEND_FLAGS)?].concat();
    // An unlocked build uses the locked compiler only if it is installed already.
    let locked = locked.filter(|prefix| prefix.is_complete() || !is_unlocked());
    HostCompiler::find(toolkit, host_compiler_among(&flags), locked)
}

/// `None` if no library is pinned.
fn installed_libraries(store: &Store, locked: Option<&LockedToolkit>) -> Result<Option<Prefix>> {
    match locked.and_then(|locked| store.libraries(locked)) {
        Some(prefix) if !prefix.is_complete() => {
            Err(Error::machine("the pinned libraries are not installed")
                .hint("run `cargo gpu sync`"))
        }
        libraries => Ok(libraries),
    }
}

fn off_lock(
    toolkit: &Toolkit,
    mismatch: Option<String>,
    host_compiler: &HostCompiler,
    locked_compiler: Option<&Prefix>,
) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(why) = mismatch {
        lines.push(format!("{} is set, so {toolkit} is used although {why}", vars::UNLOCKED));
    }
    if locked_compiler.is_some() && host_compiler.locked.is_none() {
        lines.push(format!("{host_compiler} is used in place of the locked host compiler"));
    }
    lines
}

/// Whether the user accepts this machine's toolkit in place of the locked one.
pub fn is_unlocked() -> bool {
    env::is_on(vars::UNLOCKED)
}

/// The toolkit, if everything that the lock names is installed.
pub fn find_installed(
    store: &Store,
    fixed: ProjectPins<'_>,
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
    fixed: ProjectPins<'a>,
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
pub fn select(
    overrides: &Overrides,
    fixed: ProjectPins<'_>,
    support: &Support,
) -> Result<Selection> {
    let gpus = || driver::probe().gpus.iter().map(|gpu| gpu.arch).collect();
    let (locked, locked_from) = match fixed {
        ProjectPins::Lock(file) => (&file.lock.archs[..], TargetOrigin::Lock),
        ProjectPins::Archs(archs) => (archs, TargetOrigin::Manifest),
    };
    let (named, is_release) = (overrides.named_targets(), overrides.is_release);
    let sources = Sources { named, gpus: &gpus, locked, locked_from, is_release };
    Selection::choose(&sources, support)
}

/// The words of `NVCC_PREPEND_FLAGS` or `NVCC_APPEND_FLAGS`.
pub fn nvcc_flags_in(variable: &str) -> Result<Vec<String>> {
    shlex::split(&env::text(variable).unwrap_or_default().replace(vars::SCCACHE_BYPASS, ""))
        .ok_or_else(|| {
            Error::input(format!("{variable} has an unclosed quote"))
                .hint("close it, or unset the variable")
        })
}

/// The value of the last `-ccbin`, which is how conda's activation names its compiler.
fn host_compiler_among(flags: &[String]) -> Option<&str> {
    let is_option = |word: &str| word == "-ccbin" || word == "--compiler-bindir";
    flags.iter().enumerate().rev().find_map(|(index, word)| match word.split_once('=') {
        Some((option, value)) => is_option(option).then_some(value),
        None => flags.get(index + 1).map(String::as_str).filter(|_| is_option(word)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ccbin_names_the_host_compiler() {
        let named = |line| host_compiler_among(&shlex::split(line).unwrap()).map(str::to_owned);
        assert_eq!(named("-ccbin=/a/g++ -O3 --compiler-bindir /b").unwrap(), "/b");
        assert_eq!(named("-ccbin /b -ccbin=/a/g++").unwrap(), "/a/g++");
        assert_eq!(named("-DCC=-ccbin -O3"), None);
    }
}
