//! Finds an item of `link` that the environment lacks, among the host compiler's and the system's.

use std::path::{Path, PathBuf};

use gpu_core::catalog::KnownLibrary;
use gpu_host::{cmd, command::Cmd, compiler::HostCompiler, files};

/// How the names of the toolkit's and the driver's libraries start, besides those of the catalog.
const CUDAS_OWN: [&str; 12] = [
    "cuda",
    "cufile",
    "culibos",
    "cupti",
    "nvblas",
    "nvfatbin",
    "nvidia-",
    "nvjitlink",
    "nvptxcompiler",
    "nvrtc",
    "nvtoolsext",
    "nvvm",
];

pub(super) struct HostLibrary {
    pub(super) is_shared: bool,
    /// Its files, with the names that programs load. Empty if the linker finds it by itself.
    pub(super) files: Vec<PathBuf>,
}

/// A copy of one of these on the machine would be of any version, whatever the lock says.
pub(super) fn is_cudas_own(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    KnownLibrary::from_file(&format!("lib{name}.so")).is_some()
        || CUDAS_OWN.iter().any(|start| lower.starts_with(start))
}

pub(super) fn find(name: &str, compiler: &HostCompiler) -> Option<HostLibrary> {
    if is_cudas_own(name) {
        return None;
    }
    [("so", true), ("a", false)].into_iter().find_map(|(ending, is_shared)| {
        let file = format!("lib{name}.{ending}");
        // A locked gcc's sysroot has an old glibc, and programs are linked with this machine's.
        let is_in_sysroot = |path: &PathBuf| path.iter().any(|part| part == "sysroot");
        let files = match ask(&compiler.path, &file).filter(|path| !is_in_sysroot(path)) {
            Some(path) if compiler.locked.is_some() => {
                let versions = files::children(path.canonicalize().ok()?.parent()?, &file);
                let versions = versions.into_iter().filter(|other| !other.ends_with(&file));
                versions.chain([path]).collect()
            }
            _ => ask("cc".as_ref(), &file).map(|_| Vec::new())?,
        };
        Some(HostLibrary { is_shared, files })
    })
}

/// A compiler that does not have the file repeats its name.
fn ask(compiler: &Path, file: &str) -> Option<PathBuf> {
    let answer = cmd!("{compiler} -print-file-name={file}").ok()?.read().ok()?;
    Some(PathBuf::from(answer.trim_end())).filter(|path| path.is_absolute() && path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cudas_libraries_have_to_come_from_the_environment() {
        for name in ["cuda", "cudart_static", "cublasLt", "cudnn", "nccl", "nvJitLink", "nvidia-ml"]
        {
            assert!(is_cudas_own(name), "{name}");
        }
        for name in ["gomp", "curl", "cups", "nvme", "ncurses", "m"] {
            assert!(!is_cudas_own(name), "{name}");
        }
    }
}
