//! Takes a module's cubins and PTX out of its artifact, with cuobjdump.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error, Result,
    arch::Arch,
    budgets::LaunchBounds,
    built::BuiltModule,
    config::Output,
    digest::Digest,
    image::{Code, Image},
};
use gpu_host::{cmd, command::Cmd, environment::Environment, files};
use tempfile::TempDir;

use crate::cubin::{self, KernelSections};

pub struct ImageFiles<'a> {
    module: &'a BuiltModule,
    folder: TempDir,
}

impl<'a> ImageFiles<'a> {
    pub fn extract(module: &'a BuiltModule, code: Code, environment: &Environment) -> Result<Self> {
        let folder = files::private_folder_in(&std::env::temp_dir())?;
        if module.output != Output::Ptx {
            let option = if code == Code::Sass { "-xelf" } else { "-xptx" };
            let (bin, artifact) = (environment.bin(), &module.artifact);
            let mut cuobjdump = cmd!("{bin}/cuobjdump {option} all {artifact}")?;
            cuobjdump.current_dir(folder.path()).read().map_err(with_toolkit_hint)?;
        }
        Ok(Self { module, folder })
    }

    /// What the cubin for this arch has of each kernel, by symbol.
    pub fn sections(&self, arch: Arch) -> Result<BTreeMap<String, KernelSections>> {
        self.read_cubin(arch, cubin::read)
    }

    /// See [`cubin::common_hash`].
    pub fn common_hash(&self, arch: Arch) -> Result<Digest> {
        self.read_cubin(arch, cubin::common_hash)
    }

    fn read_cubin<T>(&self, arch: Arch, read: fn(&[u8]) -> object::Result<T>) -> Result<T> {
        read(&fs_err::read(self.file(Image::sass(arch))?)?).map_err(|error| {
            let name = &self.module.name;
            Error::check(format!("the {arch} code of `{name}` cannot be read: {error}"))
                .hint("look for a flag, or a wrapper around nvcc, that changes the output")
        })
    }

    pub fn file(&self, image: Image) -> Result<PathBuf> {
        match (image.code, self.module.trial_cubins.get(&image.arch)) {
            (Code::Sass, Some(cubin)) => return Ok(cubin.clone()),
            (Code::Ptx, _) if self.module.output == Output::Ptx => {
                return Ok(self.module.artifact.clone());
            }
            _ => {}
        }
        // A file is called `NAME.1.sm_90a.cubin`. Some releases leave the arch's suffix out.
        let all = files::children(self.folder.path(), "");
        let named = |arch: String| {
            all.iter().find(|file| {
                Path::new(file.file_stem().unwrap_or_default()).extension() == Some(arch.as_ref())
            })
        };
        let file = named(image.arch.to_string()).or_else(|| named(image.arch.sm.to_string()));
        file.cloned().ok_or_else(|| {
            Error::check(format!("cuobjdump extracted no {image} from `{}`", self.module.name))
                .hint("run `cargo gpu sync`, which repairs the toolkit")
        })
    }
}

pub fn launch_bounds(module: &BuiltModule, environment: &Environment) -> Result<LaunchBounds> {
    let files = ImageFiles::extract(module, Code::Sass, environment)?;
    let mut bounds = LaunchBounds::new();
    for kernels in module.resources.chunk_by(|one, next| one.arch == next.arch) {
        let arch = kernels[0].arch;
        for (symbol, kernel) in files.sections(arch)? {
            bounds.extend(kernel.most_threads.map(|threads| ((arch, symbol), threads)));
        }
    }
    Ok(bounds)
}

/// For a failure of one of the toolkit's programs.
pub fn with_toolkit_hint(error: Error) -> Error {
    error.hint("install that part of the toolkit, or run `cargo gpu sync`")
}
