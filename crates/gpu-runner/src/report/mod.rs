//! What a run did, as far as it got. The other files here are views of it.

mod checks;
pub mod github;
mod json;
mod junit;
mod result;
pub mod table;
mod text;

use std::{collections::BTreeSet, path::Path};

use gpu_core::{Error, machine::Gpu, version::Version};
use gpu_sanitizer::{SanitizerOutcome, SuppressionCount};
use serde::{Deserialize, Serialize};

pub(crate) use self::result::{CodeKind, Sanitized, Status, TestResult};
use crate::{RunRequest, Suite, watch::coverage::KernelCoverage};

/// Its serde form travels back from a remote. Users get [`Self::json`].
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub(crate) suite: Suite,
    pub(crate) is_watched: bool,
    /// The CUDA release that the driver supports.
    pub(crate) driver: Option<Version>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) loads: Vec<GpuLoad>,
    pub(crate) results: Vec<TestResult>,
    pub(crate) ignored: usize,
    pub(crate) not_run: Vec<NotRun>,
    /// Of the tests that passed. `None` if it was not counted.
    pub(crate) coverage: Option<KernelCoverage>,
    pub(crate) suppressions: Vec<SuppressionCount>,
    pub(crate) mpi: Option<MpiExchange>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GpuLoad {
    pub(crate) gpu: usize,
    pub(crate) modules: usize,
    pub(crate) kernels: usize,
    pub(crate) seconds: f64,
}

/// A test that `cargo test` would run, and that this run cannot.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NotRun {
    pub(crate) program: String,
    pub(crate) test: String,
    pub(crate) reason: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MpiExchange {
    pub(crate) implementation: String,
    /// Whether MPI was given device pointers. If not, buffers were staged through host memory.
    pub(crate) device_pointers: bool,
    pub(crate) error: Option<Error>,
    pub(crate) seconds: f64,
}

impl Report {
    pub fn new(request: &RunRequest) -> Self {
        Self {
            suite: request.suite.clone(),
            is_watched: request.watches_launches,
            driver: None,
            gpus: Vec::new(),
            loads: Vec::new(),
            results: Vec::new(),
            ignored: 0,
            not_run: Vec::new(),
            coverage: None,
            suppressions: Vec::new(),
            mpi: None,
        }
    }

    pub(crate) fn add(&mut self, result: TestResult) {
        if let (Some(coverage), Status::Passed { .. }) = (&mut self.coverage, &result.status) {
            result.launches.iter().for_each(|launches| coverage.add(launches));
        }
        self.results.push(result);
    }

    /// Each is listed once, however many GPUs there are.
    pub(crate) fn add_not_run(&mut self, tests: &[NotRun]) {
        self.not_run.retain(|test| !tests.contains(test));
        self.not_run.extend_from_slice(tests);
    }

    pub(crate) fn passes(&self) -> impl Iterator<Item = &TestResult> {
        self.results.iter().filter(|result| matches!(result.status, Status::Passed { .. }))
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = (&TestResult, &Error)> {
        self.results.iter().filter_map(|result| Some((result, result.status.error()?)))
    }

    pub(crate) fn outcomes(&self) -> impl Iterator<Item = &SanitizerOutcome> {
        self.results.iter().filter_map(|result| Some(&result.sanitized.as_ref()?.outcome))
    }

    /// The functions of device code, by their names in the source, whose findings lack a line.
    pub fn functions_without_lines(&self) -> BTreeSet<&str> {
        let sanitized = self.results.iter().flat_map(|result| &result.sanitized);
        sanitized.flat_map(Sanitized::functions_without_lines).collect()
    }

    /// Takes over the sanitizer's logs that a run on a remote left in `from`.
    pub fn adopt_logs(&mut self, from: &Path, to: &Path) -> std::io::Result<()> {
        for log in self.results.iter_mut().filter_map(|it| it.sanitized.as_mut()?.log.as_mut()) {
            let name = log.file_name().unwrap_or_default().to_owned();
            fs_err::create_dir_all(to)?;
            *log = to.join(&name);
            fs_err::copy(from.join(name), &log)?;
        }
        Ok(())
    }
}

impl MpiExchange {
    fn route(&self) -> &'static str {
        if self.device_pointers { "with device pointers" } else { "staged through the host" }
    }
}
