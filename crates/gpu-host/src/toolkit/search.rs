//! Looks for the toolkit to use, and remembers why each other one was passed over.

use std::path::PathBuf;

use gpu_core::{
    Error, Result,
    config::Platform,
    lock::{Lock, LockedToolkit},
    vars,
    version::Version,
};
use itertools::Itertools;

use super::folder::Toolkit;
use crate::{
    env, files,
    store::{Prefix, Store},
};

const STORE: &str = "the store";

/// What `--toolkit` or `CARGO_GPU_TOOLKIT` asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ToolkitRequest {
    #[default]
    Default,
    Release(Version),
    Folder(PathBuf),
}

impl ToolkitRequest {
    /// `flag` wins over the variable.
    pub fn new(flag: Option<&str>) -> Result<Self> {
        match flag.map(str::to_owned).or_else(|| env::text(vars::TOOLKIT)) {
            None => Ok(Self::Default),
            Some(text) if text.contains('/') => Ok(Self::Folder(std::path::absolute(text)?)),
            Some(text) => text.parse().map(Self::Release),
        }
    }

    /// The lock's entry that this asks for.
    pub fn entry<'a>(&self, lock: &'a Lock, store: &Store) -> Result<&'a LockedToolkit> {
        let release = match self {
            Self::Default => None,
            Self::Release(release) => Some(*release),
            Self::Folder(folder) => Toolkit::open(folder, store)
                .ok()
                .map(|toolkit| toolkit.release())
                .filter(|release| lock.requirements.toolkit.contains(release)),
        };
        lock.toolkit(release, Platform::detect()?)
    }
}

/// A folder that might hold a toolkit.
#[derive(Debug, Clone)]
pub struct ToolkitCandidate {
    pub folder: PathBuf,
    /// What pointed to it, such as `CUDA_HOME`.
    pub origin: &'static str,
    pub toolkit: Option<Toolkit>,
    /// Why it cannot be used. `None` if it can.
    pub objection: Option<String>,
}

pub struct ToolkitSearch<'a> {
    pub store: &'a Store,
    pub request: &'a ToolkitRequest,
    pub locked: Option<&'a LockedToolkit>,
}

impl ToolkitSearch<'_> {
    /// Every candidate in the order of preference, each examined when it is reached.
    pub fn candidates(&self) -> impl Iterator<Item = ToolkitCandidate> {
        let places = self.places().into_iter().unique_by(|(_, folder)| {
            folder.join("bin/nvcc").canonicalize().unwrap_or_else(|_| folder.clone())
        });
        places.map(|(origin, folder)| self.examine(origin, folder))
    }

    /// The first that can be used.
    pub fn find(&self) -> Result<Toolkit> {
        let mut notes = Vec::new();
        for ToolkitCandidate { folder, origin, toolkit, objection } in self.candidates() {
            if let (Some(toolkit), None) = (toolkit, &objection) {
                return Ok(toolkit);
            }
            notes.extend(objection.map(|why| format!("{} ({origin}): {why}", folder.display())));
        }
        let (message, hint) = match (self.request, self.locked) {
            (ToolkitRequest::Folder(_), _) => (
                "the toolkit that was asked for cannot be used".to_owned(),
                "name a locked version in place of the folder, or change the lock",
            ),
            (_, Some(locked)) => (
                format!("the locked toolkit, CUDA {}, is not on this machine", locked.nvcc),
                if notes.is_empty() {
                    "run `cargo gpu sync` to install it"
                } else {
                    "run `cargo gpu sync` to install it, or set CARGO_GPU_UNLOCKED=1 to build with this machine's"
                },
            ),
            (_, None) => (
                "no CUDA toolkit was found".to_owned(),
                "run `cargo gpu build`, which installs one, or set CUDA_HOME",
            ),
        };
        Err(Error::machine(message).notes(notes).hint(hint))
    }

    /// One line if a variable such as `CUDA_HOME` names a toolkit other than the one in use.
    pub fn passed_over(&self, used: &Toolkit) -> Option<String> {
        let (name, folder) =
            vars::TOOLKIT_ROOTS.iter().find_map(|name| Some((*name, env::path(name)?)))?;
        let named = self.examine(name, folder);
        let why = named.objection.filter(|_| named.toolkit.as_ref() != Some(used))?;
        Some(format!("passing over {name} ({}): {why}", named.folder.display()))
    }

    fn examine(&self, origin: &'static str, folder: PathBuf) -> ToolkitCandidate {
        let opened = Toolkit::open(&folder, self.store);
        let objection = match (&opened, self.request) {
            (Err(why), _) => Some(why.clone()),
            (Ok(toolkit), ToolkitRequest::Release(wanted)) if toolkit.release() != *wanted => {
                Some(format!("it is CUDA {}, and {wanted} was asked for", toolkit.release()))
            }
            (Ok(toolkit), _) => toolkit.mismatch(self.locked),
        };
        ToolkitCandidate { folder, origin, toolkit: opened.ok(), objection }
    }

    fn places(&self) -> Vec<(&'static str, PathBuf)> {
        if let ToolkitRequest::Folder(folder) = self.request {
            return vec![(vars::TOOLKIT, folder.clone())];
        }
        let mut places = Vec::new();
        let mut add = |origin, folders: Vec<PathBuf>| {
            let is_named = vars::TOOLKIT_ROOTS.contains(&origin);
            let folders =
                folders.into_iter().filter(|folder| is_named || folder.join("bin/nvcc").exists());
            places.extend(folders.map(|folder| (origin, folder)));
        };
        let complete = |prefix: Prefix| prefix.is_complete().then_some(prefix.0);
        add(
            STORE,
            Vec::from_iter(self.locked.and_then(|locked| complete(self.store.toolkit(locked)))),
        );
        for name in vars::TOOLKIT_ROOTS {
            add(name, Vec::from_iter(env::path(name)));
        }
        let on_path = env::programs("nvcc").filter_map(|nvcc| nvcc.canonicalize().ok());
        add("PATH", on_path.filter_map(|nvcc| Some(nvcc.ancestors().nth(2)?.to_owned())).collect());
        add("conda", Vec::from_iter(env::path("CONDA_PREFIX")));
        let wheels = env::site_packages().into_iter();
        add(
            "pip",
            wheels.flat_map(|folder| files::children(&folder.join("nvidia"), "cu")).collect(),
        );
        let system = ["/usr/local", "/opt"].map(|folder| files::children(folder.as_ref(), "cuda"));
        add("the system", system.concat());
        if self.locked.is_none_or(|locked| locked.packages.is_empty()) {
            // These were installed for other projects, so the user's own toolkits come first.
            let installed = files::children(&self.store.toolkits(), "").into_iter();
            add(STORE, installed.map(Prefix).filter_map(complete).collect());
        }
        places
    }
}
