//! Takes a module's cubins and PTX out of its artifact, with cuobjdump.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use gpu_core::{
    Error, Result,
    built::BuiltModule,
    config::Output,
    image::{Code, Image},
};
use gpu_host::{environment::Environment, files, scratch::Scratch};

pub(super) struct ImageFiles<'a> {
    module: &'a BuiltModule,
    folder: Scratch,
}

impl<'a> ImageFiles<'a> {
    pub(super) fn extract(
        module: &'a BuiltModule,
        code: Code,
        environment: &Environment,
    ) -> Result<Self> {
        let folder = Scratch::new(&std::env::temp_dir())?;
        if module.output != Output::Ptx {
            let option = if code == Code::Sass { "-xelf" } else { "-xptx" };
            let mut command = Command::new(environment.bin().join("cuobjdump"));
            output(command.args([option, "all"]).arg(&module.artifact).current_dir(folder.path()))?;
        }
        Ok(Self { module, folder })
    }

    pub(super) fn file(&self, image: Image) -> Result<PathBuf> {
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

/// What one of the toolkit's programs prints.
pub(super) fn output(command: &mut Command) -> Result<String> {
    let why = match command.output() {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::machine(format!("{} failed", command.get_program().display()))
        .note(why)
        .hint("install that part of the toolkit, or run `cargo gpu sync`"))
}
