//! Decides whether a toolkit can stand in for the locked one.

use gpu_core::{
    catalog::KNOWN_LIBRARIES,
    lock::{self, LockedToolkit},
    version::Version,
};

use super::{facts::ToolkitFacts, folder::Toolkit};

impl Toolkit {
    /// Why this is not the locked toolkit, or with no lock not one release. `None` if it is.
    /// pip can mix the parts of several releases, so each is compared.
    pub fn mismatch(&self, locked: Option<&LockedToolkit>) -> Option<String> {
        let ToolkitFacts { nvcc, ptxas, nvvm, cudart, .. } = &self.facts;
        let Some(locked) = locked else {
            let mut parts = [("ptxas", ptxas), ("nvvm", nvvm), ("cudart", cudart)].into_iter();
            let (part, found) = parts.find(|it| Version::leading(it.1) != Some(self.release()))?;
            return Some(format!("it mixes nvcc {nvcc} with {part} {found}"));
        };
        let wanted = locked.part_versions();
        // Where one side gives only cudart's release, that much is compared.
        let agrees = |found: &str, wanted: &str| {
            found.split('.').zip(wanted.split('.')).all(|(a, b)| a == b)
        };
        let parts = [
            ("nvcc", nvcc, &locked.nvcc),
            ("ptxas", ptxas, &wanted.ptxas),
            ("nvvm", nvvm, &wanted.nvvm),
            ("cudart", cudart, &wanted.cudart),
        ];
        match parts.into_iter().find(|(_, found, wanted)| !agrees(found, wanted)) {
            Some((part, found, wanted)) => {
                Some(format!("its {part} is {found}, and the lock has {wanted}"))
            }
            None => self.lack(locked),
        }
    }

    /// What the locked packages would give a build, and this toolkit cannot.
    fn lack(&self, locked: &LockedToolkit) -> Option<String> {
        if self.is_among_system_files() && !locked.host_compiler.is_empty() {
            return Some(
                "its headers are in /usr/include, which the locked gcc does not read".into(),
            );
        }
        let is_locked = |package| lock::version_in(&locked.packages, package).is_some();
        let libraries = KNOWN_LIBRARIES.iter().filter(|library| is_locked(library.package));
        let headers = libraries.map(|library| self.include.join(library.main_header));
        let stub = locked.fixes_environment().then(|| self.lib.join("stubs/libcuda.so"));
        let missing = headers.chain(stub).find(|file| !file.exists())?;
        Some(format!("it has no {}, and the lock has", missing.file_name()?.display()))
    }
}
