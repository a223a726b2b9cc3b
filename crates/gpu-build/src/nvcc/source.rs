//! The calls that read a source: preprocessing it, and compiling it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_cache::{
    memo::Preview,
    preprocessed::{HeaderKind, Preprocessed},
};
use gpu_core::{
    Error, ErrorKind, Result, arch::Arch, config::Output, image::Image, join, plain::is_plain_path,
};
use gpu_host::{env, files, scratch::Scratch};

use super::{
    dry_run::DryRun,
    programs::{Nvcc, PRODUCT, ProgramOutput, gencodes},
};
use crate::{
    cargo,
    plan::{flags, modules::PlannedModule},
};

const TEXT: &str = "product.ii";

impl Nvcc<'_> {
    /// Compiles the source to PTX for `arch`, or with none to the module's whole artifact.
    /// What a `preview` of it has done is not done again, where that can be helped.
    pub(crate) fn compile(
        &self,
        module: &PlannedModule,
        arch: Option<Arch>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        let options = module.flags.preprocessor_for_nvcc().filter(|_| self.may_see(module));
        let Some((launcher, options)) = self.launcher.as_ref().zip(options) else {
            return self.compile_directly(module, arch, preview);
        };
        // A launcher caches only an ordinary call, which keeps no text to read the headers from.
        let Preview { text, state: folder, .. } =
            preview.map_or_else(|| self.preview(module, arch), Ok)?;
        let nvcc = self.nvcc(module, &folder);
        let mut command = self.command(launcher, &folder);
        // It may start a server, which outlives this folder.
        command.env_remove("TMPDIR").arg(nvcc.get_program()).args(nvcc.get_args());
        command.args(options).args(product_options(module, arch));
        command.args([mode(module, arch), "-x", "cu", &module.source]);
        match self.make(command, module, &folder) {
            // The fault may be the launcher's: sccache 0.11 has a race in a fatbin for several archs.
            Err(error) if error.kind == ErrorKind::Compile => {
                let compiled = self.compile_directly(module, arch, None)?;
                let said =
                    error.notes.iter().flat_map(|note| note.lines()).last().unwrap_or_default();
                let (name, source) = (launcher.display(), &module.source);
                cargo::tell(
                    "warning",
                    format!("compiled {source} without {name}, which failed: {said}"),
                );
                Ok(compiled)
            }
            made => Ok((made?, text)),
        }
    }

    fn compile_directly(
        &self,
        module: &PlannedModule,
        arch: Option<Arch>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        if let Some((arch, preview)) = arch.zip(preview)
            && let Some(made) = self.resume(module, arch, &preview)?
        {
            return Ok((made, preview.text));
        }
        let folder = self.scratch.child()?;
        let command = self.on_source(module, arch, mode(module, arch), &folder)?;
        Ok((self.make(command, module, &folder)?, self.text(module, &folder)?))
    }

    /// Runs only the preprocessor passes of [`Self::compile`].
    pub(crate) fn preview(
        &self,
        module: &PlannedModule,
        arch: Option<Arch>,
    ) -> Result<Preview<Scratch>> {
        // `-E` is one device pass. `-M` runs them all, the host's too, and keeps each text.
        let (mode, product) = if arch.is_some() { ("-E", TEXT) } else { ("-M", "dependencies") };
        let folder = self.scratch.child()?;
        let mut command = self.on_source(module, arch, mode, &folder)?;
        command.arg("-o").arg(folder.file(product));
        let diagnostics = self.run(command, module, &folder)?;
        Ok(Preview { text: self.text(module, &folder)?, diagnostics, state: folder })
    }

    /// Makes PTX from the preview's text, by the step that nvcc would take after preprocessing.
    /// nvcc has no option for this: it names a kernel without linkage after its input file.
    /// `None` unless it would take just that step, after just the preview's own.
    fn resume(
        &self,
        module: &PlannedModule,
        arch: Arch,
        preview: &Preview<Scratch>,
    ) -> Result<Option<ProgramOutput>> {
        let Preview { state: folder, diagnostics, .. } = preview;
        let steps = |mode, product| {
            let mut command = self.on_source(module, Some(arch), mode, folder).ok()?;
            let output =
                command.args(["--dryrun", "-o"]).arg(folder.file(product)).output().ok()?;
            DryRun::parse(str::from_utf8(&output.stderr).ok()?).filter(|_| output.status.success())
        };
        let both = steps("-E", TEXT).zip(steps("-ptx", PRODUCT));
        let Some(last) = both.and_then(|(done, all)| all.last_after(&done)) else {
            return Ok(None);
        };
        fs_err::rename(folder.file(TEXT), self.root.join(last.input))?;
        let mut shell = self.command("/bin/sh".as_ref(), folder);
        // With `exit` after it, the shell stays to report a signal, as nvcc does.
        shell.envs(last.variables).arg("-c").arg(format!("{} || exit", last.command));
        let said = self.run(shell, module, folder)?;
        let diagnostics = format!("{diagnostics}\n{said}").trim().to_owned();
        Ok(Some(ProgramOutput { product: fs_err::read(folder.file(PRODUCT))?, diagnostics }))
    }

    /// An nvcc call, short of its `-o`, that keeps the preprocessed texts in `folder`.
    fn on_source(
        &self,
        module: &PlannedModule,
        arch: Option<Arch>,
        mode: &str,
        folder: &Scratch,
    ) -> Result<Command> {
        let mut options = preprocessor_options(module, arch);
        // gcc would name a system header by its real path, and hide a link that may be moved.
        let has_system_folders = options.iter().any(|option| option.starts_with("-isystem"))
            || env::path("CPLUS_INCLUDE_PATH").is_some();
        options.extend(
            (self.is_gcc && has_system_folders).then(|| "-fno-canonical-system-headers".to_owned()),
        );
        let source = self.plain_source(module, folder, &mut options)?;
        let mut command = self.nvcc(module, folder);
        if !options.is_empty() {
            let file = folder.file("options");
            fs_err::write(&file, flags::response_file(&options))?;
            command.arg(format!("-Xcompiler=@{}", file.display()));
        }
        command.args(product_options(module, arch));
        command.args([mode, "-x=cu", "--keep", "--keep-dir"]).arg(folder.path()).arg(source);
        Ok(command)
    }

    /// What the preprocessor left in `folder`.
    fn text(&self, module: &PlannedModule, folder: &Scratch) -> Result<Preprocessed> {
        let mut texts = files::children(folder.path(), "");
        texts.retain(|file| file.extension().is_some_and(|ending| ending == "ii"));
        let texts: Vec<_> = texts.iter().map(fs_err::read).collect::<Result<_, _>>()?;
        let mut text = Preprocessed::read(&texts);
        if text.files.is_empty() {
            return Err(Error::input(format!(
                "cannot tell which headers {} includes",
                module.source
            ))
            .hint("remove the flag that turns off the preprocessor's line markers"));
        }
        if text.has_incbin && module.output == Output::Static {
            return Err(Error::input(format!(
                "{} uses `.incbin`, whose file cannot be tracked",
                module.source
            ))
            .hint("embed the file with `include_bytes!`, and pass it to the launcher"));
        }
        let files = text.files.iter().map(|(file, kind)| {
            let file = self.with_real_paths(file);
            let kind = if Path::new(&file).starts_with(self.environment) {
                HeaderKind::System
            } else {
                *kind
            };
            (file, kind)
        });
        let source = self.with_real_paths(&module.source);
        text.files = files.chain([(source, HeaderKind::User)]).collect();
        Ok(text)
    }

    /// Whether nvcc may be given the source's own path.
    fn may_see(&self, module: &PlannedModule) -> bool {
        let real = self.root.join(&module.source).canonicalize();
        is_plain_path(module.source.as_ref())
            && is_plain_path(self.root)
            && real.is_ok_and(|real| is_plain_path(&real))
    }

    /// The source itself if nvcc may see its path, and else a file that includes it.
    fn plain_source(
        &self,
        module: &PlannedModule,
        folder: &Scratch,
        options: &mut Vec<String>,
    ) -> Result<PathBuf> {
        if self.may_see(module) {
            return Ok(module.source.clone().into());
        }
        let absolute = self.root.join(&module.source);
        let path = absolute.to_str().filter(|path| !path.contains(['\n', '\r']));
        let include = match path {
            Some(path) if !path.contains('"') => format!("\"{path}\""),
            Some(path) if !path.contains('>') => format!("<{path}>"),
            _ => {
                return Err(Error::input(format!("C++ has no way to name {absolute:?}"))
                    .hint("rename it, so that the path is one line of UTF-8 with no `\"`"));
            }
        };
        options.push(format!("-fmacro-prefix-map={}/=", self.root.display()));
        let wrapper = folder.file("source.cu");
        fs_err::write(&wrapper, format!("#include {include}\n"))?;
        Ok(wrapper)
    }
}

/// What the preprocessor is told besides nvcc's own options.
pub(crate) fn preprocessor_options(module: &PlannedModule, arch: Option<Arch>) -> Vec<String> {
    let mut options = Vec::new();
    let all: BTreeSet<_> = module.images.iter().map(|image| image.arch.sm.0 * 10).collect();
    // CUB names its symbols after this list, so each arch must see that of one plain call.
    if arch.is_some() && all.len() > 1 {
        options.push("-U__CUDA_ARCH_LIST__".to_owned());
        options.push(format!("-D__CUDA_ARCH_LIST__={}", join(all, ",")));
    }
    options.extend_from_slice(&module.flags.preprocessor);
    options
}

fn mode(module: &PlannedModule, arch: Option<Arch>) -> &'static str {
    match (arch, module.output) {
        (Some(_), _) => "-ptx",
        (None, Output::Static) => "-c",
        (None, _) => "-fatbin",
    }
}

fn product_options(module: &PlannedModule, arch: Option<Arch>) -> Vec<String> {
    let mut options = gencodes(&arch.map_or(module.images.clone(), |arch| vec![Image::ptx(arch)]));
    options.extend((module.output == Output::Static).then(|| "-Xcompiler=-fPIC".to_owned()));
    options
}
