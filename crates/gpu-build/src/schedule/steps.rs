//! The steps of a module: what each depends on, how the cache answers it, and how it is run.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use gpu_cache::{
    history::History,
    input::Input,
    machine::MachineInputs,
    memo::{Attempt, Memo, Preview, Product, SourceCompiler, SourceJob},
    preprocessed::Preprocessed,
    shadowing::SearchPath,
};
use gpu_core::{
    Result, arch::Arch, build_event::BuildEvent, config::Output, digest::Digest, image::Image,
    join, vars,
};
use gpu_host::{env, environment::Environment, scratch::Scratch};

use super::memory::MemoryLedger;
use crate::{
    cargo::CargoPackage,
    events,
    nvcc::{
        programs::{Nvcc, ProgramOutput},
        source,
    },
    plan::{flags::Effect, modules::PlannedModule},
};

/// Each digest names a blob that an earlier step made.
#[derive(Debug, Clone)]
pub(super) enum Step {
    /// The source to PTX for an arch, or with none to the module's whole artifact.
    Compile(Option<Arch>),
    /// This PTX to SASS.
    Assemble(Arch, Digest),
    /// The module's images, in its own order, to a fatbin that cuobjdump then reads.
    Pack(Vec<Digest>),
    /// The artifacts of the module's parts to its own.
    DeviceLink(Vec<Digest>),
    /// cuobjdump reads this whole artifact.
    Dump(Digest),
}

pub(super) enum StepResult {
    Compiled(Attempt),
    Derived(Product),
    /// An earlier step's blob was missing from the cache, or damaged.
    InputLost,
}

pub(super) struct StepRunner<'a> {
    pub(super) package: &'a CargoPackage,
    pub(super) environment: &'a Environment,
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
            Step::Compile(arch) => {
                memo.current_attempt(&self.source_job(module, *arch)).map(StepResult::Compiled)
            }
            _ => memo.product(&self.inputs(module, step)).map(StepResult::Derived),
        }
    }

    pub(super) fn run(&self, module: &PlannedModule, step: &Step) -> Result<StepResult> {
        let memo = self.memo_for(module);
        let earlier = match step {
            Step::Compile(arch) => {
                let compiler = NvccOnSource { runner: self, module, arch: *arch };
                return memo
                    .compile(&self.source_job(module, *arch), &compiler)
                    .map(StepResult::Compiled);
            }
            Step::Assemble(_, blob) | Step::Dump(blob) => std::slice::from_ref(blob),
            Step::Pack(blobs) | Step::DeviceLink(blobs) => blobs,
        };
        let Some(blobs) =
            earlier.iter().map(|blob| memo.storage.blob(blob)).collect::<Option<Vec<_>>>()
        else {
            return Ok(StepResult::InputLost);
        };
        let product = match step {
            Step::Assemble(arch, _) => self.keep(
                module,
                self.as_job(module, step, None, || self.nvcc.assemble(module, *arch, &blobs[0]))?,
            )?,
            Step::DeviceLink(_) => self.keep(
                module,
                self.as_job(module, step, None, || self.nvcc.device_link(module, &blobs))?,
            )?,
            Step::Pack(_) => {
                let fatbin = self.nvcc.pack(module, &blobs)?;
                // cuobjdump cannot read bare PTX, which is packed only for that.
                let kept = (module.output != Output::Ptx).then(|| memo.storage.put_blob(&fatbin));
                Product {
                    content: kept.transpose()?,
                    images: self.nvcc.dump(module, &fatbin)?,
                    ..Product::default()
                }
            }
            Step::Dump(_) | Step::Compile(_) => {
                Product { images: self.nvcc.dump(module, &blobs[0])?, ..Product::default() }
            }
        };
        memo.put_product(&self.inputs(module, step), &product)?;
        Ok(StepResult::Derived(product))
    }

    /// How long the step and those that wait for it may take, to start the longest first.
    pub(super) fn estimate(&self, module: &PlannedModule, step: &Step) -> Duration {
        let past = |step: &Step| self.history.duration(&label(module, step));
        // Typical of kernels that need no heavy templates.
        let by_size = || {
            let size =
                self.package.root.join(&module.source).metadata().map_or(0, |file| file.len());
            Duration::from_millis(500 + size / 10)
        };
        let assembly =
            |arch| past(&Step::Assemble(arch, Digest::of(""))).unwrap_or_else(|| by_size() / 2);
        match step {
            Step::Compile(Some(arch)) => past(step).unwrap_or_else(by_size) + assembly(*arch),
            Step::Compile(None) => {
                past(step).unwrap_or_else(|| by_size() * 2 * module.images.len() as u32)
            }
            Step::Assemble(arch, _) => assembly(*arch),
            Step::Pack(_) | Step::DeviceLink(_) | Step::Dump(_) => Duration::ZERO,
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
        why: Option<String>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (job, inputs) = (label(module, step), self.inputs(module, step));
        let reason = why.unwrap_or_else(|| self.history.why_missing(&job, &inputs));
        let _claim = self.memory.claim();
        events::send(&BuildEvent::Started { job: job.clone(), reason });
        let start = Instant::now();
        let result = work().inspect(|_| self.history.record(&job, &inputs, start.elapsed()));
        events::send(&BuildEvent::Finished { job });
        result
    }

    fn keep(&self, module: &PlannedModule, output: ProgramOutput) -> Result<Product> {
        let content = Some(self.memo_for(module).storage.put_blob(&output.product)?);
        Ok(Product { content, diagnostics: output.diagnostics, images: Vec::new() })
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
        match step {
            Step::Compile(arch) => {
                let folder =
                    (module.flags.effect == Effect::Positional).then_some(&self.package.root);
                inputs.extend([
                    Input::setting(
                        "the source",
                        format!("{} {}", self.package.name, module.source),
                    ),
                    Input::setting("the folder", format!("{folder:?}")),
                    Input::setting("the target list", arch.map_or(images, |arch| arch.to_string())),
                ]);
            }
            Step::Assemble(arch, ptx) => {
                inputs.push(Input::setting("its PTX", format!("{arch} {ptx}")))
            }
            Step::Pack(blobs) => {
                inputs.push(Input::setting("an image", format!("{images} {}", join(blobs, " "))))
            }
            Step::DeviceLink(blobs) => inputs
                .push(Input::setting("a source's code", format!("{images} {}", join(blobs, " ")))),
            Step::Dump(artifact) => inputs.push(Input::setting("the artifact", artifact.as_str())),
        }
        inputs
    }

    fn source_job(&self, module: &PlannedModule, arch: Option<Arch>) -> SourceJob {
        let from_variables = vars::INCLUDE_PATHS.into_iter().flat_map(env::paths);
        let mut named = module.flags.search_path.clone();
        named.extend(from_variables.map(|folder| folder.to_string_lossy().into_owned()));
        // The package's files are recorded as relative, which another checkout would take for its own.
        let is_in_package =
            named.iter().any(|folder| Path::new(folder).starts_with(&self.package.root));
        let folders = (&self.environment.root, is_in_package.then_some(&self.package.root));

        let mut preprocessing = self.machine.preprocessing.clone();
        preprocessing.push(Input::setting("a folder", format!("{folders:?}")));
        preprocessing.push(Input::setting(
            "a define",
            source::preprocessor_options(module, arch).join("\n"),
        ));
        SourceJob {
            inputs: self.inputs(module, &Step::Compile(arch)),
            preprocessing,
            search_path: SearchPath {
                named,
                compilers_own: self.machine.compilers_folders.clone(),
            },
            depends_on_tokens_only: module.flags.effect == Effect::Known,
            shows_its_text: self.nvcc.launcher.is_none(),
        }
    }
}

struct NvccOnSource<'a> {
    runner: &'a StepRunner<'a>,
    module: &'a PlannedModule,
    arch: Option<Arch>,
}

impl SourceCompiler for NvccOnSource<'_> {
    type State = Scratch;

    fn preprocess(&self) -> Result<Preview<Scratch>> {
        self.runner.nvcc.preview(self.module, self.arch)
    }

    fn compile(
        &self,
        preview: Option<Preview<Scratch>>,
        why: Option<String>,
    ) -> Result<(Product, Preprocessed)> {
        let Self { runner, module, arch } = *self;
        let (output, text) = runner.as_job(module, &Step::Compile(arch), why, || {
            runner.nvcc.compile(module, arch, preview)
        })?;
        Ok((runner.keep(module, output)?, text))
    }
}

fn label(module: &PlannedModule, step: &Step) -> String {
    let images = join(&module.images, " ");
    match step {
        Step::Compile(Some(arch)) => format!("{} to {}", module.source, Image::ptx(*arch)),
        Step::Assemble(arch, _) => format!("{} to {arch}", module.source),
        Step::DeviceLink(_) => format!("the device code of `{}` to {images}", module.name),
        _ => format!("{} to {images}", module.source),
    }
}
