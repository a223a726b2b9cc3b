//! The calls that read a source: preprocessing it, and compiling it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_cache::{
    hashing,
    memo::Preview,
    preprocessed::{self, HeaderKind, Preprocessed},
};
use gpu_core::{
    Error, ErrorKind, Result, config::Output, image::Image, join, plain::is_plain_path, resources,
};
use gpu_host::{command::Cmd, env, scratch::Scratch};

use super::{
    dry_run::DryRun,
    kept,
    nvcc::{Nvcc, PRODUCT, ProgramOutput, gencodes},
    pass::SourcePass,
};
use crate::{NvccCall, flags};

const TEXT: &str = "product.ii";

/// One run of nvcc, which does some or all of what `call` asks for.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub(crate) call: &'a NvccCall,
    pub(crate) pass: SourcePass,
    /// More than one changes the code, so only `--quick` gives more.
    pub(crate) threads: usize,
}

impl Nvcc<'_> {
    /// What a `preview` of the source has done is not done again, where that can be helped.
    pub(crate) fn compile(
        &self,
        invocation: Invocation<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        let Invocation { call, pass, .. } = invocation;
        let (made, text) = match call.is_host_code() {
            true => self.compile_host_code(invocation, preview)?,
            false => self.compile_cuda(invocation, preview)?,
        };
        if call.keeps_function_declarations() && !matches!(pass, SourcePass::Device(_)) {
            return Ok((self.with_functions(made, call)?, text));
        }
        Ok((made, text))
    }

    /// nvcc hands it to the host compiler in one step, which leaves no text behind.
    fn compile_host_code(
        &self,
        invocation: Invocation<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        let Preview { text, state: folder, .. } =
            preview.map_or_else(|| self.preview(invocation), Ok)?;
        let command = self.on_source(invocation, "-c", &folder)?;
        Ok((self.make(command, invocation.call, &folder)?, text))
    }

    fn compile_cuda(
        &self,
        invocation: Invocation<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        let call = invocation.call;
        // A compiler launcher caches only an ordinary call, which keeps neither the text nor the
        // front end's output.
        let is_ordinary = self.may_see(call) && !call.keeps_kernel_declarations();
        let options = call.flags.preprocessor_for_nvcc().filter(|_| is_ordinary);
        let Some((launcher, options)) = self.compiler_launcher.as_ref().zip(options) else {
            return self.compile_directly(invocation, preview);
        };
        let Preview { text, state: folder, .. } =
            preview.map_or_else(|| self.preview(invocation), Ok)?;
        let nvcc = self.nvcc(call, &folder)?;
        let mut command = self.command(launcher, &folder)?;
        // It may start a server, which outlives this folder.
        command.env_remove("TMPDIR").arg(nvcc.get_program()).args(nvcc.get_args());
        command.args(options).args(product_options(invocation)).args(self.debug_info_option(call));
        command.args([self.mode(invocation), "-x", "cu", &call.source]);
        match self.make(command, call, &folder) {
            // The fault may be the launcher's: sccache 0.11 has a race in a fatbin for several archs.
            Err(error) if error.kind == ErrorKind::Compile => {
                let compiled = self.compile_directly(invocation, None)?;
                let said =
                    error.notes.iter().flat_map(|note| note.lines()).last().unwrap_or_default();
                let (name, source) = (launcher.display(), &call.source);
                let warning = format!("compiled {source} without {name}, which failed: {said}");
                let _ = self.warnings.send(warning);
                Ok(compiled)
            }
            made => Ok((made?, text)),
        }
    }

    fn compile_directly(
        &self,
        invocation: Invocation<'_>,
        preview: Option<Preview<Scratch>>,
    ) -> Result<(ProgramOutput, Preprocessed)> {
        if let Some(preview) = preview.filter(|_| matches!(invocation.pass, SourcePass::Device(_)))
            && let Some(made) = self.resume(invocation, &preview)?
        {
            return Ok((self.with_kept_files(made, invocation, &preview.state)?, preview.text));
        }
        let folder = self.scratch.child()?;
        let command = self.on_source(invocation, self.mode(invocation), &folder)?;
        let made = self.make(command, invocation.call, &folder)?;
        Ok((self.with_kept_files(made, invocation, &folder)?, self.text(invocation.call, &folder)?))
    }

    fn mode(&self, Invocation { call, pass, .. }: Invocation<'_>) -> &'static str {
        let is_static = call.output == Output::Static;
        // With `-ptx`, the front end would write neither the declarations nor the host's stub.
        let needs_more_than_ptx =
            call.keeps_kernel_declarations() || is_static && self.compiler_launcher.is_none();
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
        invocation: Invocation<'_>,
        folder: &Scratch,
    ) -> Result<ProgramOutput> {
        if invocation.pass != SourcePass::Whole && self.mode(invocation) != "-ptx" {
            let artifact = std::mem::replace(&mut made.product, kept::read(folder.path(), ".ptx")?);
            if invocation.call.output == Output::Static {
                made.host_interface = kept::host_interface(folder.path());
                made.host_object =
                    matches!(invocation.pass, SourcePass::DeviceAndHost(_)).then_some(artifact);
            }
        }
        if invocation.pass == SourcePass::Whole {
            for file in kept::with_ending(folder.path(), ".ptx") {
                made.alloca_callers.add_from(&String::from_utf8_lossy(&fs_err::read(file)?));
            }
        }
        if invocation.call.keeps_kernel_declarations() {
            made.declarations = Some(kept::declarations(folder.path())?);
        }
        Ok(made)
    }

    /// Runs only the preprocessor passes of [`Self::compile`].
    pub(crate) fn preview(&self, invocation: Invocation<'_>) -> Result<Preview<Scratch>> {
        // `-E` is one device pass. `-M` runs them all, the host's too, and keeps each text.
        let is_host_code = invocation.call.is_host_code();
        let (mode, product) = match invocation.pass {
            _ if is_host_code => ("-c", TEXT),
            SourcePass::Device(_) => ("-E", TEXT),
            _ => ("-M", "dependencies"),
        };
        let folder = self.scratch.child()?;
        let mut command = self.on_source(invocation, mode, &folder)?;
        // nvcc's own `-E` would leave out a macro that it defines for host code.
        command.args(is_host_code.then_some("-Xcompiler=-E")).arg("-o").arg(folder.file(product));
        let diagnostics = self.run(command, invocation.call, &folder)?;
        Ok(Preview { text: self.text(invocation.call, &folder)?, diagnostics, state: folder })
    }

    /// Goes on from the preview's text, by the steps that nvcc would take after preprocessing.
    /// nvcc has no option for this: it names a kernel without linkage after its input file.
    /// `None` unless its first step would be just the preview's own.
    fn resume(
        &self,
        invocation: Invocation<'_>,
        preview: &Preview<Scratch>,
    ) -> Result<Option<ProgramOutput>> {
        let Preview { state: folder, diagnostics, .. } = preview;
        let steps = |mode, product| {
            let mut command = self.on_source(invocation, mode, folder).ok()?;
            let output =
                command.args(["--dryrun", "-o"]).arg(folder.file(product)).capture().ok()?;
            // A path that is not UTF-8 would not survive as text.
            let is_exact = !output.stderr.contains(char::REPLACEMENT_CHARACTER);
            DryRun::parse(&output.stderr).filter(|_| output.status.success() && is_exact)
        };
        let both = steps("-E", TEXT).zip(steps(self.mode(invocation), PRODUCT));
        let Some(later) = both.and_then(|(done, all)| all.steps_after(&done)) else {
            return Ok(None);
        };
        fs_err::rename(folder.file(TEXT), self.root.join(later.input))?;
        let mut shell = self.command("/bin/sh".as_ref(), folder)?;
        // With `exit` after it, the shell stays to report a signal, as nvcc does.
        shell.envs(later.variables).arg("-c").arg(format!("{} || exit", later.command));
        let said = self.run(shell, invocation.call, folder)?;
        Ok(Some(ProgramOutput {
            product: fs_err::read(folder.file(PRODUCT))?,
            diagnostics: format!("{diagnostics}\n{said}").trim().to_owned(),
            ..ProgramOutput::default()
        }))
    }

    /// An nvcc call, short of its `-o`, that keeps the preprocessed texts in `folder`.
    fn on_source(
        &self,
        invocation: Invocation<'_>,
        mode: &str,
        folder: &Scratch,
    ) -> Result<Command> {
        let mut options = preprocessor_options(invocation.call, invocation.pass);
        // gcc would name a system header by its real path, and hide a link that may be moved.
        let has_system_folders = options.iter().any(|option| option.starts_with("-isystem"))
            || ["CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"]
                .iter()
                .any(|name| env::path(name).is_some());
        let call = invocation.call;
        let (source, mut command) = if call.is_from_manifest() {
            if self.is_gcc && has_system_folders {
                options.push("-fno-canonical-system-headers".to_owned());
            }
            (self.plain_source(call, folder, &mut options)?, self.nvcc(call, folder)?)
        } else {
            (call.source.clone().into(), self.nvcc_with_every_warning(call, folder)?)
        };
        command.args(&call.flags.verbatim_preprocessor);
        if !options.is_empty() {
            let file = folder.file("options");
            fs_err::write(&file, flags::response_file(&options))?;
            command.arg(format!("-Xcompiler=@{}", file.display()));
        }
        command.args(product_options(invocation)).args(self.debug_info_option(call));
        command
            .args([mode, "-x", call.language.name(), "--keep", "--keep-dir"])
            .arg(folder.path())
            .arg(source);
        Ok(command)
    }

    /// What the preprocessor left in `folder`.
    fn text(&self, call: &NvccCall, folder: &Scratch) -> Result<Preprocessed> {
        let texts = kept::with_ending(folder.path(), ".ii");
        let texts: Vec<_> = texts.iter().map(fs_err::read).collect::<Result<_, _>>()?;
        let mut text = Preprocessed::read(&texts);
        if call.flags.effect.records_positions {
            text.code = hashing::digest(&texts.concat());
        }
        text.holds_project_path = self.project.is_some_and(|root| {
            call.flags.effect.records_positions
                || texts.iter().any(|pass| preprocessed::holds_path(pass, root))
        });
        if text.files.is_empty() {
            return Err(Error::input(format!(
                "cannot tell which headers {} includes",
                call.source
            ))
            .hint("remove the flag that turns off the preprocessor's line markers"));
        }
        if text.has_incbin && call.output == Output::Static {
            return Err(Error::input(format!(
                "{} uses `.incbin`, whose file cannot be tracked",
                call.source
            ))
            .hint("embed the file with `include_bytes!`, and pass it to the launcher"));
        }
        let files = text.files.iter().map(|(file, kind)| {
            let file = self.with_real_paths(call, file);
            let kind = if Path::new(&file).starts_with(self.environment) {
                HeaderKind::System
            } else {
                *kind
            };
            (file, kind)
        });
        let source = self.with_real_paths(call, &call.source);
        text.files = files.chain([(source, HeaderKind::User)]).collect();
        Ok(text)
    }

    /// Whether nvcc may be given the source's own path.
    fn may_see(&self, call: &NvccCall) -> bool {
        let real = self.root.join(&call.source).canonicalize();
        is_plain_path(call.source.as_ref())
            && is_plain_path(self.root)
            && real.is_ok_and(|real| is_plain_path(&real))
    }

    /// The source itself if nvcc may see its path, and else a file that includes it.
    fn plain_source(
        &self,
        call: &NvccCall,
        folder: &Scratch,
        options: &mut Vec<String>,
    ) -> Result<PathBuf> {
        if self.may_see(call) {
            return Ok(call.source.clone().into());
        }
        let absolute = self.root.join(&call.source);
        let path = absolute.to_str().filter(|path| !path.contains(['\n', '\r']));
        let include = match path {
            Some(path) if !path.contains('"') => format!("\"{path}\""),
            Some(path) if !path.contains('>') => format!("<{path}>"),
            _ => {
                return Err(Error::input(format!(
                    "the path {absolute:?} cannot be written in an `#include`"
                ))
                .hint("rename it, so that the path is one line of UTF-8 with no `\"`"));
            }
        };
        options.push(format!("-fmacro-prefix-map={}/=", self.root.display()));
        // Symbols without linkage have the file's name in them.
        let name = absolute.file_name().filter(|name| is_plain_path(name.as_ref()));
        let wrapper = folder.path().join(name.unwrap_or("source.cu".as_ref()));
        fs_err::write(&wrapper, format!("#include {include}\n"))?;
        Ok(wrapper)
    }
}

/// What the preprocessor is told besides nvcc's own options.
pub(crate) fn preprocessor_options(call: &NvccCall, pass: SourcePass) -> Vec<String> {
    let mut options = Vec::new();
    let all: BTreeSet<_> = call.images.iter().map(|image| image.arch.sm.0 * 10).collect();
    // CUB names its symbols after this list, so each arch must see that of one plain call.
    if pass != SourcePass::Whole && all.len() > 1 {
        options.push("-U__CUDA_ARCH_LIST__".to_owned());
        options.push(format!("-D__CUDA_ARCH_LIST__={}", join(all, ",")));
    }
    options.extend_from_slice(&call.flags.preprocessor);
    options
}

fn product_options(Invocation { call, pass, threads }: Invocation<'_>) -> Vec<String> {
    let mut options = match pass.arch() {
        Some(arch) => gencodes(&[Image::ptx(arch)]),
        None => gencodes(&call.images),
    };
    if pass == SourcePass::Whole {
        // For relocatable code, nvcc keeps its own flag from ptxas.
        let report = if call.flags.has("rdc") { "-Xptxas=-v" } else { resources::REPORT_FLAG };
        options.push(report.to_owned());
    }
    if call.output == Output::Static && call.is_from_manifest() {
        options.push("-Xcompiler=-fPIC".to_owned());
    }
    options.extend((threads > 1).then(|| format!("--split-compile={threads}")));
    options
}
