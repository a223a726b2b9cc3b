//! The steps of a module: what each depends on, how the cache answers it, and how it is run.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use gpu_cache::{
    history::History,
    input::Input,
    machine::MachineInputs,
    memo::{Memo, Preview, SourceCompiler, SourceJob},
    preprocessed::Preprocessed,
    record::{Attempt, Product},
    shadowing::SearchPath,
};
use gpu_core::{
    Result, arch::Arch, build_event::BuildEvent, config::Output, digest::Digest, image::Image,
    join, resources::ResourceReport, vars,
};
use gpu_host::{env, pool::Demand, scratch::Scratch, setup::Setup};

use super::{estimate, memory::MemoryLedger};
use crate::{
    cargo::CargoPackage,
    events,
    nvcc::{
        images::MOST_THREADS,
        pass::SourcePass,
        programs::{self, Nvcc, ProgramOutput},
        source::{self, SourceCall},
    },
    plan::modules::PlannedModule,
};

/// Each digest names a blob that an earlier step made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Compile(SourcePass),
    /// This PTX to SASS.
    Assemble(Arch, Digest),
    /// The module's images, in its own order, to a fatbin. That goes into the object, if there is
    /// one, and cuobjdump reads the result.
    Pack {
        images: Vec<Digest>,
        host_object: Option<Digest>,
    },
    /// The artifacts of the module's parts to its own.
    DeviceLink(Vec<Digest>),
    /// cuobjdump reads this whole artifact.
    Dump(Digest),
}

impl Step {
    fn earlier_blobs(&self) -> Vec<&Digest> {
        match self {
            Self::Compile(_) => Vec::new(),
            Self::Assemble(_, blob) | Self::Dump(blob) => vec![blob],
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
    pub(super) package: &'a CargoPackage,
    pub(super) setup: &'a Setup,
    pub(super) machine: &'a MachineInputs,
    pub(super) nvcc: &'a Nvcc<'a>,
    pub(super) memo: Memo<'a>,
    /// Forgets all when the build ends. `memo` can read its blobs.
    pub(super) temporary_memo: Memo<'a>,
    pub(super) history: &'a History,
    pub(super) memory: &'a MemoryLedger,
}

impl StepRunner<'_> {
    pub(super) fn cached(&self, module: &PlannedModule, step: &Step) -> Option<StepResult> {
        let memo = self.memo_for(module);
        match step {
            Step::Compile(pass) => {
                memo.current_attempt(&self.source_job(module, *pass)).map(StepResult::Compiled)
            }
            _ => memo.product(&self.inputs(module, step)).map(StepResult::Derived),
        }
    }

    pub(super) fn run(
        &self,
        module: &PlannedModule,
        step: &Step,
        threads: usize,
    ) -> Result<StepResult> {
        let memo = self.memo_for(module);
        let blobs = step.earlier_blobs().into_iter().map(|blob| memo.storage.blob(blob));
        let Some(mut blobs) = blobs.collect::<Option<Vec<_>>>() else {
            return Ok(StepResult::InputLost);
        };
        let product = match step {
            Step::Compile(pass) => {
                let call = SourceCall { module, pass: *pass, threads };
                let (job, compiler) =
                    (self.source_job(module, *pass), NvccOnSource { runner: self, call });
                return memo.compile(&job, &compiler).map(StepResult::Compiled);
            }
            Step::Assemble(arch, _) => {
                let assemble = || self.nvcc.assemble(module, *arch, &blobs[0], threads);
                self.keep(module, self.as_job(module, step, threads, None, assemble)?)?
            }
            Step::DeviceLink(_) => {
                let link = || self.nvcc.device_link(module, &blobs);
                self.keep(module, self.as_job(module, step, threads, None, link)?)?
            }
            Step::Pack { images, .. } => {
                let host_object = blobs.split_off(images.len()).pop();
                let mut artifact = self.nvcc.pack(module, &blobs)?;
                if let Some(object) = host_object {
                    artifact = self.nvcc.embed(&object, &artifact)?;
                }
                // cuobjdump cannot read bare PTX, which is packed only for that.
                let kept = (module.output != Output::Ptx).then(|| memo.storage.put_blob(&artifact));
                Product {
                    content: kept.transpose()?,
                    images: self.nvcc.dump(module, &artifact)?,
                    ..Product::default()
                }
            }
            Step::Dump(_) => {
                Product { images: self.nvcc.dump(module, &blobs[0])?, ..Product::default() }
            }
        };
        memo.put_product(&self.inputs(module, step), &product)?;
        Ok(StepResult::Derived(product))
    }

    pub(super) fn demand(&self, module: &PlannedModule, step: &Step) -> Demand {
        let past = |step: &Step| self.history.duration(&label(module, step));
        let guess = || estimate::of_compiling(&self.package.root, module);
        match step {
            Step::Compile(pass) => {
                let estimate = match pass.arch() {
                    Some(arch) => {
                        let compiling = past(step).unwrap_or_else(guess);
                        compiling
                            + past(&Step::Assemble(arch, Digest::of(""))).unwrap_or(compiling / 2)
                    }
                    None => past(step).unwrap_or_else(|| guess() * 2 * module.images.len() as u32),
                };
                let may_split = self.nvcc.is_quick
                    && self.nvcc.compiler_launcher.is_none()
                    && !module.flags.sets_threads();
                Demand { estimate, most_threads: if may_split { MOST_THREADS } else { 1 } }
            }
            Step::Assemble(_, ptx) => {
                let size = self.memo_for(module).storage.blob_size(ptx);
                Demand {
                    estimate: past(step).unwrap_or_else(|| estimate::of_assembling(size)),
                    most_threads: self.nvcc.most_assembler_threads(module, size),
                }
            }
            _ => Demand { estimate: Duration::ZERO, most_threads: 1 },
        }
    }

    /// A module with an input that cannot be tracked is never kept for another build.
    fn memo_for(&self, module: &PlannedModule) -> &Memo<'_> {
        let untracked = module.flags.untracked_inputs(|path| self.package.root.join(path).exists());
        if untracked.is_empty() { &self.memo } else { &self.temporary_memo }
    }

    /// Runs a compiler that takes long: within the memory, in sight of the user, and timed.
    fn as_job<T>(
        &self,
        module: &PlannedModule,
        step: &Step,
        threads: usize,
        why: Option<String>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (job, inputs) = (label(module, step), self.inputs(module, step));
        let reason = why.unwrap_or_else(|| self.history.why_missing(&job, &inputs));
        let _claim = self.memory.claim();
        let Demand { estimate, most_threads } = self.demand(module, step);
        let expected_seconds = estimate.as_secs_f64();
        events::send(&BuildEvent::Started {
            job: job.clone(),
            reason,
            threads,
            most_threads,
            expected_seconds,
        });
        let start = Instant::now();
        let result = work().inspect(|_| self.history.record(&job, &inputs, start.elapsed()));
        events::send(&BuildEvent::Finished { job, seconds: start.elapsed().as_secs_f64() });
        result
    }

    fn keep(&self, module: &PlannedModule, output: ProgramOutput) -> Result<Product> {
        let put = |blob: &[u8]| self.memo_for(module).storage.put_blob(blob);
        let (said, first_arch) =
            (output.diagnostics, module.images.first().map(|image| image.arch));
        Ok(Product {
            content: Some(put(&output.product)?),
            images: Vec::new(),
            resources: ResourceReport::parse(&said, first_arch),
            diagnostics: if module.flags.asks_for_report() {
                said
            } else {
                programs::without_report(&said)
            },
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
    fn inputs(&self, module: &PlannedModule, step: &Step) -> Vec<Input> {
        let mut inputs = vec![
            self.machine.toolkit.clone(),
            Input::setting("a flag", module.flags.nvcc.join("\n")),
        ];
        let images = format!("{} {}", module.output, join(&module.images, " "));
        if matches!(step, Step::Compile(_) | Step::DeviceLink(_)) {
            inputs.extend_from_slice(&self.machine.compiling);
        }
        let blobs = join(step.earlier_blobs(), " ");
        let has_positions = module.flags.effect.records_positions;
        match step {
            Step::Compile(pass) => {
                // A generated source is told from that of another target folder by its text.
                let generated =
                    Path::new(&module.source).strip_prefix(&self.package.out_dir_as_given);
                let source = generated.ok().filter(|_| !has_positions).and_then(Path::to_str);
                let source = source.unwrap_or(&module.source);
                let folder = has_positions.then_some(&self.package.root);
                let targets = match pass {
                    SourcePass::Whole => images,
                    _ => format!("{pass:?} {}", module.output == Output::Static),
                };
                inputs.extend([
                    Input::setting("the source", format!("{} {source}", self.package.name)),
                    Input::setting("the folder", format!("{folder:?}")),
                    Input::setting("the target list", targets),
                    Input::setting("`launchers`", module.has_launchers.to_string()),
                ]);
            }
            Step::Assemble(arch, _) => {
                inputs.push(Input::setting("its PTX", format!("{arch} {blobs}")))
            }
            Step::Pack { .. } => {
                let source = has_positions.then_some(&module.source);
                inputs.push(Input::setting("an image", format!("{images} {blobs} {source:?}")));
            }
            Step::DeviceLink(_) => {
                inputs.push(Input::setting("a source's code", format!("{images} {blobs}")))
            }
            Step::Dump(_) => inputs.push(Input::setting("the artifact", blobs)),
        }
        inputs
    }

    fn source_job(&self, module: &PlannedModule, pass: SourcePass) -> SourceJob {
        let from_variables = vars::INCLUDE_PATHS.into_iter().flat_map(env::paths);
        let mut named = module.flags.search_path.clone();
        named.extend(from_variables.map(|folder| folder.to_string_lossy().into_owned()));
        // The package's files are recorded as relative, which another checkout would take for its own.
        let is_in_package =
            named.iter().any(|folder| Path::new(folder).starts_with(&self.package.root));
        let environment = self.setup.store.portable(&self.setup.environment.root.to_string_lossy());
        let folders = (environment, is_in_package.then_some(&self.package.root), &module.source);

        let mut preprocessing = self.machine.preprocessing.clone();
        preprocessing.push(Input::setting("a folder", format!("{folders:?}")));
        preprocessing.push(Input::setting(
            "a define",
            self.setup.store.portable(&source::preprocessor_options(module, pass).join("\n")),
        ));
        SourceJob {
            inputs: self.inputs(module, &Step::Compile(pass)),
            preprocessing,
            search_path: SearchPath {
                named,
                compilers_own: self.machine.compilers_folders.clone(),
            },
            depends_on_text_only: !module.flags.effect.needs_one_call,
            shows_its_text: self.nvcc.compiler_launcher.is_none(),
        }
    }
}

struct NvccOnSource<'a> {
    runner: &'a StepRunner<'a>,
    call: SourceCall<'a>,
}

impl SourceCompiler for NvccOnSource<'_> {
    type State = Scratch;

    fn preprocess(&self) -> Result<Preview<Scratch>> {
        self.runner.nvcc.preview(self.call)
    }

    fn compile(
        &self,
        preview: Option<Preview<Scratch>>,
        why: Option<String>,
    ) -> Result<(Product, Preprocessed)> {
        let Self { runner, call } = *self;
        let compile = || runner.nvcc.compile(call, preview);
        let (output, text) =
            runner.as_job(call.module, &Step::Compile(call.pass), call.threads, why, compile)?;
        Ok((runner.keep(call.module, output)?, text))
    }
}

fn label(module: &PlannedModule, step: &Step) -> String {
    let (source, images) = (&module.source, join(&module.images, " "));
    match step {
        Step::Compile(SourcePass::Device(arch)) => format!("{source} to {}", Image::ptx(*arch)),
        Step::Compile(SourcePass::DeviceAndHost(arch)) => {
            format!("{source} to host code and {}", Image::ptx(*arch))
        }
        Step::Assemble(arch, _) => format!("{source} to {arch}"),
        Step::DeviceLink(_) => format!("the device code of `{}` to {images}", module.name),
        _ => format!("{source} to {images}"),
    }
}
