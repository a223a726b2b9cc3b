//! The environment: one folder shaped like `/usr/local/cuda`, made of links to the toolkit and the
//! pinned libraries.
//!
//! That shape is what cudarc, cc, CMake and PyTorch look for. nvcc finds its headers from the path
//! that it was started by, so when it is started from here it sees these files and no others.

mod links;
mod wrapped;

use std::path::{Path, PathBuf};

use gpu_core::{Result, digest::Digest};

use self::links::layout_links;
pub use self::{
    links::{Contents, loadable_libraries},
    wrapped::{LINKING_COMPILER, WRAPPER_COMMAND, unwrapped},
};
use crate::{
    files,
    store::{Prefix, Store},
};

/// The file with nvcc's settings, which it looks for beside itself.
const PROFILE: &str = "bin/nvcc.profile";

const ANCHOR: &str = ".anchor";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Environment {
    pub root: PathBuf,
    /// False if nvcc is a script that starts the real one, which then sees only its own toolkit.
    pub is_seen_by_nvcc: bool,
    /// The toolkit's own library folder, where the lock does not limit what a build sees.
    unlimited_libraries: Option<PathBuf>,
}

impl Environment {
    /// Finds or makes the folder under `parent`. It is named after its content, and never changes.
    pub(crate) fn make(contents: &Contents<'_>, store: &Store, parent: &Path) -> Result<Self> {
        let links = contents.links();
        let paths = links.iter().flat_map(|(link, target)| [link, target]);
        let parts = paths.map(|path| store.portable(&path.to_string_lossy()));
        let digest = Digest::from_parts(parts);
        let name = format!("{}-{}", contents.toolkit.release(), digest.short());
        let prefix = Prefix(parent.join("environments").join(name));

        let is_whole = |root: &Path| links.keys().all(|link| root.join(link).is_symlink());
        if !prefix.is_complete() || !is_whole(&prefix.0) {
            // Several builds may do this at once. Each step gives the same result whoever is first.
            for (link, target) in &links {
                let link = prefix.0.join(link);
                files::link(&link, &movable_target(store, &link, target))?;
            }
            files::write_atomically(&prefix.0.join(ANCHOR), b"")?;
            files::back_date(&prefix.0.join(ANCHOR))?;
            files::write_atomically(&prefix.marker(), b"")?;
        }
        prefix.mark_used();
        let is_unlimited = contents.limit.is_none() && !contents.toolkit.is_among_system_files();
        Ok(Self {
            root: prefix.0,
            is_seen_by_nvcc: links.contains_key(Path::new(PROFILE)),
            unlimited_libraries: is_unlimited.then(|| contents.toolkit.lib.clone()),
        })
    }

    /// Equal for two environments with the same content, in any store.
    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A file that is there for as long as the environment is, and never changes.
    pub fn anchor(&self) -> PathBuf {
        self.root.join(ANCHOR)
    }

    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn include(&self) -> PathBuf {
        self.root.join("include")
    }

    /// Holds cudart and the pinned libraries, and no stub, so it is safe on the loader's path.
    pub fn lib(&self) -> PathBuf {
        self.root.join("lib64")
    }

    pub fn stubs(&self) -> PathBuf {
        self.root.join("lib64/stubs")
    }

    /// Holds the stub as `libcuda.so.1`, the name that a program asks the loader for.
    pub fn driver_stub_folder(&self) -> Option<PathBuf> {
        Some(self.root.join(links::DRIVER_STUB_FOLDER)).filter(|folder| folder.is_dir())
    }

    /// The locked gcc's own C++ library, as an archive.
    pub fn locked_libstdcxx(&self) -> Option<PathBuf> {
        Some(self.root.join(links::LOCKED_LIBSTDCXX)).filter(|file| file.is_file())
    }

    /// What a compiler other than nvcc has to search. CUDA 13 keeps Thrust and CUB in `cccl`.
    pub fn header_folders(&self) -> Vec<PathBuf> {
        let cccl = Some(self.include().join("cccl")).filter(|folder| folder.is_dir());
        [self.include()].into_iter().chain(cccl).collect()
    }

    /// What the loader has to search.
    pub fn run_folders(&self) -> Vec<PathBuf> {
        [self.lib()].into_iter().chain(self.unlimited_libraries.clone()).collect()
    }

    /// What the linker has to search.
    pub fn link_folders(&self) -> Vec<PathBuf> {
        [self.run_folders(), vec![self.stubs()]].concat()
    }
}

/// A link from one part of the store to another is relative. The environment has the same name in
/// every store, so it has to stay right when the store is moved, or mounted at another path.
fn movable_target(store: &Store, link: &Path, target: &Path) -> PathBuf {
    let relative = || {
        let folders = store.inner_path(link)?.parent()?;
        // `..` does not lead back through a link.
        let has_link = |folder: &Path| {
            !folder.as_os_str().is_empty() && store.root().join(folder).is_symlink()
        };
        let up = PathBuf::from_iter(folders.iter().map(|_| ".."));
        (!folders.ancestors().any(has_link)).then_some(up.join(store.inner_path(target)?))
    };
    relative().unwrap_or_else(|| target.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_into_its_own_store_wherever_that_is_moved() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path().to_owned());
        let (link, nvcc) =
            (store.root().join("environments/a/bin/nvcc"), store.root().join("toolkits/nvcc"));
        assert_eq!(movable_target(&store, &link, &nvcc), Path::new("../../../toolkits/nvcc"));
        for elsewhere in ["/usr/local/cuda/bin/nvcc", "lib64"].map(Path::new) {
            assert_eq!(movable_target(&store, &link, elsewhere), elsewhere);
        }
        assert_eq!(movable_target(&store, Path::new("/target/bin/nvcc"), &nvcc), nvcc);

        files::link(&store.root().join("environments"), Path::new("/another/disk")).unwrap();
        assert_eq!(movable_target(&store, &link, &nvcc), nvcc);
    }
}
