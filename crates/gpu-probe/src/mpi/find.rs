//! Finds `mpirun` and the library that goes with it. Runs in the child.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use gpu_host::env;
use serde::{Deserialize, Serialize};

use crate::{foreign, libraries::search, protocol::Outcome};

const OPEN_MPI_NAMES: &[&str] = &["libmpi.so.40"];
/// The first is Debian's.
const MPICH_NAMES: &[&str] = &["libmpich.so.12", "libmpi.so.12"];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Installation {
    pub library: PathBuf,
    pub launcher: Option<Launcher>,
}

/// The `mpirun` on `PATH`, or else the `mpiexec`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launcher {
    pub path: PathBuf,
    /// `None` if its `--version` is not recognised. It then gets only the standard's options.
    pub family: Option<Family>,
}

/// The two binary interfaces, each with its own launcher. Intel MPI and MVAPICH have MPICH's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    OpenMpi,
    Mpich,
}

pub(crate) fn installation() -> Outcome<Option<Installation>> {
    let program = ["mpirun", "mpiexec"].into_iter().flat_map(env::programs).next();
    let launcher = program.and_then(|it| std::path::absolute(it).ok()).map(identify);
    let names = library_names(launcher.as_ref().and_then(|launcher| launcher.family));
    let library = match launcher.as_ref().and_then(|launcher| beside(&launcher.path, &names)) {
        Some(library) => Some(library),
        None => {
            let mut picks = names.iter().map(|name| foreign::resolve(name, "MPI_Init"));
            picks.find_map(Result::transpose).transpose()?
        }
    };
    match (library, launcher) {
        (Some(library), launcher) => Ok(Some(Installation { library, launcher })),
        (None, Some(launcher)) => Err(format!("has no library for {}", launcher.path.display())),
        (None, None) => Ok(None),
    }
}

fn identify(path: PathBuf) -> Launcher {
    let banner = foreign::stdout_of(Command::new(&path).arg("--version"));
    let signs = [
        ("Open MPI", Family::OpenMpi),
        ("OpenRTE", Family::OpenMpi),
        ("HYDRA", Family::Mpich),
        ("Intel(R) MPI", Family::Mpich),
    ];
    let family = signs.into_iter().find(|(sign, _)| banner.contains(sign)).map(|(_, it)| it);
    Launcher { path, family }
}

/// Debian keeps both families in one folder, so the launcher's decides.
fn library_names(family: Option<Family>) -> Vec<&'static str> {
    let versioned = match family {
        Some(Family::OpenMpi) => OPEN_MPI_NAMES.to_vec(),
        Some(Family::Mpich) => MPICH_NAMES.to_vec(),
        None => [OPEN_MPI_NAMES, MPICH_NAMES].concat(),
    };
    [versioned, vec!["libmpi.so"]].concat()
}

/// The library in the installation that `launcher` is part of, or is a link into.
fn beside(launcher: &Path, names: &[&str]) -> Option<PathBuf> {
    let real = launcher.canonicalize().ok()?;
    let prefixes = [&real, launcher].into_iter().filter_map(|program| program.ancestors().nth(2));
    // The last is Intel's.
    let folders = prefixes.flat_map(|prefix| {
        search::lib_folders(prefix).into_iter().chain([prefix.join("lib/release")])
    });
    folders
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
        .find(|it| it.is_file())
}
