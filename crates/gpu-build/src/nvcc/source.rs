//! The calls that read a source: preprocessing it, and compiling it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_cache::{
    hashing,
    memo::Preview,
    preprocessed::{HeaderKind, Preprocessed},
};
use gpu_core::{
    Error, ErrorKind, Result, config::Output, image::Image, join, plain::is_plain_path, resources,
};
use gpu_host::{env, scratch::Scratch};

use super::{
    dry_run::DryRun,
    kept,
    pass::SourcePass,
    programs::{Nvcc, PRODUCT, ProgramOutput, gencodes},
};
use crate::{
    cargo,
    plan::{flags, modules::PlannedModule},
};

const TEXT: &str = "product.ii";

/// One nvcc call on a module's source.
#[derive(Clone, Copy)]
pub(crate) struct SourceCall<'a> {
    pub(crate) module: &'a PlannedModule,
    pub(crate) pass: SourcePass,
    /// More than one changes the code, so only `--quick` gives more.
    pub(crate) threads: usize,
}

impl Nvcc<'_> {
    /// What a `preview` of the source has done is not done again, where that can be helped.
    pub(crate) fn compile(
        &self,
        call: SourceCall<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        let module = call.module;
        // A compiler launcher caches only an ordinary call, which keeps neither the text nor declarations.
        let is_ordinary = self.may_see(module) && !module.has_launchers;
        let options = module.flags.preprocessor_for_nvcc().filter(|_| is_ordinary);
        let Some((launcher, options)) = self.compiler_launcher.as_ref().zip(options) else {
            return self.compile_directly(call, preview);
        };
        let Preview { text, state: folder, .. } = preview.map_or_else(|| self.preview(call), Ok)?;
        let nvcc = self.nvcc(module, &folder);
        let mut command = self.command(launcher, &folder);
        // It may start a server, which outlives this folder.
        command.env_remove("TMPDIR").arg(nvcc.get_program()).args(nvcc.get_args());
        command.args(options).args(product_options(call));
        command.args([self.mode(call), "-x", "cu", &module.source]);
        match self.make(command, module, &folder) {
            // The fault may be the launcher's: sccache 0.11 has a race in a fatbin for several archs.
            Err(error) if error.kind == ErrorKind::Compile => {
                let compiled = self.compile_directly(call, None)?;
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
        call: SourceCall<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        if let Some(preview) = preview.filter(|_| matches!(call.pass, SourcePass::Device(_)))
            && let Some(made) = self.resume(call, &preview)?
        {
            return Ok((self.with_kept_files(made, call, &preview.state)?, preview.text));
        }
        let folder = self.scratch.child()?;
        let command = self.on_source(call, self.mode(call), &folder)?;
        let made = self.make(command, call.module, &folder)?;
        Ok((self.with_kept_files(made, call, &folder)?, self.text(call.module, &folder)?))
    }

    fn mode(&self, SourceCall { module, pass, .. }: SourceCall<'_>) -> &'static str {
        let is_static = module.output == Output::Static;
        // With `-ptx`, the front end would write neither the declarations nor the host's stub.
        let needs_more_than_ptx =
            module.has_launchers || is_static && self.compiler_launcher.is_none();
        match pass {
            SourcePass::Device(_) if needs_more_than_ptx => "-fatbin",
            SourcePass::Device(_) => "-ptx",
            _ if is_static => "-c",
            _ => "-fatbin",
        }
    }

    /// Makes the PTX the product of a pass for one arch, and adds what else the call left behind.
    fn with_kept_files(
        &self,
        mut made: ProgramOutput,
        call: SourceCall<'_>,
        folder: &Scratch,
    ) -> Result<ProgramOutput> {
        if call.pass != SourcePass::Whole && self.mode(call) != "-ptx" {
            let artifact = std::mem::replace(&mut made.product, kept::read(folder.path(), ".ptx")?);
            if call.module.output == Output::Static {
                made.host_interface = kept::host_interface(folder.path());
                made.host_object =
                    matches!(call.pass, SourcePass::DeviceAndHost(_)).then_some(artifact);
            }
        }
        if call.module.has_launchers {
            made.declarations = Some(kept::declarations(folder.path())?);
        }
        Ok(made)
    }

    /// Runs only the preprocessor passes of [`Self::compile`].
    pub(crate) fn preview(&self, call: SourceCall<'_>) -> Result<Preview<Scratch>> {
        // `-E` is one device pass. `-M` runs them all, the host's too, and keeps each text.
        let (mode, product) = match call.pass {
            SourcePass::Device(_) => ("-E", TEXT),
            _ => ("-M", "dependencies"),
        };
        let folder = self.scratch.child()?;
        let mut command = self.on_source(call, mode, &folder)?;
        command.arg("-o").arg(folder.file(product));
        let diagnostics = self.run(command, call.module, &folder)?;
        Ok(Preview { text: self.text(call.module, &folder)?, diagnostics, state: folder })
    }

    /// Goes on from the preview's text, by the steps that nvcc would take after preprocessing.
    /// nvcc has no option for this: it names a kernel without linkage after its input file.
    /// `None` unless its first step would be just the preview's own.
    fn resume(
        &self,
        call: SourceCall<'_>,
        preview: &Preview<Scratch>,
    ) -> Result<Option<ProgramOutput>> {
        let Preview { state: folder, diagnostics, .. } = preview;
        let steps = |mode, product| {
            let mut command = self.on_source(call, mode, folder).ok()?;
            let output =
                command.args(["--dryrun", "-o"]).arg(folder.file(product)).output().ok()?;
            DryRun::parse(str::from_utf8(&output.stderr).ok()?).filter(|_| output.status.success())
        };
        let both = steps("-E", TEXT).zip(steps(self.mode(call), PRODUCT));
        let Some(later) = both.and_then(|(done, all)| all.steps_after(&done)) else {
            return Ok(None);
        };
        fs_err::rename(folder.file(TEXT), self.root.join(later.input))?;
        let mut shell = self.command("/bin/sh".as_ref(), folder);
        // With `exit` after it, the shell stays to report a signal, as nvcc does.
        shell.envs(later.variables).arg("-c").arg(format!("{} || exit", later.command));
        let said = self.run(shell, call.module, folder)?;
        Ok(Some(ProgramOutput {
            product: fs_err::read(folder.file(PRODUCT))?,
            diagnostics: format!("{diagnostics}\n{said}").trim().to_owned(),
            ..ProgramOutput::default()
        }))
    }

    /// An nvcc call, short of its `-o`, that keeps the preprocessed texts in `folder`.
    fn on_source(&self, call: SourceCall<'_>, mode: &str, folder: &Scratch) -> Result<Command> {
        let mut options = preprocessor_options(call.module, call.pass);
        // gcc would name a system header by its real path, and hide a link that may be moved.
        let has_system_folders = options.iter().any(|option| option.starts_with("-isystem"))
            || env::path("CPLUS_INCLUDE_PATH").is_some();
        options.extend(
            (self.is_gcc && has_system_folders).then(|| "-fno-canonical-system-headers".to_owned()),
        );
        let source = self.plain_source(call.module, folder, &mut options)?;
        let mut command = self.nvcc(call.module, folder);
        if !options.is_empty() {
            let file = folder.file("options");
            fs_err::write(&file, flags::response_file(&options))?;
            command.arg(format!("-Xcompiler=@{}", file.display()));
        }
        command.args(product_options(call));
        command.args([mode, "-x=cu", "--keep", "--keep-dir"]).arg(folder.path()).arg(source);
        Ok(command)
    }

    /// What the preprocessor left in `folder`.
    fn text(&self, module: &PlannedModule, folder: &Scratch) -> Result<Preprocessed> {
        let texts = kept::with_ending(folder.path(), ".ii");
        let texts: Vec<_> = texts.iter().map(fs_err::read).collect::<Result<_, _>>()?;
        let mut text = Preprocessed::read(&texts);
        if module.flags.effect.records_positions {
            text.code = hashing::digest(&texts.concat());
        }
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
pub(crate) fn preprocessor_options(module: &PlannedModule, pass: SourcePass) -> Vec<String> {
    let mut options = Vec::new();
    let all: BTreeSet<_> = module.images.iter().map(|image| image.arch.sm.0 * 10).collect();
    // CUB names its symbols after this list, so each arch must see that of one plain call.
    if pass != SourcePass::Whole && all.len() > 1 {
        options.push("-U__CUDA_ARCH_LIST__".to_owned());
        options.push(format!("-D__CUDA_ARCH_LIST__={}", join(all, ",")));
    }
    options.extend_from_slice(&module.flags.preprocessor);
    options
}

fn product_options(SourceCall { module, pass, threads }: SourceCall<'_>) -> Vec<String> {
    let mut options = match pass.arch() {
        Some(arch) => gencodes(&[Image::ptx(arch)]),
        None => gencodes(&module.images),
    };
    if pass == SourcePass::Whole {
        // For relocatable code, nvcc keeps its own flag from ptxas.
        let report = if module.flags.has("rdc") { "-Xptxas=-v" } else { resources::REPORT_FLAG };
        options.push(report.to_owned());
    }
    options.extend((module.output == Output::Static).then(|| "-Xcompiler=-fPIC".to_owned()));
    options.extend((threads > 1).then(|| format!("--split-compile={threads}")));
    options
}
