//! Leads each module through its steps, starting a job as soon as its inputs exist.

use std::collections::{BTreeMap, BTreeSet};

use gpu_cache::{
    input::Input,
    memo::{Attempt, Product},
};
use gpu_core::{
    Result,
    build_event::BuildEvent,
    config::Output,
    digest::Digest,
    dump::DumpedImage,
    image::{Code, Image},
};

use super::{
    pool::{self, Queue},
    steps::{Step, StepResult, StepRunner},
};
use crate::{
    events,
    plan::{
        flags::Effect,
        modules::{BuildPlan, PlannedModule},
    },
};

pub(crate) struct CompiledModule {
    pub(crate) artifact: Vec<u8>,
    pub(crate) digest: Digest,
    /// What cuobjdump found in it.
    pub(crate) images: Vec<DumpedImage>,
    pub(crate) diagnostics: Vec<String>,
}

pub(super) struct PipelineResults {
    pub(super) modules: Vec<CompiledModule>,
    pub(super) inputs: Vec<Input>,
}

/// One step of the module with this index.
struct QueuedStep {
    module: usize,
    step: Step,
}

/// What a module has so far.
struct ModuleState<'a> {
    planned: &'a PlannedModule,
    /// The PTX of each arch is here, also where only its SASS is wanted.
    images: BTreeMap<Image, Digest>,
    artifact: Option<Digest>,
    diagnostics: BTreeSet<String>,
    dumped: Option<Vec<DumpedImage>>,
}

struct Pipeline<'a> {
    runner: &'a StepRunner<'a>,
    modules: Vec<ModuleState<'a>>,
    attempts: Vec<Attempt>,
    has_lost_a_blob: bool,
}

/// `None` if the cache turned out to have lost a file.
pub(super) fn run<'a>(
    runner: &'a StepRunner<'a>,
    plan: &'a BuildPlan,
) -> Result<Option<PipelineResults>> {
    let compiled = plan.compiled_modules();
    let linked = plan.modules.iter().filter(|module| !module.parts.is_empty());
    let all: Vec<_> = compiled.iter().copied().chain(linked).collect();
    let modules = all.iter().map(|planned| ModuleState::new(planned)).collect();
    let mut pipeline = Pipeline { runner, modules, attempts: Vec::new(), has_lost_a_blob: false };

    let mut queue = Queue::default();
    for (module, planned) in compiled.iter().enumerate() {
        for step in first_steps(planned, pipeline.is_one_call(planned)) {
            pipeline.start(QueuedStep { module, step }, &mut queue);
        }
    }
    pool::run(
        queue,
        runner.memory.most_jobs(),
        |job| runner.run(all[job.module], &job.step),
        |job, result, queue| pipeline.finish(job, result, queue),
    )?;
    Ok(pipeline.results(plan))
}

/// PTX that has no SASS beside it is made apart as well, so that ptxas can check it.
fn first_steps(module: &PlannedModule, is_one_call: bool) -> Vec<Step> {
    let has_sass = |image: &&Image| module.images.contains(&Image::sass(image.arch));
    let apart = module.images.iter().filter(|image| !(is_one_call && has_sass(image)));
    let archs: BTreeSet<_> = apart.map(|image| image.arch).collect();
    let whole = is_one_call.then_some(Step::Compile(None));
    whole.into_iter().chain(archs.into_iter().map(|arch| Step::Compile(Some(arch)))).collect()
}

impl Pipeline<'_> {
    /// A launcher sees whole calls, as it would under any other build tool.
    fn is_one_call(&self, module: &PlannedModule) -> bool {
        match module.output {
            Output::Static => true,
            Output::Fatbin => {
                self.runner.nvcc.launcher.is_some() || module.flags.effect != Effect::Known
            }
            Output::Ptx => false,
        }
    }

    fn start(&mut self, job: QueuedStep, queue: &mut Queue<QueuedStep>) {
        let planned = self.modules[job.module].planned;
        match self.runner.cached(planned, &job.step) {
            Some(result) => self.finish(job, result, queue),
            None => queue.push(self.runner.estimate(planned, &job.step), job),
        }
    }

    fn finish(&mut self, job: QueuedStep, result: StepResult, queue: &mut Queue<QueuedStep>) {
        let product = match result {
            StepResult::Compiled(attempt) => {
                self.attempts.push(attempt.clone());
                attempt.product
            }
            StepResult::Derived(product) => product,
            StepResult::InputLost => {
                self.has_lost_a_blob = true;
                return;
            }
        };
        let is_one_call = self.is_one_call(self.modules[job.module].planned);
        let is_last = matches!(job.step, Step::Pack(_) | Step::Dump(_));
        let next = self.modules[job.module].advance(job.step, product, is_one_call);
        let mut next: Vec<_> =
            next.into_iter().map(|step| QueuedStep { module: job.module, step }).collect();
        if is_last {
            self.report_progress();
            next.extend(self.device_link_after(job.module));
        }
        next.into_iter().for_each(|job| self.start(job, queue));
    }

    /// The step that links the module which this one is the last part of.
    fn device_link_after(&self, finished: usize) -> Option<QueuedStep> {
        let is_parent = |state: &ModuleState<'_>| {
            state
                .planned
                .parts
                .iter()
                .any(|part| std::ptr::eq(part, self.modules[finished].planned))
        };
        let module = self.modules.iter().position(is_parent)?;
        let parts =
            self.modules[module].planned.parts.iter().map(|part| self.state_of(part)?.result());
        Some(QueuedStep { module, step: Step::DeviceLink(parts.collect::<Option<_>>()?) })
    }

    fn state_of(&self, planned: &PlannedModule) -> Option<&ModuleState<'_>> {
        self.modules.iter().find(|state| std::ptr::eq(state.planned, planned))
    }

    fn report_progress(&self) {
        events::send(&BuildEvent::Progress {
            package: self.runner.package.name.clone(),
            done: self.modules.iter().filter(|state| state.dumped.is_some()).count(),
            total: self.modules.len(),
        });
    }

    fn results(&self, plan: &BuildPlan) -> Option<PipelineResults> {
        let compiled = |planned: &PlannedModule| {
            let state = self.state_of(planned)?;
            let digest = state.result()?;
            let with_parts =
                planned.parts.iter().filter_map(|part| self.state_of(part)).chain([state]);
            Some(CompiledModule {
                artifact: self.runner.memo.storage.blob(&digest)?,
                digest,
                images: state.dumped.clone()?,
                diagnostics: with_parts.flat_map(|state| state.diagnostics.clone()).collect(),
            })
        };
        let modules = plan.modules.iter().map(compiled).collect::<Option<_>>()?;
        let inputs = self.runner.memo.inputs_of(&self.attempts)?;
        (!self.has_lost_a_blob).then_some(PipelineResults { modules, inputs })
    }
}

impl<'a> ModuleState<'a> {
    fn new(planned: &'a PlannedModule) -> Self {
        Self {
            planned,
            images: BTreeMap::new(),
            artifact: None,
            diagnostics: BTreeSet::new(),
            dumped: None,
        }
    }

    /// Takes in what a step made, and gives the steps that can follow.
    fn advance(&mut self, step: Step, product: Product, is_one_call: bool) -> Vec<Step> {
        let Product { content, diagnostics, images } = product;
        if !diagnostics.is_empty() {
            self.diagnostics.insert(diagnostics);
        }
        match (step, content) {
            (Step::Compile(None) | Step::DeviceLink(_), Some(artifact)) => {
                self.artifact = Some(artifact.clone());
                vec![Step::Dump(artifact)]
            }
            (Step::Compile(Some(arch)), Some(ptx)) => {
                self.images.insert(Image::ptx(arch), ptx.clone());
                vec![Step::Assemble(arch, ptx)]
            }
            (Step::Assemble(arch, _), Some(sass)) => {
                self.images.insert(Image::sass(arch), sass);
                Vec::from_iter(self.packing().filter(|_| !is_one_call))
            }
            (_, packed) => {
                self.artifact = packed.or(self.artifact.take());
                self.dumped = Some(images);
                Vec::new()
            }
        }
    }

    /// The last step, once ptxas has accepted the PTX of every arch.
    fn packing(&self) -> Option<Step> {
        let planned = &self.planned.images;
        let is_assembled =
            planned.iter().all(|image| self.images.contains_key(&Image::sass(image.arch)));
        let images = planned.iter().map(|image| self.images.get(image).cloned());
        images.collect::<Option<_>>().filter(|_| is_assembled).map(Step::Pack)
    }

    /// The artifact, once cuobjdump has read it. Bare PTX is packed only for that.
    fn result(&self) -> Option<Digest> {
        let bare_ptx =
            self.images.iter().find(|(image, _)| image.code == Code::Ptx).map(|(_, ptx)| ptx);
        self.dumped.as_ref().and(self.artifact.as_ref().or(bare_ptx)).cloned()
    }
}
