//! Multiplies the config and the lock out into bundles to build and jobs to run.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::{
    Error, Result,
    arch::Sm,
    count, join,
    lock::{self, Lock},
    target,
    version::Version,
};
use serde::Serialize;

use crate::{
    bundle::{self, Bundle},
    config::{Config, Entry, Exclusion, Line, Runner, Suite, TABLE},
};

const MOST_JOBS: usize = 256;
/// The first job, which checks, and the last, which gives the result.
const FIXED_JOBS: usize = 2;

/// Everything that CI does for a workspace. It serialises as the document behind `--json`.
#[derive(Debug, Serialize)]
pub struct Matrix {
    pub(crate) bundles: Vec<Bundle>,
    pub(crate) jobs: Vec<Job>,
    /// Whether a job has to install libraries before it runs.
    pub(crate) pins_libraries: bool,
    notes: Vec<String>,
    #[serde(skip)]
    pub(crate) default_toolkit: Version,
    #[serde(skip)]
    pub(crate) locked_archs: Vec<target::Target>,
    #[serde(skip)]
    pub(crate) config: Config,
}

/// One suite on one GPU.
#[derive(Debug, Serialize)]
pub(crate) struct Job {
    #[serde(flatten)]
    pub suite: Suite,
    pub arch: Sm,
    pub toolkit: Version,
    pub container: Option<Line>,
    pub runner: Runner,
    pub bundle: String,
    #[serde(flatten)]
    pub settings: Entry,
    /// Its entry's place in `jobs`.
    #[serde(skip)]
    pub entry: usize,
}

/// One value of each axis, which may or may not become a job.
struct Cell<'a> {
    suite: &'a Suite,
    arch: Sm,
    toolkit: Version,
    container: Option<&'a Line>,
}

impl Matrix {
    /// `manifest` is the text of the workspace's Cargo.toml, and `file` names it in errors.
    pub fn new(manifest: &str, file: &str, lock: &Lock) -> Result<Self> {
        let config = Config::from_manifest(manifest, file)?;
        let no_archs = || {
            Error::input(format!("the matrix is empty: {} has no archs", lock::FILE_NAME))
                .hint("set `archs` in [workspace.metadata.gpu], then run `cargo gpu lock`")
        };
        let first = lock.requirements.toolkit.first().filter(|_| !lock.archs.is_empty());
        let entries = config.jobs.clone();
        let mut matrix = Self {
            bundles: Vec::new(),
            jobs: Vec::new(),
            pins_libraries: !lock.requirements.libraries.is_empty(),
            notes: Vec::new(),
            default_toolkit: *first.ok_or_else(no_archs)?,
            locked_archs: lock.archs.clone(),
            config,
        };
        if entries.is_empty() {
            return Err(Error::input("the matrix is empty: `jobs` has no entry")
                .hint(format!("add a [[{TABLE}.jobs]], or remove `jobs` from {file}")));
        }
        for (index, entry) in entries.iter().enumerate() {
            matrix.expand(index, entry, lock).map_err(|error| match entries.len() {
                1 => error.note(format!("in [{TABLE}] of {file}")),
                _ => error.note(format!("in entry {} of [[{TABLE}.jobs]] of {file}", index + 1)),
            })?;
        }
        matrix.build_other_toolkits(lock);
        matrix.note_what_never_runs();
        matrix.check_size()?;
        Ok(matrix)
    }

    /// What is left out, and why. One line each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The runner that each GPU's jobs wait for. One line each.
    pub fn runners(&self) -> Vec<String> {
        let runners: BTreeMap<_, _> = self.jobs.iter().map(|job| (job.arch, &job.runner)).collect();
        runners.iter().map(|(gpu, runner)| format!("{gpu}: {runner}")).collect()
    }

    fn expand(&mut self, index: usize, entry: &Entry, lock: &Lock) -> Result<()> {
        let suites = distinct(entry.suites(&self.config.commands)?);
        let cells = cells(entry, &suites, &self.gpus(entry), &toolkits(entry, lock)?);
        let is_idle = |rule| !cells.iter().any(|cell| cell.matches(rule));
        if let Some(place) = entry.exclude.iter().position(is_idle) {
            return Err(Error::input(format!("item {} of `exclude` matches no job", place + 1))
                .hint("correct its values, or remove it"));
        }

        let before = self.jobs.len();
        let mut left_out = Vec::new();
        for cell in cells.iter().filter(|cell| !entry.exclude.iter().any(|it| cell.matches(it))) {
            let runner = self.config.runners.of(cell.arch);
            match cell.obstacle(entry, &runner, lock) {
                Some(note) => left_out.push(note),
                None => self.add_job(index, entry, cell, runner),
            }
        }
        if self.jobs.len() == before {
            return Err(Error::input("the matrix is empty: no job is left")
                .notes(distinct(left_out))
                .hint("name a suite, an arch and a toolkit that go together, and exclude less"));
        }
        self.notes = distinct(self.notes.drain(..).chain(left_out));
        Ok(())
    }

    fn gpus(&self, entry: &Entry) -> Vec<Sm> {
        let with_runner = self.config.runners.gpus();
        match &entry.archs {
            Some(named) => distinct(named.iter().copied()),
            None if with_runner.is_empty() => self.locked_gpus(),
            None => with_runner,
        }
    }

    fn locked_gpus(&self) -> Vec<Sm> {
        distinct(self.locked_archs.iter().map(|target| target.arch.sm))
    }

    fn add_job(&mut self, index: usize, entry: &Entry, cell: &Cell<'_>, runner: Runner) {
        let bundle = self.bundle(cell.toolkit, entry.features.iter().cloned().collect());
        bundle.sanitizer |= *cell.suite == Suite::Sanitize;
        let bundle = bundle.name.clone();
        self.jobs.push(Job {
            suite: cell.suite.clone(),
            arch: cell.arch,
            toolkit: cell.toolkit,
            container: cell.container.cloned(),
            runner,
            bundle,
            settings: entry.settings_for(cell.suite),
            entry: index,
        });
    }

    /// Adds the bundle unless an earlier job has asked for the same.
    fn bundle(&mut self, toolkit: Version, features: BTreeSet<Line>) -> &mut Bundle {
        let is_same = |it: &Bundle| it.toolkit == toolkit && it.features == features;
        let place = self.bundles.iter().position(is_same).unwrap_or_else(|| {
            let name = match self.bundles.iter().filter(|it| it.toolkit == toolkit).count() {
                0 => format!("cuda-{toolkit}"),
                earlier => format!("cuda-{toolkit}-{}", earlier + 1),
            };
            let archs = bundle::targets(&self.locked_archs, toolkit);
            let release = self.config.cpu.release;
            self.bundles.push(Bundle { name, toolkit, archs, features, release, sanitizer: false });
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
                self.bundle(toolkit, BTreeSet::new());
                self.notes.push(format!("CUDA {toolkit} is built, and no job runs its bundle"));
            }
        }
    }

    fn note_what_never_runs(&mut self) {
        for gpu in distinct(self.locked_gpus().into_iter().chain(self.config.runners.gpus())) {
            if self.jobs.iter().all(|job| job.arch != gpu) {
                self.notes.push(format!("no job runs on {gpu}"));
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

impl Cell<'_> {
    fn matches(&self, rule: &Exclusion) -> bool {
        rule.suite.as_ref().is_none_or(|suite| suite == self.suite.name())
            && rule.arch.is_none_or(|arch| arch == self.arch)
            && rule.toolkit.is_none_or(|toolkit| toolkit == self.toolkit)
            && rule.container.as_ref().is_none_or(|image| Some(image) == self.container)
    }

    /// The note that says why this cannot work, if it cannot.
    fn obstacle(&self, entry: &Entry, runner: &Runner, lock: &Lock) -> Option<String> {
        let Self { suite, arch, toolkit, container } = self;
        if let Some(why) = bundle::why_not_for(*arch, &lock.archs, *toolkit) {
            return Some(format!("{arch} with CUDA {toolkit} is left out: {why}"));
        }
        // Only `smoke` and `sanitize` reach the host; all else would happen on the runner.
        let local_only = [
            (container.is_some(), "a container"),
            (!entry.setup.is_empty(), "`setup`"),
            (matches!(suite, Suite::Command { .. }), "a command"),
        ];
        let (_, what) = local_only.iter().find(|(is_used, _)| *is_used && runner.ssh.is_some())?;
        Some(format!("`{suite}` on {arch} is left out: {what} cannot run over ssh"))
    }
}

fn cells<'a>(
    entry: &'a Entry,
    suites: &'a [Suite],
    gpus: &[Sm],
    toolkits: &[Version],
) -> Vec<Cell<'a>> {
    let containers =
        entry.containers.as_ref().map_or(vec![None], |it| distinct(it.iter().map(Some)));
    let mut cells = Vec::new();
    for suite in suites {
        for &arch in gpus {
            for &toolkit in toolkits {
                let cell = |&container| Cell { suite, arch, toolkit, container };
                cells.extend(containers.iter().map(cell));
            }
        }
    }
    cells
}

fn toolkits(entry: &Entry, lock: &Lock) -> Result<Vec<Version>> {
    let locked = &lock.requirements.toolkit;
    let wanted = entry.toolkits.as_deref().unwrap_or(locked);
    match wanted.iter().find(|toolkit| !locked.contains(toolkit)) {
        Some(toolkit) => Err(Error::input(format!("CUDA {toolkit} is not in {}", lock::FILE_NAME))
            .note(format!("it has: {}", join(locked, ", ")))
            .hint("add it to `toolkit` in [workspace.metadata.gpu], then run `cargo gpu lock`")),
        None => Ok(distinct(wanted.iter().copied())),
    }
}

/// The first of each value, in order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
