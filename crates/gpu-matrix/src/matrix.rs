//! Multiplies the config and the lock out into bundles to build and jobs to run.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{
    Error, Result,
    arch::Sm,
    config::policy_key,
    count, join,
    lock::{self, Lock},
    target,
    vars::RUNPOD_KEY,
    version::Version,
};
use itertools::{Itertools, iproduct};
use serde::Serialize;

use crate::{
    bundle::{self, PlannedBundle},
    config::{CiRunner, CiSuite, Exclusion, JobsEntry, MatrixConfig, TextLine},
};

/// GitHub's limit for one run of a workflow.
const MOST_JOBS: usize = 256;
/// The jobs `check` and `result`, which every workflow has.
const FIXED_JOBS: usize = 2;

/// Everything that CI does for a workspace. It serialises as the document behind `--json`.
#[derive(Debug, Serialize)]
pub struct Matrix {
    /// There is at least one.
    pub(crate) bundles: Vec<PlannedBundle>,
    pub(crate) jobs: Vec<GpuJob>,
    /// Whether a job has to install libraries before it runs.
    pub(crate) pins_libraries: bool,
    notes: Vec<String>,
    #[serde(skip)]
    pub(crate) default_toolkit: Version,
    #[serde(skip)]
    pub(crate) locked_archs: Vec<target::Target>,
    #[serde(skip)]
    pub(crate) config: MatrixConfig,
}

/// One suite on one GPU.
#[derive(Debug, Serialize)]
pub(crate) struct GpuJob {
    #[serde(flatten)]
    pub suite: CiSuite,
    pub arch: Sm,
    pub toolkit: Version,
    pub container: Option<TextLine>,
    pub runner: CiRunner,
    pub bundle: String,
    #[serde(flatten)]
    pub settings: JobsEntry,
    /// Which entry of the config's `jobs` it comes from.
    #[serde(skip)]
    pub entry_index: usize,
}

/// One value of each axis. It becomes a job unless it is excluded or cannot run.
struct MatrixCell<'a> {
    suite: &'a CiSuite,
    arch: Sm,
    toolkit: Version,
    container: Option<&'a TextLine>,
}

impl Matrix {
    /// `manifest` is the text of the project's Cargo.toml or gpu.toml, and `file` is its path.
    pub fn new(manifest: &str, file: &str, lock: &Lock) -> Result<Self> {
        let config = MatrixConfig::from_manifest(manifest, file)?;
        let first_toolkit = lock.requirements.toolkit.first();
        let Some(&default_toolkit) = first_toolkit.filter(|_| !lock.archs.is_empty()) else {
            let message = format!("the matrix is empty: {} has no archs", lock::FILE_NAME);
            return Err(Error::input(message)
                .hint("set `archs` in [workspace.metadata.gpu], then run `cargo gpu lock`"));
        };
        let (entries, table) = (config.jobs.clone(), policy_key(file, "matrix"));
        let mut matrix = Self {
            bundles: Vec::new(),
            jobs: Vec::new(),
            pins_libraries: !lock.requirements.libraries.is_empty(),
            notes: Vec::new(),
            default_toolkit,
            locked_archs: lock.archs.clone(),
            config,
        };
        for (index, entry) in entries.iter().enumerate() {
            let place = match entries.len() {
                1 => format!("in [{table}] of {file}"),
                _ => format!("in entry {} of [[{table}.jobs]] of {file}", index + 1),
            };
            matrix.expand(index, entry, lock).map_err(|error| error.note(place))?;
        }
        matrix.build_other_toolkits(lock);
        if matrix.bundles.is_empty() {
            return Err(Error::input("the matrix is empty: no locked toolkit has a locked arch")
                .hint("change `toolkit` or `archs` in [workspace.metadata.gpu], then run `cargo gpu lock`"));
        }
        matrix.note_what_never_runs();
        matrix.check_size()?;
        matrix.check_time_limits()?;
        Ok(matrix)
    }

    /// One line for each thing that is left out, with the reason.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// One line for each GPU, with the runner that its jobs wait for.
    pub fn runners(&self) -> Vec<String> {
        let runners: BTreeMap<_, _> = self.jobs.iter().map(|job| (job.arch, &job.runner)).collect();
        runners.iter().map(|(gpu, runner)| format!("{gpu}: {runner}")).collect()
    }

    /// The secrets that the repository has to have.
    pub fn secrets(&self) -> BTreeSet<&str> {
        let from_jobs = self.jobs.iter().flat_map(|job| job.settings.secrets.iter());
        let named = self.config.cpu.secrets.iter().chain(from_jobs).map(|name| &**name);
        let rents = self.jobs.iter().any(|job| self.config.rental_for(&job.runner).is_some());
        named.chain(rents.then_some(RUNPOD_KEY)).collect()
    }

    /// Whether some bundle is built with the default features alone.
    pub fn builds_without_features(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.features.is_empty())
    }

    /// Adds the jobs of one entry of `jobs`.
    fn expand(&mut self, index: usize, entry: &JobsEntry, lock: &Lock) -> Result<()> {
        let suites = entry.suites(&self.config.commands)?.into_iter().unique().collect_vec();
        let cells = cells(entry, &suites, &self.gpus(entry), &toolkits(entry, lock)?);
        let matches_nothing = |rule| !cells.iter().any(|cell| cell.matches(rule));
        if let Some(place) = entry.exclude.iter().position(matches_nothing) {
            return Err(Error::input(format!("item {} of `exclude` matches no job", place + 1))
                .hint("correct its values, or remove it"));
        }

        let earlier_jobs = self.jobs.len();
        let mut left_out = Vec::new();
        for cell in &cells {
            if entry.exclude.iter().any(|rule| cell.matches(rule)) {
                continue;
            }
            match cell.why_left_out(entry, &self.config, lock) {
                Some(note) => left_out.push(note),
                None => self.add_job(index, entry, cell)?,
            }
        }
        if self.jobs.len() == earlier_jobs {
            return Err(Error::input("the matrix is empty: no job is left")
                .notes(left_out.into_iter().unique())
                .hint("name a suite, an arch and a toolkit that go together, and exclude less"));
        }
        self.notes = self.notes.drain(..).chain(left_out).unique().collect();
        Ok(())
    }

    fn gpus(&self, entry: &JobsEntry) -> Vec<Sm> {
        let with_runner = self.config.runners.gpus();
        match &entry.archs {
            Some(named) => named.iter().copied().unique().collect(),
            None if with_runner.is_empty() => self.locked_gpus(),
            None => with_runner,
        }
    }

    fn locked_gpus(&self) -> Vec<Sm> {
        self.locked_archs.iter().map(|target| target.arch.sm).unique().collect()
    }

    fn add_job(&mut self, index: usize, entry: &JobsEntry, cell: &MatrixCell<'_>) -> Result<()> {
        let runner = self.config.runner_for(cell.arch);
        if runner.is_remote()
            && entry.secrets.iter().any(|name| name.eq_ignore_ascii_case(RUNPOD_KEY))
        {
            return Err(Error::input(format!("`secrets` would send {RUNPOD_KEY} to the remote"))
                .hint("remove it from `secrets`: the steps that rent a pod get it anyway"));
        }
        let bundle = self.get_or_add_bundle(cell.toolkit, &entry.features);
        bundle.sanitizer |= *cell.suite == CiSuite::Sanitize;
        let bundle = bundle.name.clone();
        self.jobs.push(GpuJob {
            suite: cell.suite.clone(),
            arch: cell.arch,
            toolkit: cell.toolkit,
            container: cell.container.cloned(),
            runner,
            bundle,
            settings: entry.settings_for(cell.suite, &self.config.commands),
            entry_index: index,
        });
        Ok(())
    }

    fn get_or_add_bundle(&mut self, toolkit: Version, features: &[TextLine]) -> &mut PlannedBundle {
        let features: BTreeSet<_> =
            self.config.cpu.features.iter().chain(features).cloned().collect();
        let is_same = |old: &PlannedBundle| old.toolkit == toolkit && old.features == features;
        let place = self.bundles.iter().position(is_same).unwrap_or_else(|| {
            let name = match self.bundles.iter().filter(|old| old.toolkit == toolkit).count() {
                0 => format!("cuda-{toolkit}"),
                earlier => format!("cuda-{toolkit}-{}", earlier + 1),
            };
            let archs = bundle::targets(&self.locked_archs, toolkit);
            let release = self.config.cpu.release;
            let new = PlannedBundle { name, toolkit, archs, features, release, sanitizer: false };
            self.bundles.push(new);
            self.bundles.len() - 1
        });
        &mut self.bundles[place]
    }

    /// A locked toolkit that no GPU job uses must still compile the kernels.
    fn build_other_toolkits(&mut self, lock: &Lock) {
        for &toolkit in &lock.requirements.toolkit {
            if bundle::targets(&lock.archs, toolkit).is_empty() {
                self.notes.push(format!("CUDA {toolkit} is not built: it has no locked arch"));
            } else if self.bundles.iter().all(|bundle| bundle.toolkit != toolkit) {
                self.get_or_add_bundle(toolkit, &[]);
                if !self.jobs.is_empty() {
                    self.notes.push(format!("CUDA {toolkit} is built, and no job runs its bundle"));
                }
            }
        }
    }

    fn note_what_never_runs(&mut self) {
        if self.jobs.is_empty() {
            self.notes.push("`jobs` is empty, so the kernels are built and never run".to_owned());
        } else {
            for gpu in self.locked_gpus().into_iter().chain(self.config.runners.gpus()).unique() {
                if self.jobs.iter().all(|job| job.arch != gpu) {
                    self.notes.push(format!("no job runs on {gpu}"));
                }
            }
        }
        for name in self.config.commands.keys() {
            if self.jobs.iter().all(|job| job.suite.name() != &**name) {
                self.notes.push(format!("no job runs the command `{name}`"));
            }
        }
    }

    fn check_size(&self) -> Result<()> {
        let total = self.jobs.len() + self.bundles.len() + FIXED_JOBS;
        if total > MOST_JOBS {
            let message = format!("the workflow has {total} jobs, and GitHub allows {MOST_JOBS}");
            return Err(Error::input(message)
                .note(format!("{} would run on GPUs", count(self.jobs.len(), "job")))
                .hint("name fewer archs, toolkits, containers or suites, or use `exclude`"));
        }
        Ok(())
    }
}

impl MatrixCell<'_> {
    fn matches(&self, rule: &Exclusion) -> bool {
        rule.suite.as_ref().is_none_or(|suite| suite == self.suite.name())
            && rule.arch.is_none_or(|arch| arch == self.arch)
            && rule.toolkit.is_none_or(|toolkit| toolkit == self.toolkit)
            && rule.container.as_ref().is_none_or(|image| Some(image) == self.container)
    }

    /// The note that says why this cannot be a job, or `None` if it can.
    fn why_left_out(
        &self,
        entry: &JobsEntry,
        config: &MatrixConfig,
        lock: &Lock,
    ) -> Option<String> {
        let Self { suite, arch, toolkit, container } = self;
        if let Some(why) = bundle::why_not_for(*arch, &lock.archs, *toolkit) {
            return Some(format!("{arch} with CUDA {toolkit} is left out: {why}"));
        }
        let runner = config.runner_for(*arch);
        let has_default_image = config.rental_for(&runner).is_some_and(|pod| pod.image.is_none());
        if **suite == CiSuite::Mpi && has_default_image {
            return Some(format!(
                "`{suite}` on {arch} is left out: the remote needs an `image` with mpirun"
            ));
        }
        // These would apply to the runner, and not to the machine that has the GPU.
        let what = if container.is_some() {
            "a container"
        } else if !entry.setup.is_empty() {
            "`setup`"
        } else {
            return None;
        };
        let way = if runner.host.is_some() { "on a remote" } else { "over ssh" };
        runner
            .is_remote()
            .then(|| format!("`{suite}` on {arch} is left out: {what} cannot run {way}"))
    }
}

fn cells<'a>(
    entry: &'a JobsEntry,
    suites: &'a [CiSuite],
    gpus: &[Sm],
    toolkits: &[Version],
) -> Vec<MatrixCell<'a>> {
    let containers = match &entry.containers {
        Some(images) => images.iter().unique().map(Some).collect(),
        None => vec![None],
    };
    iproduct!(suites, gpus, toolkits, containers)
        .map(|(suite, &arch, &toolkit, container)| MatrixCell { suite, arch, toolkit, container })
        .collect()
}

fn toolkits(entry: &JobsEntry, lock: &Lock) -> Result<Vec<Version>> {
    let locked = &lock.requirements.toolkit;
    let wanted = entry.toolkits.as_deref().unwrap_or(locked);
    match wanted.iter().find(|toolkit| !locked.contains(toolkit)) {
        Some(toolkit) => Err(Error::input(format!("CUDA {toolkit} is not in {}", lock::FILE_NAME))
            .note(format!("locked releases: {}", join(locked, ", ")))
            .hint("add it to `toolkit` in [workspace.metadata.gpu], then run `cargo gpu lock`")),
        None => Ok(wanted.iter().copied().unique().collect()),
    }
}
