//! Leads each call through its steps, starting a job as soon as its inputs exist.

use std::collections::{BTreeMap, BTreeSet};

use gpu_cache::{
    input::{Input, Subject},
    preprocessed::HeaderKind,
    record::{Attempt, Product, ResultName},
};
use gpu_core::{
    Result, arch::Arch, build_event::BuildEvent, config::Output, digest::Digest, dump::DumpedImage,
    resources::KernelResources,
};
use gpu_host::pool::{Pool, Queue};

use super::{
    call_state::{CallState, Route},
    steps::{Step, StepResult, StepRunner},
};
use crate::{NvccCall, programs::pass::SourcePass};

pub struct CallOutput {
    pub artifact: Vec<u8>,
    pub digest: Digest,
    /// What cuobjdump found in it, for a call from a manifest.
    pub images: Vec<DumpedImage>,
    pub resources: Vec<KernelResources>,
    /// What ptxas made of the PTX that has no SASS beside it.
    pub trial_cubins: Vec<(Arch, Vec<u8>)>,
    /// Empty unless the call keeps them.
    pub declarations: String,
    /// The files that the preprocessor read, or looked for, by a relative path.
    pub own_files: BTreeSet<String>,
    /// For a call from a command line: the source, and each header that it included.
    pub files_read: BTreeMap<String, HeaderKind>,
    pub diagnostics: Vec<String>,
}

pub struct Compilation {
    /// In the order of the calls.
    pub outputs: Vec<CallOutput>,
    /// All that the compilers read, or would have.
    pub inputs: Vec<Input>,
    /// What was taken from the cache, or put there.
    pub results: Vec<ResultName>,
    pub warnings: Vec<String>,
}

/// One step of the call with this index.
struct QueuedStep {
    index: usize,
    step: Step,
}

struct Pipeline<'a> {
    runner: &'a StepRunner<'a>,
    states: Vec<CallState<'a>>,
    /// For each call.
    attempts: Vec<Vec<Attempt>>,
    has_lost_a_blob: bool,
}

/// `ptx` is empty, or has the PTX that each call starts from in place of its source.
/// Gives `None` if the cache turned out to have lost a file.
pub(super) fn run<'a>(
    runner: &'a StepRunner<'a>,
    calls: &[&'a NvccCall],
    ptx: &[Vec<u8>],
) -> Result<Option<Compilation>> {
    let compiled = Vec::from_iter(calls.iter().flat_map(|call| call.source_calls()));
    let linked = calls.iter().copied().filter(|call| !call.parts.is_empty());
    let all: Vec<_> = compiled.iter().copied().chain(linked).collect();
    let mut pipeline = Pipeline {
        runner,
        states: all.iter().map(|call| CallState::new(call, route(runner, call))).collect(),
        attempts: vec![Vec::new(); all.len()],
        has_lost_a_blob: false,
    };

    let mut queue = Queue::default();
    for (index, call) in compiled.iter().enumerate() {
        if let Some(text) = ptx.get(index) {
            let step = Step::Compile(SourcePass::Device(call.images[0].arch));
            let content = Some(runner.memo.storage.put_blob(text)?);
            let given = StepResult::Derived(Product { content, ..Product::default() });
            pipeline.finish(QueuedStep { index, step }, given, &mut queue);
            continue;
        }
        for step in pipeline.states[index].first_steps() {
            pipeline.start(QueuedStep { index, step }, &mut queue);
        }
    }
    Pool::from_jobserver(runner.session.cores.count(), runner.memory.most_jobs())?.run(
        queue,
        |job, threads| runner.run(all[job.index], &job.step, threads),
        |job, result, queue| pipeline.finish(job, result, queue),
    )?;
    Ok(pipeline.results(calls))
}

/// A compiler launcher sees whole calls, as it would under any other build tool.
fn route(runner: &StepRunner<'_>, call: &NvccCall) -> Route {
    let wants_one_call =
        runner.nvcc.compiler_launcher.is_some() || call.flags.effect.needs_one_call;
    let is_one_call = wants_one_call && call.output != Output::Ptx || call.is_host_code();
    if is_one_call { Route::OneCall } else { Route::Stages }
}

impl Pipeline<'_> {
    fn start(&mut self, job: QueuedStep, queue: &mut Queue<QueuedStep>) {
        let call = self.states[job.index].call;
        match self.runner.cached(call, &job.step) {
            Some(result) => self.finish(job, result, queue),
            None => queue.push(self.runner.demand(call, &job.step), job),
        }
    }

    fn finish(&mut self, job: QueuedStep, result: StepResult, queue: &mut Queue<QueuedStep>) {
        let QueuedStep { index, step } = job;
        let product = match result {
            StepResult::Compiled(attempt) => {
                self.attempts[index].push(attempt.clone());
                attempt.product
            }
            StepResult::Derived(product) => product,
            StepResult::InputLost => {
                self.has_lost_a_blob = true;
                return;
            }
        };
        let is_last = matches!(step, Step::Pack { .. } | Step::Dump(_))
            || self.states[index].call.is_host_code();
        let mut next =
            self.states[index].advance(step, product).map(|step| QueuedStep { index, step });
        if is_last {
            self.report_progress();
            next = self.device_link_after(index);
        }
        if let Some(job) = next {
            self.start(job, queue);
        }
    }

    /// The step that links the call which this one is the last part of.
    fn device_link_after(&self, finished: usize) -> Option<QueuedStep> {
        let is_finished = |part: &NvccCall| self.index_of(part) == Some(finished);
        let index =
            self.states.iter().position(|state| state.call.parts.iter().any(is_finished))?;
        let parts = self.states[index].call.parts.iter();
        let artifacts = parts.map(|part| self.states[self.index_of(part)?].result().cloned());
        Some(QueuedStep { index, step: Step::DeviceLink(artifacts.collect::<Option<_>>()?) })
    }

    fn index_of(&self, call: &NvccCall) -> Option<usize> {
        self.states.iter().position(|state| std::ptr::eq(state.call, call))
    }

    fn report_progress(&self) {
        (self.runner.session.on_event)(BuildEvent::Progress {
            package: self.runner.session.name.to_owned(),
            done: self.states.iter().filter(|state| state.dumped.is_some()).count(),
            total: self.states.len(),
        });
    }

    fn results(&self, calls: &[&NvccCall]) -> Option<Compilation> {
        let outputs = calls.iter().map(|call| self.compiled(call));
        let compiled = Compilation {
            outputs: outputs.collect::<Option<_>>()?,
            inputs: self.runner.memo.current_inputs(&self.attempts.concat())?,
            results: self.runner.memo.used(),
            warnings: Vec::new(),
        };
        (!self.has_lost_a_blob).then_some(compiled)
    }

    fn compiled(&self, call: &NvccCall) -> Option<CallOutput> {
        let blob = |digest: &Digest| self.runner.memo.storage.blob(digest);
        let own = self.index_of(call)?;
        let parts = Vec::from_iter(call.parts.iter().filter_map(|part| self.index_of(part)));
        let with_parts = || parts.iter().copied().chain([own]);
        let state = &self.states[own];

        let mut resources = state.resources.clone();
        if !parts.is_empty() {
            let part_reports =
                Vec::from_iter(parts.iter().map(|part| &self.states[*part].resources));
            resources = resources.completed_from(&part_reports);
        }
        resources.kernels.sort_by_key(|kernel| kernel.arch);
        let declarations =
            with_parts().flat_map(|index| &self.states[index].declarations).map(blob);
        let inputs = with_parts()
            .flat_map(|index| &self.attempts[index])
            .flat_map(|attempt| &attempt.package_inputs);
        let own_files = inputs.filter_map(|input| match &input.subject {
            Subject::File(path) => Some(path.clone()),
            _ => None,
        });
        let trial_cubins = state.trial_cubins().map(|(arch, cubin)| Some((arch, blob(cubin)?)));
        let attempts_to_list = if call.is_from_manifest() { &[][..] } else { &self.attempts[own] };
        Some(CallOutput {
            artifact: blob(state.result()?)?,
            digest: state.result()?.clone(),
            images: state.dumped.clone()?,
            resources: resources.kernels,
            trial_cubins: trial_cubins.collect::<Option<_>>()?,
            declarations: String::from_utf8(declarations.collect::<Option<Vec<_>>>()?.concat())
                .ok()?,
            own_files: own_files.collect(),
            files_read: self.runner.memo.files_read(attempts_to_list)?,
            diagnostics: with_parts()
                .flat_map(|index| &self.states[index].diagnostics)
                .map(|said| self.runner.session.paths.with_project(said))
                .collect(),
        })
    }
}
