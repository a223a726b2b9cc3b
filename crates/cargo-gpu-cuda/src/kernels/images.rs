//! Takes a module's cubins and PTX out of its artifact, with cuobjdump.

use std::path::{Path, PathBuf};

use gpu_core::{
    Error, Result,
    built::BuiltModule,
    config::Output,
    image::{Code, Image},
};
use gpu_host::{cmd, command::Cmd, environment::Environment, files};
use tempfile::TempDir;

pub(crate) struct ImageFiles<'a> {
    module: &'a BuiltModule,
    folder: TempDir,
}

impl<'a> ImageFiles<'a> {
    pub(crate) fn extract(
        module: &'a BuiltModule,
        code: Code,
        environment: &Environment,
    ) -> Result<Self> {
        let folder = files::private_folder_in(&std::env::temp_dir())?;
        if module.output != Output::Ptx {
            let option = if code == Code::Sass { "-xelf" } else { "-xptx" };
            let (bin, artifact) = (environment.bin(), &module.artifact);
            let mut cuobjdump = cmd!("{bin}/cuobjdump {option} all {artifact}")?;
            cuobjdump.current_dir(folder.path()).read().map_err(with_toolkit_hint)?;
        }
        Ok(Self { module, folder })
    }

    pub(crate) fn file(&self, image: Image) -> Result<PathBuf> {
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

/// For a failure of one of the toolkit's programs.
pub(crate) fn with_toolkit_hint(error: Error) -> Error {
    error.hint("install that part of the toolkit, or run `cargo gpu sync`")
}
