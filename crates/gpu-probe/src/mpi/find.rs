//! Finds `mpirun` and the library that goes with it. Runs in the child.

use std::path::{Path, PathBuf};

use gpu_host::env;
use serde::{Deserialize, Serialize};

use crate::{foreign, libraries::search, protocol::ProbeResult};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MpiInstallation {
    pub library: PathBuf,
    pub launcher: Option<MpiLauncher>,
}

/// The `mpirun` on `PATH`, or else the `mpiexec`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MpiLauncher {
    pub path: PathBuf,
    /// `None` if its `--version` is not recognised. It then gets only the standard's options.
    pub family: Option<MpiFamily>,
}

/// The two binary interfaces, each with its own launcher. Intel MPI and MVAPICH have MPICH's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MpiFamily {
    OpenMpi,
    Mpich,
}

pub(crate) fn installation() -> ProbeResult<Option<MpiInstallation>> {
    let program = ["mpirun", "mpiexec"].into_iter().flat_map(env::programs).next();
    let launcher = program.and_then(|path| std::path::absolute(path).ok()).map(|path| {
        let banner = foreign::read_stdout(gpu_host::cmd!("{path} --version"));
        MpiLauncher { path, family: family(&banner) }
    });
    let names = library_names(launcher.as_ref().and_then(|launcher| launcher.family));
    if let Some(library) = launcher.as_ref().and_then(|launcher| beside(&launcher.path, names)) {
        return Ok(Some(MpiInstallation { library, launcher }));
    }
    for name in names {
        if let Some(library) = foreign::resolve(name, "MPI_Init")? {
            return Ok(Some(MpiInstallation { library, launcher }));
        }
    }
    match launcher {
        Some(launcher) => Err(format!("has no library for {}", launcher.path.display())),
        None => Ok(None),
    }
}

/// `banner` is what a launcher prints for `--version`.
fn family(banner: &str) -> Option<MpiFamily> {
    if banner.contains("Open MPI") || banner.contains("OpenRTE") {
        return Some(MpiFamily::OpenMpi);
    }
    (banner.contains("HYDRA") || banner.contains("Intel(R) MPI")).then_some(MpiFamily::Mpich)
}

/// Debian keeps both families in one folder, and names MPICH's library `libmpich`.
fn library_names(family: Option<MpiFamily>) -> &'static [&'static str] {
    match family {
        Some(MpiFamily::OpenMpi) => &["libmpi.so.40", "libmpi.so"],
        Some(MpiFamily::Mpich) => &["libmpich.so.12", "libmpi.so.12", "libmpi.so"],
        None => &["libmpi.so.40", "libmpich.so.12", "libmpi.so.12", "libmpi.so"],
    }
}

/// The library in the installation that `launcher` is part of, or is a link into.
fn beside(launcher: &Path, names: &[&str]) -> Option<PathBuf> {
    let real = launcher.canonicalize().ok()?;
    let mut candidates = Vec::new();
    for prefix in [&real, launcher].into_iter().filter_map(|program| program.ancestors().nth(2)) {
        // Intel MPI uses `lib/release`.
        for folder in search::lib_folders(prefix).into_iter().chain([prefix.join("lib/release")]) {
            candidates.extend(names.iter().map(|name| folder.join(name)));
        }
    }
    candidates.into_iter().find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_known_by_its_banner() {
        assert_eq!(family("mpirun (Open MPI) 5.0.8"), Some(MpiFamily::OpenMpi));
        assert_eq!(family("mpiexec (OpenRTE) 4.1.4"), Some(MpiFamily::OpenMpi));
        assert_eq!(family("HYDRA build details:"), Some(MpiFamily::Mpich));
        assert_eq!(family("Intel(R) MPI Library for Linux"), Some(MpiFamily::Mpich));
        assert_eq!(family("slurm 23.02"), None);
    }
}
