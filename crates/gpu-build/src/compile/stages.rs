//! The jobs of a build: what each depends on, how the cache answers it, and how it is run.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use gpu_core::{
    Result, arch::Arch, config::Output, digest::Digest, flags::Effect, image::Image, join,
    plan::PlannedModule, receipt::BuildEvent, vars,
};
use gpu_host::{env, setup::Setup};

use super::{
    history::{Facts, History},
    memo::{Attempt, Memo, Product, Source},
    nvcc::{self, Made, Nvcc, Preview},
};
use crate::{cargo::Package, events};

#[derive(Debug, Clone)]
pub(super) enum Stage {
    /// The source to PTX for an arch, or with none to the module's whole artifact.
    Compile(Option<Arch>),
    /// This PTX to SASS.
    Assemble(Arch, Digest),
    /// The module's images, in its own order, to a fatbin that cuobjdump then reads.
    Pack(Vec<Digest>),
    /// cuobjdump reads this whole artifact.
    Judge(Digest),
}

pub(super) enum Done {
    Compiled(Attempt),
    Derived(Product),
    /// An input was missing from the cache, or damaged.
    Lost,
}

pub(super) struct Stages<'a> {
    pub(super) package: &'a Package,
    pub(super) setup: &'a Setup,
    pub(super) nvcc: &'a Nvcc<'a>,
    pub(super) memo: &'a Memo<'a>,
    pub(super) history: &'a History,
}

impl Stages<'_> {
    pub(super) fn cached(&self, module: &PlannedModule, stage: &Stage) -> Option<Done> {
        let facts = self.facts(module, stage);
        let Stage::Compile(arch) = stage else {
            return self.memo.product(&key(&facts)).map(Done::Derived);
        };
        let source = self.source(module, *arch, &facts);
        let mut attempts = self.memo.attempts(&source).into_iter();
        attempts.find(|it| self.memo.objection(&source, it).is_none()).map(Done::Compiled)
    }

    pub(super) fn run(&self, module: &PlannedModule, stage: &Stage) -> Result<Done> {
        let (job, facts) = (label(module, stage), self.facts(module, stage));
        let blob = |digest| self.memo.cache.blob(digest);
        let product = match stage {
            Stage::Compile(arch) => return self.compile(module, *arch, &job, &facts),
            Stage::Assemble(arch, ptx) => {
                let Some(ptx) = blob(ptx) else { return Ok(Done::Lost) };
                let reason = self.history.reason(&job, &facts);
                self.keep(
                    self.timed(&job, &facts, reason, || self.nvcc.assemble(module, *arch, &ptx))?,
                )?
            }
            Stage::Pack(images) => {
                let Some(images) = images.iter().map(blob).collect::<Option<Vec<_>>>() else {
                    return Ok(Done::Lost);
                };
                let fatbin = self.nvcc.pack(module, &images)?;
                let held = self.nvcc.judge(module, &fatbin)?;
                // cuobjdump cannot read bare PTX, which is packed only to be judged.
                let kept =
                    (module.output != Output::Ptx).then(|| self.memo.cache.put_blob(&fatbin));
                Product { content: kept.transpose()?, held, ..Product::default() }
            }
            Stage::Judge(artifact) => {
                let Some(artifact) = blob(artifact) else { return Ok(Done::Lost) };
                Product { held: self.nvcc.judge(module, &artifact)?, ..Product::default() }
            }
        };
        self.memo.cache.put_entry(&key(&facts), &product)?;
        Ok(Done::Derived(product))
    }

    fn compile(
        &self,
        module: &PlannedModule,
        arch: Option<Arch>,
        job: &str,
        facts: &Facts,
    ) -> Result<Done> {
        let source = self.source(module, arch, facts);
        let attempts = self.memo.attempts(&source);
        let start = SystemTime::now();
        let may_stop_early = !attempts.is_empty() && module.flags.effect == Effect::Known;
        let preview = may_stop_early.then(|| self.nvcc.preview(module, arch)).transpose()?;
        if let Some(Preview { text, diagnostics, .. }) = &preview {
            // A `#warning` leaves the code as it was.
            let is_same = |it: &&Attempt| {
                diagnostics.lines().all(|line| it.product.diagnostics.contains(line))
                    && self.memo.has_same_code(it, text)
            };
            if let Some(same) = attempts.iter().find(is_same) {
                return self
                    .memo
                    .record(&source, text, start, same.product.clone())
                    .map(Done::Compiled);
            }
        }
        let reason = attempts.first().and_then(|latest| self.memo.objection(&source, latest));
        let reason = reason.unwrap_or_else(|| self.history.reason(job, facts));
        let (made, text) =
            self.timed(job, facts, reason, || self.nvcc.compile(module, arch, preview))?;
        self.memo.record(&source, &text, start, self.keep(made)?).map(Done::Compiled)
    }

    fn timed<T>(
        &self,
        job: &str,
        facts: &Facts,
        reason: String,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        events::send(&BuildEvent::Started { job: job.to_owned(), reason });
        let start = Instant::now();
        let result = work().inspect(|_| self.history.record(job, facts, start.elapsed()));
        events::send(&BuildEvent::Finished { job: job.to_owned() });
        result
    }

    fn keep(&self, Made { product, diagnostics }: Made) -> Result<Product> {
        Ok(Product {
            content: Some(self.memo.cache.put_blob(&product)?),
            diagnostics,
            held: Vec::new(),
        })
    }

    /// How long the job and those that wait for it may take, to start the longest first.
    pub(super) fn estimate(&self, module: &PlannedModule, stage: &Stage) -> Duration {
        let past = |stage: &Stage| self.history.duration(&label(module, stage));
        // Typical of kernels that need no heavy templates.
        let by_size = || {
            let size = self.package.root.join(&module.source).metadata().map_or(0, |it| it.len());
            Duration::from_millis(500 + size / 10)
        };
        let assembly =
            |arch| past(&Stage::Assemble(arch, Digest::of(""))).unwrap_or_else(|| by_size() / 2);
        match stage {
            Stage::Compile(Some(arch)) => past(stage).unwrap_or_else(by_size) + assembly(*arch),
            Stage::Compile(None) => {
                past(stage).unwrap_or_else(|| by_size() * 2 * module.images.len() as u32)
            }
            Stage::Assemble(arch, _) => assembly(*arch),
            Stage::Pack(_) | Stage::Judge(_) => Duration::ZERO,
        }
    }

    /// What decides the stage's product, apart from what the preprocessor reads.
    fn facts(&self, module: &PlannedModule, stage: &Stage) -> Facts {
        let mut facts = vec![
            ("gpu-build", env!("CARGO_PKG_VERSION").to_owned()),
            ("the toolkit", self.setup.toolkit.facts.identity.clone()),
            ("a flag", module.flags.nvcc.join("\n")),
        ];
        let images = || format!("{} {}", module.output, join(&module.images, " "));
        match stage {
            Stage::Compile(arch) => {
                let is_positional = module.flags.effect == Effect::Positional;
                let variables = vars::HOST_COMPILER_INPUTS.map(env::text);
                facts.extend([
                    ("the host compiler", format!("{} {variables:?}", self.setup.host_compiler)),
                    ("the source", format!("{} {}", self.package.name, module.source)),
                    ("the folder", format!("{:?}", is_positional.then_some(&self.package.root))),
                    ("the target list", arch.map_or_else(images, |arch| arch.to_string())),
                ]);
            }
            Stage::Assemble(arch, ptx) => facts.push(("its PTX", format!("{arch} {ptx}"))),
            Stage::Pack(parts) => {
                facts.push(("an image", format!("{} {}", images(), join(parts, " "))))
            }
            Stage::Judge(artifact) => facts.push(("the artifact", artifact.to_string())),
        }
        facts
    }

    fn source(&self, module: &PlannedModule, arch: Option<Arch>, facts: &Facts) -> Source {
        let from_variables = vars::INCLUDE_PATHS.into_iter().flat_map(env::paths);
        let mut search_path = module.flags.search_path.clone();
        search_path.extend(from_variables.map(|it| it.to_string_lossy().into_owned()));
        let mut context = nvcc::preprocessor_options(module, arch);
        context.push(format!(
            "{:?} {:?}",
            self.setup.environment.root,
            vars::INCLUDE_PATHS.map(env::path)
        ));
        // The package's files are recorded as relative, which another checkout would take for its own.
        if search_path.iter().any(|folder| Path::new(folder).starts_with(&self.package.root)) {
            context.push(self.package.root.display().to_string());
        }
        Source { key: key(facts), context: Digest::of_all(context), search_path }
    }
}

fn key(facts: &Facts) -> Digest {
    Digest::of_all(facts.iter().flat_map(|(name, value)| [*name, value]))
}

fn label(module: &PlannedModule, stage: &Stage) -> String {
    let product = match stage {
        Stage::Compile(Some(arch)) => Image::ptx(*arch).to_string(),
        Stage::Assemble(arch, _) => arch.to_string(),
        _ => join(&module.images, " "),
    };
    format!("{} to {product}", module.source)
}
