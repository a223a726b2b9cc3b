//! Leads each module through its steps, starting a job as soon as its inputs exist.

use std::collections::BTreeSet;

use gpu_cache::{
    input::{Input, Subject},
    record::{Attempt, ResultName},
};
use gpu_core::{
    Result, arch::Arch, build_event::BuildEvent, config::Output, digest::Digest, dump::DumpedImage,
    resources::KernelResources,
};
use gpu_host::pool::{Pool, Queue};

use super::{
    module_state::{ModuleState, Route},
    steps::{Step, StepResult, StepRunner},
};
use crate::{
    events,
    plan::modules::{BuildPlan, PlannedModule},
};

pub(crate) struct CompiledModule {
    pub(crate) artifact: Vec<u8>,
    pub(crate) digest: Digest,
    /// What cuobjdump found in it.
    pub(crate) images: Vec<DumpedImage>,
    pub(crate) resources: Vec<KernelResources>,
    /// What ptxas made of the PTX that has no SASS beside it.
    pub(crate) trial_cubins: Vec<(Arch, Vec<u8>)>,
    /// Empty unless it has launchers.
    pub(crate) declarations: String,
    /// The files that the preprocessor read, or looked for, by a relative path.
    pub(crate) own_files: BTreeSet<String>,
    pub(crate) diagnostics: Vec<String>,
}

pub(crate) struct CompiledCrate {
    /// In the plan's order.
    pub(crate) modules: Vec<CompiledModule>,
    /// All that the compilers read, or would have.
    pub(crate) inputs: Vec<Input>,
    /// What was taken from the cache, or put there.
    pub(crate) results: Vec<ResultName>,
    pub(crate) warnings: Vec<String>,
}

/// One step of the module with this index.
struct QueuedStep {
    module: usize,
    step: Step,
}

struct Pipeline<'a> {
    runner: &'a StepRunner<'a>,
    modules: Vec<ModuleState<'a>>,
    /// For each module.
    attempts: Vec<Vec<Attempt>>,
    has_lost_a_blob: bool,
}

/// `None` if the cache turned out to have lost a file.
pub(super) fn run<'a>(
    runner: &'a StepRunner<'a>,
    plan: &'a BuildPlan,
) -> Result<Option<CompiledCrate>> {
    let compiled = plan.compiled_modules();
    let linked = plan.modules.iter().filter(|module| !module.parts.is_empty());
    let all: Vec<_> = compiled.iter().copied().chain(linked).collect();
    let mut pipeline = Pipeline {
        runner,
        modules: all
            .iter()
            .map(|planned| ModuleState::new(planned, route(runner, planned)))
            .collect(),
        attempts: vec![Vec::new(); all.len()],
        has_lost_a_blob: false,
    };

    let mut queue = Queue::default();
    for module in 0..compiled.len() {
        for step in pipeline.modules[module].first_steps() {
            pipeline.start(QueuedStep { module, step }, &mut queue);
        }
    }
    Pool::of_cargo(runner.memory.most_jobs())?.run(
        queue,
        |job, threads| runner.run(all[job.module], &job.step, threads),
        |job, result, queue| pipeline.finish(job, result, queue),
    )?;
    Ok(pipeline.results(plan))
}

/// A compiler launcher sees whole calls, as it would under any other build tool.
fn route(runner: &StepRunner<'_>, module: &PlannedModule) -> Route {
    let wants_one_call =
        runner.nvcc.compiler_launcher.is_some() || module.flags.effect.needs_one_call;
    if wants_one_call && module.output != Output::Ptx { Route::OneCall } else { Route::Stages }
}

impl Pipeline<'_> {
    fn start(&mut self, job: QueuedStep, queue: &mut Queue<QueuedStep>) {
        let planned = self.modules[job.module].planned;
        match self.runner.cached(planned, &job.step) {
            Some(result) => self.finish(job, result, queue),
            None => queue.push(self.runner.demand(planned, &job.step), job),
        }
    }

    fn finish(&mut self, job: QueuedStep, result: StepResult, queue: &mut Queue<QueuedStep>) {
        let QueuedStep { module, step } = job;
        let product = match result {
            StepResult::Compiled(attempt) => {
                self.attempts[module].push(attempt.clone());
                attempt.product
            }
            StepResult::Derived(product) => product,
            StepResult::InputLost => {
                self.has_lost_a_blob = true;
                return;
            }
        };
        let is_last = matches!(step, Step::Pack { .. } | Step::Dump(_));
        let mut next =
            self.modules[module].advance(step, product).map(|step| QueuedStep { module, step });
        if is_last {
            self.report_progress();
            next = self.device_link_after(module);
        }
        if let Some(job) = next {
            self.start(job, queue);
        }
    }

    /// The step that links the module which this one is the last part of.
    fn device_link_after(&self, finished: usize) -> Option<QueuedStep> {
        let is_finished = |part: &PlannedModule| self.index_of(part) == Some(finished);
        let module =
            self.modules.iter().position(|state| state.planned.parts.iter().any(is_finished))?;
        let parts = self.modules[module].planned.parts.iter();
        let artifacts = parts.map(|part| self.modules[self.index_of(part)?].result().cloned());
        Some(QueuedStep { module, step: Step::DeviceLink(artifacts.collect::<Option<_>>()?) })
    }

    fn index_of(&self, planned: &PlannedModule) -> Option<usize> {
        self.modules.iter().position(|state| std::ptr::eq(state.planned, planned))
    }

    fn report_progress(&self) {
        events::send(&BuildEvent::Progress {
            package: self.runner.package.name.clone(),
            done: self.modules.iter().filter(|state| state.dumped.is_some()).count(),
            total: self.modules.len(),
        });
    }

    fn results(&self, plan: &BuildPlan) -> Option<CompiledCrate> {
        let modules = plan.modules.iter().map(|planned| self.compiled(planned));
        let compiled = CompiledCrate {
            modules: modules.collect::<Option<_>>()?,
            inputs: self.runner.memo.inputs_of(&self.attempts.concat())?,
            results: self.runner.memo.used(),
            warnings: Vec::new(),
        };
        (!self.has_lost_a_blob).then_some(compiled)
    }

    fn compiled(&self, planned: &PlannedModule) -> Option<CompiledModule> {
        let blob = |digest: &Digest| self.runner.memo.storage.blob(digest);
        let own = self.index_of(planned)?;
        let parts = Vec::from_iter(planned.parts.iter().filter_map(|part| self.index_of(part)));
        let with_parts = || parts.iter().copied().chain([own]);
        let state = &self.modules[own];

        let mut resources = state.resources.clone();
        if !parts.is_empty() {
            let of_parts = Vec::from_iter(parts.iter().map(|part| &self.modules[*part].resources));
            resources = resources.with_spills_of(&of_parts);
        }
        resources.kernels.sort_by_key(|kernel| kernel.arch);
        let declarations =
            with_parts().flat_map(|index| &self.modules[index].declarations).map(blob);
        let inputs = with_parts()
            .flat_map(|index| &self.attempts[index])
            .flat_map(|attempt| &attempt.package_inputs);
        let own_files = inputs.filter_map(|input| match &input.subject {
            Subject::File(path) => Some(path.clone()),
            _ => None,
        });
        let trial_cubins = state.trial_cubins().map(|(arch, cubin)| Some((arch, blob(cubin)?)));
        Some(CompiledModule {
            artifact: blob(state.result()?)?,
            digest: state.result()?.clone(),
            images: state.dumped.clone()?,
            resources: resources.kernels,
            trial_cubins: trial_cubins.collect::<Option<_>>()?,
            declarations: String::from_utf8(declarations.collect::<Option<Vec<_>>>()?.concat())
                .ok()?,
            own_files: own_files.collect(),
            diagnostics: with_parts()
                .flat_map(|index| self.modules[index].diagnostics.clone())
                .collect(),
        })
    }
}
