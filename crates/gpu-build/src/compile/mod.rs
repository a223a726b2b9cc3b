//! Turns modules into artifacts, running only the compilers that the cache cannot stand in for.
//!
//! A fatbin is made in stages, so that they run side by side and are cached apart: a source
//! becomes PTX for each arch, PTX becomes SASS, and the images are packed. A static library's
//! object, or anything with flags that we do not know, is one plain nvcc call.

mod history;
mod memo;
mod nvcc;
mod pipeline;
mod pool;
mod rivals;
mod stages;

use gpu_core::{
    Error, Result, digest::Digest, dump::DumpedImage, plan::PlannedModule, receipt::Input,
};
use gpu_host::{
    cache::{Cache, Limits},
    files,
    inputs::Inputs,
    memory,
    scratch::Scratch,
    setup::Setup,
};

use self::{history::History, memo::Memo, nvcc::Nvcc, stages::Stages};
use crate::{Build, cargo};

/// Enough for all but the heaviest templates.
const JOB_MEMORY: u64 = 1 << 30;

pub(crate) struct Compiled {
    pub(crate) artifact: Vec<u8>,
    pub(crate) digest: Digest,
    /// What cuobjdump found in it.
    pub(crate) held: Vec<DumpedImage>,
    pub(crate) diagnostics: Vec<String>,
}

pub(crate) struct Results {
    /// In the plan's order.
    pub(crate) modules: Vec<Compiled>,
    /// All that the compilers read, or would have.
    pub(crate) inputs: Vec<Input>,
}

pub(crate) fn all(
    build: &Build,
    setup: &Setup,
    modules: &[PlannedModule],
    seen: &Inputs,
) -> Result<Results> {
    let Build { package, situation, .. } = build;
    let scratch_parent = package.out_dir.join(".scratch");
    // A build that was killed leaves its folder behind, and perhaps a compiler still in it.
    let _ = files::remove(&scratch_parent);
    let scratch = Scratch::new(&scratch_parent)?;
    let shared = situation.store.as_ref().and_then(Cache::locate).and_then(|cache| {
        let warn = |error: &Error| {
            cargo::tell("warning", format!("building without the cache: {}", error.message))
        };
        Some((cache.enter().inspect_err(warn).ok()?, cache))
    });
    // Stages hand their products on through the cache, so there has to be one.
    let (in_use, cache) =
        shared.map_or_else(|| (None, Cache::at(scratch.path())), |it| (Some(it.0), it.1));
    let bound = Limits::of_user()?;

    let nvcc = Nvcc::new(&package.root, setup, &scratch)?;
    let history = History::load(&cache, &package.name);
    let job_memory = situation.config.job_memory.map_or(JOB_MEMORY, |size| size.0.max(1));
    let most_jobs =
        memory::available().map_or(usize::MAX, |free| (free / job_memory).max(1) as usize);

    // The first round takes the cache's files on trust until it needs them. If one turns out
    // damaged, the second checks each as it goes, and makes the bad ones again.
    let mut outcome = Ok(None);
    for is_wary in [false, true] {
        let memo = Memo::new(&cache, seen, is_wary);
        let stages = Stages { package, setup, nvcc: &nvcc, memo: &memo, history: &history };
        outcome = pipeline::run(&stages, modules, most_jobs);
        if !matches!(outcome, Ok(None)) {
            break;
        }
    }
    if history.save(&cache) {
        drop(in_use);
        cache.trim(&bound);
    }
    outcome?.ok_or_else(|| {
        Error::machine(format!("files vanish from {}", cache.root().display()))
            .hint("build again, or set CARGO_GPU_CACHE=off")
    })
}
