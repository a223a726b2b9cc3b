//! Sets up the cache and the compilers for some calls, and runs them.

use std::{path::Path, sync::mpsc};

use gpu_cache::{
    disk::Cache,
    history::History,
    input::{Input, Subject},
    machine::MachineInputs,
    memo::{BlobCheck, Memo},
    observer::Observer,
    portable::PortablePaths,
    prune::CacheLimits,
    storage::Storage,
};
use gpu_core::{Error, Result, build_event::BuildEvent, config::Output, vars};
use gpu_host::scratch::Scratch;

use super::{
    memory::MemoryLedger,
    pipeline::{self, Compilation},
    steps::StepRunner,
};
use crate::{NvccCall, Toolchain, binutils, programs::nvcc::Nvcc};

/// Enough for all but the heaviest templates.
const JOB_MEMORY: u64 = 1 << 30;

/// How many compilers may run at once. A jobserver, where there is one, sets the number instead.
#[derive(Debug, Clone, Copy)]
pub enum Cores {
    Own(usize),
    /// The machine has this many, and other processes of the build use them too. So a second
    /// compiler starts only while one is idle.
    Shared(usize),
}

impl Cores {
    pub(super) fn count(self) -> usize {
        let (Self::Own(count) | Self::Shared(count)) = self;
        count
    }
}

/// Where and with what the calls run.
pub struct Session<'a> {
    /// Whose calls these are, such as a package. It is a part of each source's cache key.
    pub name: &'a str,
    pub toolchain: &'a Toolchain,
    pub paths: &'a PortablePaths,
    pub machine: &'a MachineInputs,
    /// nvcc runs in its root, which must have no links in it.
    pub observer: &'a Observer,
    /// Where temporary files go, if nvcc can be given that path.
    pub scratch_parent: &'a Path,
    /// A source under it has the same cache key wherever this folder is.
    pub generated_sources: Option<&'a Path>,
    /// The processes that name the same folder share the machine's memory.
    pub shared_folder: &'a Path,
    /// The bytes that one compiler may need.
    pub job_memory: Option<u64>,
    pub cores: Cores,
    pub on_event: &'a (dyn Fn(BuildEvent) + Sync),
}

impl Session<'_> {
    /// Runs the calls side by side, within this process's jobserver.
    pub fn compile(&self, calls: &[&NvccCall]) -> Result<Compilation> {
        self.run(calls, &[])
    }

    /// Goes on from PTX that exists already. Each call is one for that PTX alone.
    pub fn assemble(&self, calls: &[&NvccCall], ptx: &[Vec<u8>]) -> Result<Compilation> {
        self.run(calls, ptx)
    }

    fn run(&self, calls: &[&NvccCall], ptx: &[Vec<u8>]) -> Result<Compilation> {
        let scratch = Scratch::new(self.scratch_parent)?;
        let limits = CacheLimits::from_env()?;

        let cache = Cache::locate(self.paths.store());
        let in_use = cache.as_ref().map(Cache::enter).transpose();
        let storage =
            Storage::new(cache.clone().filter(|_| in_use.is_ok()), Cache::at(scratch.path()));
        let temporary_storage = Storage::new(None, Cache::at(scratch.path()));
        let history = History::load(&storage, self.name);
        let (sender, nvcc_warnings) = mpsc::channel();
        let nvcc = Nvcc::new(
            self.observer.root(),
            self.paths.project(),
            self.toolchain,
            &scratch,
            sender,
        )?;
        let job_memory = self.job_memory.unwrap_or(JOB_MEMORY).max(1);
        let memory = MemoryLedger::new(self.shared_folder, job_memory, self.cores);
        // These are looked at first, so that an edit during the compile shows as a change.
        let (mut inputs, mut warnings) = self.untracked_inputs(calls);
        if calls.iter().any(|call| call.output == Output::Static) {
            inputs.extend(binutils::versions(self.observer));
        }

        let run = |blob_check| {
            let memo = |storage| Memo::new(storage, self.observer, self.paths, blob_check);
            let runner = StepRunner {
                session: self,
                nvcc: &nvcc,
                memo: memo(&storage),
                temporary_memo: memo(&temporary_storage),
                history: &history,
                memory: &memory,
            };
            pipeline::run(&runner, calls, ptx)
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
            Error::machine("files in the compile cache were deleted or damaged during the build")
                .hint(format!("build again, or set {}=off", vars::CACHE))
        })?;
        inputs.extend(compiled.inputs);
        warnings.extend(nvcc_warnings.try_iter());
        Ok(Compilation { inputs, warnings, ..compiled })
    }

    /// What flags name that the cache cannot follow, with a warning for each.
    fn untracked_inputs(&self, calls: &[&NvccCall]) -> (Vec<Input>, Vec<String>) {
        let root = self.observer.root();
        let (mut inputs, mut warnings) = (Vec::new(), Vec::new());
        for call in calls.iter().flat_map(|call| call.source_calls()) {
            for untracked in call.flags.untracked_inputs(|path| root.join(path).exists()) {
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
