//! The steps of a call: what each depends on, how the cache answers it, and how it is run.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use gpu_cache::{
    history::History,
    input::Input,
    memo::{Memo, Preview, SourceCompiler, SourceJob},
    preprocessed::Preprocessed,
    record::{Attempt, Product},
    shadowing::IncludeFolders,
};
use gpu_core::{
    Result, arch::Arch, build_event::BuildEvent, config::Output, digest::Digest, image::Image,
    join, resources::ResourceReport, vars,
};
use gpu_host::{env, pool::Demand, scratch::Scratch};

use super::{estimate, memory::MemoryLedger, session::Session};
use crate::{
    NvccCall, binutils, flags,
    programs::{
        images::MOST_THREADS,
        nvcc::{self, Nvcc, ProgramOutput},
        pass::SourcePass,
        source::{self, Invocation},
    },
};

/// Each digest names a blob that an earlier step made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Compile(SourcePass),
    /// This PTX to SASS.
    Assemble(Arch, Digest),
    /// ptxas looks for errors in this PTX.
    Check(Arch, Digest),
    /// The call's images, in its own order, to a fatbin. That goes into the object, if there is
    /// one. For a kernel crate, cuobjdump reads the result.
    Pack {
        images: Vec<Digest>,
        host_object: Option<Digest>,
    },
    /// The artifacts of the call's parts to its own.
    DeviceLink(Vec<Digest>),
    /// cuobjdump reads this whole artifact.
    Dump(Digest),
}

impl Step {
    fn earlier_blobs(&self) -> Vec<&Digest> {
        match self {
            Self::Compile(_) => Vec::new(),
            Self::Assemble(_, blob) | Self::Check(_, blob) | Self::Dump(blob) => vec![blob],
            Self::Pack { images, host_object } => images.iter().chain(host_object).collect(),
            Self::DeviceLink(parts) => parts.iter().collect(),
        }
    }
}

pub(super) enum StepResult {
    Compiled(Attempt),
    Derived(Product),
    /// An earlier step's blob was missing from the cache, or damaged.
    InputLost,
}

pub(super) struct StepRunner<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) nvcc: &'a Nvcc<'a>,
    pub(super) memo: Memo<'a>,
    /// Forgets all when the build ends. `memo` can read its blobs.
    pub(super) temporary_memo: Memo<'a>,
    pub(super) history: &'a History,
    pub(super) memory: &'a MemoryLedger,
}

impl StepRunner<'_> {
    pub(super) fn cached(&self, call: &NvccCall, step: &Step) -> Option<StepResult> {
        let memo = self.memo_for(call);
        match step {
            Step::Compile(pass) => {
                memo.current_attempt(&self.source_job(call, *pass)).map(StepResult::Compiled)
            }
            _ => memo.product(&self.inputs(call, step)).map(StepResult::Derived),
        }
    }

    pub(super) fn run(&self, call: &NvccCall, step: &Step, threads: usize) -> Result<StepResult> {
        let memo = self.memo_for(call);
        let blobs = step.earlier_blobs().into_iter().map(|blob| memo.storage.blob(blob));
        let Some(mut blobs) = blobs.collect::<Option<Vec<_>>>() else {
            return Ok(StepResult::InputLost);
        };
        let product = match step {
            Step::Compile(pass) => {
                let invocation = Invocation { call, pass: *pass, threads };
                let (job, compiler) =
                    (self.source_job(call, *pass), NvccOnSource { runner: self, invocation });
                return memo.compile(&job, &compiler).map(StepResult::Compiled);
            }
            Step::Assemble(arch, _) => {
                let threads = threads.min(self.memory.idle_cores()).max(1);
                let assemble = || self.nvcc.assemble(call, *arch, &blobs[0], threads);
                self.keep(call, self.as_job(call, step, threads, None, assemble)?)?
            }
            Step::Check(arch, _) => {
                let check = || self.nvcc.check(call, *arch, &blobs[0]);
                let said = self.as_job(call, step, threads, None, check)?;
                Product { diagnostics: nvcc::without_report(&said), ..Product::default() }
            }
            Step::DeviceLink(_) => {
                let link = || self.nvcc.device_link(call, &blobs);
                self.keep(call, self.as_job(call, step, threads, None, link)?)?
            }
            Step::Pack { images, .. } => {
                let host_object = blobs.split_off(images.len()).pop();
                let mut artifact = self.nvcc.pack(call, &blobs)?;
                if let Some(object) = host_object {
                    artifact = self.nvcc.embed(&object, &artifact)?;
                }
                // cuobjdump cannot read bare PTX, which is packed only for that.
                let kept = (call.output != Output::Ptx).then(|| memo.storage.put_blob(&artifact));
                let images = call.is_from_manifest().then(|| self.nvcc.dump(call, &artifact));
                Product {
                    content: kept.transpose()?,
                    images: images.transpose()?.unwrap_or_default(),
                    ..Product::default()
                }
            }
            Step::Dump(_) => {
                Product { images: self.nvcc.dump(call, &blobs[0])?, ..Product::default() }
            }
        };
        memo.put_product(&self.inputs(call, step), &product)?;
        Ok(StepResult::Derived(product))
    }

    pub(super) fn demand(&self, call: &NvccCall, step: &Step) -> Demand {
        let past = |step: &Step| self.history.duration(&label(call, step));
        let guess = || estimate::compile_time(self.session.observer.root(), call);
        match step {
            Step::Compile(pass) => {
                let estimate = match pass.arch() {
                    Some(arch) => {
                        let compiling = past(step).unwrap_or_else(guess);
                        compiling
                            + past(&Step::Assemble(arch, Digest::new(""))).unwrap_or(compiling / 2)
                    }
                    None => past(step).unwrap_or_else(|| guess() * 2 * call.images.len() as u32),
                };
                let may_split = self.nvcc.is_quick
                    && call.is_from_manifest()
                    && self.nvcc.compiler_launcher.is_none()
                    && !call.flags.sets_threads();
                Demand { estimate, most_threads: if may_split { MOST_THREADS } else { 1 } }
            }
            Step::Assemble(_, ptx) => {
                let size = self.memo_for(call).storage.blob_size(ptx);
                Demand {
                    estimate: past(step).unwrap_or_else(|| estimate::assemble_time(size)),
                    most_threads: self.nvcc.most_assembler_threads(call, size),
                }
            }
            Step::Check(_, ptx) => {
                let size = self.memo_for(call).storage.blob_size(ptx);
                Demand {
                    estimate: past(step).unwrap_or(estimate::assemble_time(size) / 4),
                    most_threads: 1,
                }
            }
            _ => Demand { estimate: Duration::ZERO, most_threads: 1 },
        }
    }

    /// A call with an input that cannot be tracked is never kept for another build.
    fn memo_for(&self, call: &NvccCall) -> &Memo<'_> {
        let untracked =
            call.flags.untracked_inputs(|path| self.session.observer.root().join(path).exists());
        if untracked.is_empty() { &self.memo } else { &self.temporary_memo }
    }

    /// Runs a compiler that takes long: within the memory, in sight of the user, and timed.
    fn as_job<T>(
        &self,
        call: &NvccCall,
        step: &Step,
        threads: usize,
        why: Option<String>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (job, inputs) = (label(call, step), self.inputs(call, step));
        let reason = why.unwrap_or_else(|| self.history.why_missing(&job, &inputs));
        let _claim = self.memory.claim();
        let Demand { estimate, most_threads } = self.demand(call, step);
        let expected_seconds = estimate.as_secs_f64();
        (self.session.on_event)(BuildEvent::Started {
            job: job.clone(),
            reason,
            threads,
            most_threads,
            expected_seconds,
        });
        let start = Instant::now();
        let result = work().inspect(|_| self.history.record(&job, &inputs, start.elapsed()));
        (self.session.on_event)(BuildEvent::Finished {
            job,
            seconds: start.elapsed().as_secs_f64(),
        });
        result
    }

    fn keep(&self, call: &NvccCall, output: ProgramOutput) -> Result<Product> {
        let put = |blob: &[u8]| self.memo_for(call).storage.put_blob(blob);
        let (said, first_arch) = (output.diagnostics, call.images.first().map(|image| image.arch));
        let shown =
            if call.flags.asks_for_report() { said.clone() } else { nvcc::without_report(&said) };
        Ok(Product {
            content: Some(put(&output.product)?),
            images: Vec::new(),
            resources: ResourceReport::parse(&said, first_arch).with_alloca(&output.alloca_callers),
            diagnostics: self.session.paths.without_project(&shown),
            host_object: output.host_object.as_deref().map(put).transpose()?,
            host_interface: output.host_interface,
            declarations: output
                .declarations
                .as_deref()
                .map(|text| put(text.as_bytes()))
                .transpose()?,
        })
    }

    /// What decides the step's product, apart from what the preprocessor reads.
    fn inputs(&self, call: &NvccCall, step: &Step) -> Vec<Input> {
        let Session { name, machine, observer, generated_sources, paths, .. } = *self.session;
        let flags = call.flags.nvcc.iter().map(|flag| {
            if flags::maps_a_path(flag) { paths.without_project(flag) } else { flag.clone() }
        });
        let mut inputs = vec![machine.toolkit.clone(), Input::settings("a flag", flags)];
        inputs.push(Input::setting("the builder", call.is_from_manifest().to_string()));
        let images = format!("{} {}", call.output, join(&call.images, " "));
        let is_static = call.output == Output::Static;
        if matches!(step, Step::Compile(_) | Step::DeviceLink(_)) {
            inputs.extend_from_slice(&machine.compiling);
        }
        if matches!(step, Step::Compile(_)) && call.keeps_function_declarations() {
            inputs.push(binutils::version(observer, "objcopy"));
        }
        if is_static && matches!(step, Step::Pack { .. } | Step::DeviceLink(_)) {
            inputs.extend(binutils::versions(observer));
        }
        let blobs = join(step.earlier_blobs(), " ");
        let has_positions = call.flags.effect.records_positions;
        match step {
            Step::Compile(pass) => {
                // A generated source is told from that of another folder by its text.
                let generated = generated_sources
                    .filter(|_| !has_positions)
                    .and_then(|folder| Path::new(&call.source).strip_prefix(folder).ok()?.to_str());
                let folder = has_positions.then(|| observer.root().as_os_str().as_encoded_bytes());
                let targets = match pass {
                    SourcePass::Whole if call.is_host_code() => call.language.name().to_owned(),
                    SourcePass::Whole => images,
                    SourcePass::Device(arch) if is_static => format!("{arch} for an object"),
                    SourcePass::Device(arch) => arch.to_string(),
                    SourcePass::DeviceAndHost(arch) => format!("{arch} and host code"),
                };
                inputs.extend([
                    Input::settings(
                        "the source",
                        [name, &paths.without_project(generated.unwrap_or(&call.source))],
                    ),
                    Input::settings("the folder", folder),
                    Input::setting("the target list", targets),
                    Input::setting("`launchers`", call.keeps_declarations.to_string()),
                ]);
                if self.nvcc.compiler_launcher.is_some() {
                    inputs.push(Input::setting("the use of the compiler launcher", "on"));
                }
            }
            Step::Assemble(arch, _) => {
                inputs.push(Input::setting("its PTX", format!("{arch} {blobs}")))
            }
            Step::Check(arch, _) => {
                inputs.push(Input::setting("the PTX to check", format!("{arch} {blobs}")))
            }
            Step::Pack { .. } => {
                let source = if has_positions { &call.source } else { "" };
                inputs.push(Input::settings("an image", [&images, &blobs, source]));
            }
            Step::DeviceLink(_) => inputs.push(Input::settings("a source's code", [images, blobs])),
            Step::Dump(_) => inputs.push(Input::setting("the artifact", blobs)),
        }
        inputs
    }

    fn source_job(&self, call: &NvccCall, pass: SourcePass) -> SourceJob {
        let Session { toolchain, paths, machine, observer, .. } = *self.session;
        let from_variables = vars::INCLUDE_PATHS.into_iter().flat_map(env::paths);
        let mut named = call.flags.search_path.clone();
        named.extend(from_variables.map(|folder| folder.to_string_lossy().into_owned()));
        // No header ever comes or goes in the store.
        named.retain(|folder| paths.store().inner_path(folder.as_ref()).is_none());

        let mut folders = vec![toolchain.environment.clone(), call.source.clone().into()];
        if !call.is_from_manifest() {
            // gcc names a system header by its real path, which hides a link that may be moved.
            let absolute = named.iter().map(Path::new).filter(|folder| folder.is_absolute());
            folders.extend(absolute.flat_map(Path::canonicalize));
        } else if named.iter().any(|folder| Path::new(folder).starts_with(observer.root())) {
            // Files under the root are recorded as relative, which another checkout would take for its own.
            folders.push(observer.root().to_owned());
        }
        let folders = folders.iter().map(|folder| paths.portable(&folder.to_string_lossy()));
        let options =
            [source::preprocessor_options(call, pass), call.flags.verbatim_preprocessor.clone()];

        let mut preprocessing = machine.preprocessing.clone();
        preprocessing.push(Input::settings("a folder", folders));
        preprocessing
            .push(Input::setting("a define", paths.portable(&options.concat().join("\n"))));
        SourceJob {
            inputs: self.inputs(call, &Step::Compile(pass)),
            preprocessing,
            include_folders: IncludeFolders {
                named,
                compilers_own: machine.compilers_folders.clone(),
                pre_included: call.flags.pre_included().map(str::to_owned).collect(),
            },
            depends_on_text_only: !call.flags.effect.needs_one_call,
            shows_its_text: self.nvcc.compiler_launcher.is_none() && !call.is_host_code(),
        }
    }
}

struct NvccOnSource<'a> {
    runner: &'a StepRunner<'a>,
    invocation: Invocation<'a>,
}

impl SourceCompiler for NvccOnSource<'_> {
    type State = Scratch;

    fn preprocess(&self) -> Result<Preview<Scratch>> {
        self.runner.nvcc.preview(self.invocation)
    }

    fn compile(
        &self,
        preview: Option<Preview<Scratch>>,
        why: Option<String>,
    ) -> Result<(Product, Preprocessed)> {
        let Self { runner, invocation } = *self;
        let compile = || runner.nvcc.compile(invocation, preview);
        let (output, text) = runner.as_job(
            invocation.call,
            &Step::Compile(invocation.pass),
            invocation.threads,
            why,
            compile,
        )?;
        Ok((runner.keep(invocation.call, output)?, text))
    }
}

fn label(call: &NvccCall, step: &Step) -> String {
    let (source, images) = (&call.source, join(&call.images, " "));
    match step {
        _ if call.is_host_code() => format!("{source} to host code"),
        Step::Compile(SourcePass::Device(arch)) => format!("{source} to {}", Image::ptx(*arch)),
        Step::Compile(SourcePass::DeviceAndHost(arch)) => {
            format!("{source} to host code and {}", Image::ptx(*arch))
        }
        Step::Assemble(arch, _) => format!("{source} to {arch}"),
        Step::Check(arch, _) => format!("{source} to a check for {arch}"),
        Step::DeviceLink(_) => format!("the device code of `{}` to {images}", call.name),
        _ => format!("{source} to {images}"),
    }
}
