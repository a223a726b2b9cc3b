//! Sets up the cache and the compilers for one crate, and runs its plan.

use gpu_cache::{
    disk::Cache,
    history::History,
    input::{Input, Subject},
    machine::MachineInputs,
    memo::{BlobCheck, Memo},
    observer::Observer,
    prune::CacheLimits,
    storage::Storage,
};
use gpu_core::{Error, Result, vars};
use gpu_host::{files, scratch::Scratch, setup::Setup};

use super::{
    memory::MemoryLedger,
    pipeline::{self, CompiledCrate},
    steps::StepRunner,
};
use crate::{nvcc::programs::Nvcc, plan::modules::BuildPlan, situation::Situation};

/// Enough for all but the heaviest templates.
const JOB_MEMORY: u64 = 1 << 30;

pub(crate) struct Session<'a> {
    pub(crate) situation: &'a Situation,
    pub(crate) setup: &'a Setup,
    pub(crate) machine: &'a MachineInputs,
    pub(crate) observer: &'a Observer,
}

impl Session<'_> {
    pub(crate) fn compile(&self, plan: &BuildPlan) -> Result<CompiledCrate> {
        let Situation { package, config, .. } = self.situation;
        let scratch_parent = package.out_dir.join(".scratch");
        // A build that was killed leaves its folder behind, and perhaps a compiler still in it.
        let _ = files::remove(&scratch_parent);
        let scratch = Scratch::new(&scratch_parent)?;
        let limits = CacheLimits::of_user()?;

        let cache = Cache::locate(&self.setup.store);
        let in_use = cache.as_ref().map(Cache::enter).transpose();
        let storage =
            Storage::new(cache.clone().filter(|_| in_use.is_ok()), Cache::at(scratch.path()));
        let temporary_storage = Storage::new(None, Cache::at(scratch.path()));
        let history = History::load(&storage, &package.name);
        let nvcc = Nvcc::new(&package.root, self.setup, &scratch)?;
        let job_memory = config.job_memory.map_or(JOB_MEMORY, |size| size.0.max(1));
        let memory = MemoryLedger::new(&package.out_dir, job_memory);
        // These are looked at first, so that an edit during the compile shows as a change.
        let (mut inputs, mut warnings) = self.untracked_inputs(plan);

        let run = |blob_check| {
            let runner = StepRunner {
                package,
                setup: self.setup,
                machine: self.machine,
                nvcc: &nvcc,
                memo: Memo::new(&storage, self.observer, &self.setup.store, blob_check),
                temporary_memo: Memo::new(
                    &temporary_storage,
                    self.observer,
                    &self.setup.store,
                    blob_check,
                ),
                history: &history,
                memory: &memory,
            };
            pipeline::run(&runner, plan)
        };
        // The first round takes the cache's files on trust until it needs them. If one turns out
        // damaged, the second checks each as it goes, and makes the bad ones again.
        let results = match run(BlobCheck::Exists) {
            Ok(None) => run(BlobCheck::HasItsDigest),
            results => results,
        };

        let cache_failure = in_use.as_ref().err().or(storage.write_failure());
        warnings.extend(
            cache_failure.map(|error| format!("building without the cache: {}", error.message)),
        );
        if history.has_any_job_run() {
            history.save(&storage);
            drop(in_use);
            cache.iter().for_each(|cache| cache.trim(&limits));
        }
        let compiled = results?.ok_or_else(|| {
            Error::machine("files vanish from the compile cache")
                .hint(format!("build again, or set {}=off", vars::CACHE))
        })?;
        inputs.extend(compiled.inputs);
        Ok(CompiledCrate { inputs, warnings, ..compiled })
    }

    /// What flags name that the cache cannot follow, with a warning for each.
    fn untracked_inputs(&self, plan: &BuildPlan) -> (Vec<Input>, Vec<String>) {
        let root = &self.situation.package.root;
        let (mut inputs, mut warnings) = (Vec::new(), Vec::new());
        for module in plan.compiled_modules() {
            for untracked in module.flags.untracked_inputs(|path| root.join(path).exists()) {
                let what = untracked.path.unwrap_or("this machine's processor");
                warnings.push(format!(
                    "the cache is off for sources with `{}`, which depends on {what}",
                    untracked.flag
                ));
                if let Some(path) = untracked.path {
                    // It may not be there yet, and then may become either a folder or a file.
                    if !root.join(path).is_file() {
                        inputs.push(self.observer.observe(Subject::HeadersUnder(path.to_owned())));
                    }
                    if !root.join(path).is_dir() {
                        inputs.push(self.observer.observe(Subject::File(path.to_owned())));
                    }
                }
            }
        }
        (inputs, warnings)
    }
}
