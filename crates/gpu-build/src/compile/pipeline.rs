//! Leads each module through its stages, starting a job as soon as its inputs exist.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{
    Result, config::Output, digest::Digest, flags::Effect, image::Image, plan::PlannedModule,
    receipt::BuildEvent,
};

use super::{
    Compiled, Results,
    memo::{Attempt, Product},
    pool::{self, Queue},
    stages::{Done, Stage, Stages},
};
use crate::events;

/// A module's index, and a stage of it.
type Job = (usize, Stage);

/// What a module has so far.
#[derive(Default)]
struct Progress {
    attempts: Vec<Attempt>,
    /// The PTX of each arch is here, also where only its SASS is wanted.
    images: BTreeMap<Image, Digest>,
    whole: Option<Digest>,
    diagnostics: BTreeSet<String>,
    judged: Option<Product>,
}

struct Pipeline<'a> {
    stages: &'a Stages<'a>,
    modules: &'a [PlannedModule],
    progress: Vec<Progress>,
    done: usize,
}

/// `None` if the cache turned out to have lost a file.
pub(super) fn run(
    stages: &Stages<'_>,
    modules: &[PlannedModule],
    most_jobs: usize,
) -> Result<Option<Results>> {
    let progress = modules.iter().map(|_| Progress::default()).collect();
    let mut pipeline = Pipeline { stages, modules, progress, done: 0 };
    let mut queue = Queue::default();
    for (index, module) in modules.iter().enumerate() {
        first_stages(module, stages.nvcc.launcher.is_some())
            .into_iter()
            .for_each(|it| pipeline.start((index, it), &mut queue));
    }
    pool::run(
        queue,
        most_jobs,
        |(index, stage)| stages.run(&modules[*index], stage),
        |job, done, queue| pipeline.finish(job, done, queue),
    )?;
    Ok(pipeline.results())
}

/// A launcher sees whole calls, as it would under any other build tool.
fn first_stages(module: &PlannedModule, has_launcher: bool) -> Vec<Stage> {
    let is_whole = match module.output {
        Output::Static => true,
        Output::Fatbin => has_launcher || module.flags.effect != Effect::Known,
        Output::Ptx => false,
    };
    let archs = module.images.iter().map(|image| (!is_whole).then_some(image.arch));
    BTreeSet::from_iter(archs).into_iter().map(Stage::Compile).collect()
}

impl Pipeline<'_> {
    fn start(&mut self, (index, stage): Job, queue: &mut Queue<Job>) {
        let module = &self.modules[index];
        match self.stages.cached(module, &stage) {
            Some(done) => self.finish((index, stage), done, queue),
            None => queue.push(self.stages.estimate(module, &stage), (index, stage)),
        }
    }

    fn finish(&mut self, (index, stage): Job, done: Done, queue: &mut Queue<Job>) {
        let (module, progress) = (&self.modules[index], &mut self.progress[index]);
        let product = match done {
            Done::Compiled(attempt) => {
                progress.attempts.push(attempt.clone());
                attempt.product
            }
            Done::Derived(product) => product,
            Done::Lost => return,
        };
        progress.diagnostics.extend(Some(product.diagnostics.clone()).filter(|it| !it.is_empty()));
        let next = match (stage, product.content.clone()) {
            (Stage::Compile(None), Some(artifact)) => {
                progress.whole = Some(artifact.clone());
                Some(Stage::Judge(artifact))
            }
            (Stage::Compile(Some(arch)), Some(ptx)) => {
                progress.images.insert(Image::ptx(arch), ptx.clone());
                let wants_sass = module.images.contains(&Image::sass(arch));
                if wants_sass { Some(Stage::Assemble(arch, ptx)) } else { progress.packing(module) }
            }
            (Stage::Assemble(arch, _), Some(sass)) => {
                progress.images.insert(Image::sass(arch), sass);
                progress.packing(module)
            }
            _ => {
                progress.judged = Some(product);
                self.done += 1;
                let package = self.stages.package.name.clone();
                events::send(&BuildEvent::Progress {
                    package,
                    done: self.done,
                    total: self.modules.len(),
                });
                None
            }
        };
        next.into_iter().for_each(|stage| self.start((index, stage), queue));
    }

    fn results(self) -> Option<Results> {
        let memo = self.stages.memo;
        let inputs = memo.inputs(self.progress.iter().flat_map(|it| &it.attempts));
        let results = self.progress.into_iter().map(|mut progress| {
            let judged = progress.judged?;
            let bare_ptx = progress.images.pop_first().map(|(_, ptx)| ptx);
            let digest = judged.content.or(progress.whole).or(bare_ptx)?;
            Some(Compiled {
                artifact: memo.cache.blob(&digest)?,
                digest,
                held: judged.held,
                diagnostics: progress.diagnostics.into_iter().collect(),
            })
        });
        Some(Results { modules: results.collect::<Option<_>>()?, inputs })
    }
}

impl Progress {
    /// The last stage, once every image is there.
    fn packing(&self, module: &PlannedModule) -> Option<Stage> {
        let images = module.images.iter().map(|image| self.images.get(image).cloned());
        images.collect::<Option<_>>().map(Stage::Pack)
    }
}
