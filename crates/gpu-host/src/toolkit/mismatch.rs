//! Decides whether a toolkit can stand in for the locked one.

use gpu_core::{
    catalog::KNOWN_LIBRARIES,
    lock::{self, LockedToolkit},
    version::Version,
};

use super::{facts::ToolkitFacts, folder::Toolkit};

impl Toolkit {
    /// Why this is not the locked toolkit, or with no lock why it is not one whole release.
    /// pip can mix the parts of several releases, so each part is compared.
    pub fn mismatch(&self, locked: Option<&LockedToolkit>) -> Option<String> {
        let ToolkitFacts { nvcc, ptxas, nvvm, cudart, .. } = &self.facts;
        let Some(locked) = locked else {
            for (part, found) in [("ptxas", ptxas), ("nvvm", nvvm), ("cudart", cudart)] {
                if Version::leading(found) != Some(self.release()) {
                    return Some(format!("it mixes nvcc {nvcc} with {part} {found}"));
                }
            }
            return None;
        };
        let wanted = locked.part_versions();
        for (part, found, wanted) in [
            ("nvcc", nvcc, &locked.nvcc),
            ("ptxas", ptxas, &wanted.ptxas),
            ("nvvm", nvvm, &wanted.nvvm),
            ("cudart", cudart, &wanted.cudart),
        ] {
            // One side may give only cudart's release. Then only that much is compared.
            if found.split('.').zip(wanted.split('.')).any(|(found, wanted)| found != wanted) {
                return Some(format!("its {part} is {found}, but gpu.lock requires {wanted}"));
            }
        }
        self.missing_file(locked)
    }

    /// What the locked packages would give a build, and this toolkit cannot.
    fn missing_file(&self, locked: &LockedToolkit) -> Option<String> {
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
        Some(format!("it lacks {}, which gpu.lock requires", missing.file_name()?.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gpu_core::{config::Platform, digest::Digest, lock::Package, target_selection::Support};

    use super::*;
    use crate::files;

    const RELEASE: Version = Version::new(12, 9);

    fn toolkit(root: &Path, ptxas: &str, cudart: &str) -> Toolkit {
        let facts = ToolkitFacts {
            nvcc: "12.9.86".into(),
            ptxas: ptxas.into(),
            nvvm: "12.9.86".into(),
            cudart: cudart.into(),
            newest_gcc: None,
            support: Support::on_record(RELEASE),
            identity: String::new(),
        };
        Toolkit { root: root.into(), include: root.join("include"), lib: root.join("lib"), facts }
    }

    fn package(name: &str) -> Package {
        Package {
            name: name.into(),
            version: "12.9.79".into(),
            channel: String::new(),
            subdir: String::new(),
            file: String::new(),
            size: 0,
            sha256: Digest::new(name),
        }
    }

    fn locked(packages: &[&str]) -> LockedToolkit {
        LockedToolkit {
            nvcc: "12.9.86".into(),
            packages: ["cuda-cudart"].iter().chain(packages).map(|name| package(name)).collect(),
            ..LockedToolkit::empty(RELEASE, Platform::Linux64)
        }
    }

    #[test]
    fn with_no_lock_only_parts_of_another_release_are_refused() {
        let mismatch = |ptxas| toolkit("/cuda".as_ref(), ptxas, "12.9").mismatch(None);
        assert_eq!(mismatch("12.9.41"), None);
        assert_eq!(mismatch("12.8.93").unwrap(), "it mixes nvcc 12.9.86 with ptxas 12.8.93");
    }

    #[test]
    fn each_part_has_the_locked_version_as_far_as_it_is_known() {
        let mismatch =
            |ptxas, cudart| toolkit("/cuda".as_ref(), ptxas, cudart).mismatch(Some(&locked(&[])));
        assert_eq!(mismatch("12.9.86", "12.9.79"), None);
        assert_eq!(mismatch("12.9.86", "12.9"), None);
        assert_eq!(
            mismatch("12.9.41", "12.9").unwrap(),
            "its ptxas is 12.9.41, but gpu.lock requires 12.9.86"
        );
        assert!(mismatch("12.9.86", "12.9.7").unwrap().starts_with("its cudart is"));
    }

    #[test]
    fn it_needs_the_locked_headers_and_the_driver_stub() {
        let root = tempfile::tempdir().unwrap();
        let toolkit = toolkit(root.path(), "12.9.86", "12.9");
        let locked = locked(&["libcurand-dev", "cuda-driver-dev"]);
        for (folder, name) in [("include", "curand_kernel.h"), ("lib/stubs", "libcuda.so")] {
            assert!(toolkit.mismatch(Some(&locked)).unwrap().contains(name));
            files::write_atomically(&root.path().join(folder).join(name), b"").unwrap();
        }
        assert_eq!(toolkit.mismatch(Some(&locked)), None);
    }

    #[test]
    fn debians_toolkit_does_not_go_with_a_locked_gcc() {
        let toolkit = toolkit("/usr".as_ref(), "12.9.86", "12.9");
        assert_eq!(toolkit.mismatch(Some(&locked(&[]))), None);
        let with_gcc = LockedToolkit { host_compiler: vec![package("gxx")], ..locked(&[]) };
        assert!(toolkit.mismatch(Some(&with_gcc)).unwrap().contains("/usr/include"));
    }
}
