//! Follows the events of build scripts and of the nvcc wrapper, and shows their jobs.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    os::fd::AsRawFd,
    path::PathBuf,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::Result;
use gpu_core::{Error, build_event::BuildEvent};
use gpu_host::files::near;
use serde::Serialize;

use crate::ui::Ui;

const POLL: Duration = Duration::from_millis(50);

/// A compiler that ran.
#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct CompilerRun {
    name: String,
    reason: String,
    threads: usize,
    most_threads: usize,
    seconds: f64,
    /// For it and the jobs that wait for it. The longest start first.
    expected_seconds: f64,
}

/// Why a kernel crate's build script failed.
pub(crate) struct ScriptFailure {
    /// The package's folder.
    pub(crate) root: PathBuf,
    pub(crate) error: Error,
}

#[derive(Default)]
pub(crate) struct ScriptEvents {
    pub(crate) jobs: Vec<CompilerRun>,
    pub(crate) failure: Option<ScriptFailure>,
}

/// A file with no name, so that none is left however this process ends.
pub(crate) struct EventJournal(File);

impl EventJournal {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/tmp"))?))
    }

    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Shows the events that arrive while `work` runs.
    pub(crate) fn follow<T>(
        &self,
        ui: &Ui,
        how: &str,
        work: impl FnOnce() -> T,
    ) -> (T, ScriptEvents) {
        let (alive, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let follower = scope.spawn(move || {
                let mut display =
                    EventDisplay { ui, events: ScriptEvents::default(), bars: HashMap::new() };
                let (mut reader, mut line) = (BufReader::new(&self.0), Vec::new());
                let mut is_running = true;
                while is_running {
                    is_running = ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout);
                    while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
                        if let Ok(event) = serde_json::from_slice(&line) {
                            display.show(event);
                        }
                        line.clear();
                    }
                }
                display.events
            });
            let _waiting = ui.spinner("Building", how);
            let result = work();
            drop(alive);
            (result, follower.join().unwrap_or_default())
        })
    }
}

struct EventDisplay<'a> {
    ui: &'a Ui,
    events: ScriptEvents,
    /// By job or package.
    bars: HashMap<String, indicatif::ProgressBar>,
}

impl EventDisplay<'_> {
    fn show(&mut self, event: BuildEvent) {
        match event {
            BuildEvent::Running { command } => self.ui.detail("Running", command),
            BuildEvent::Started { job, reason, threads, most_threads, expected_seconds } => {
                let job = near(job.as_ref()).display().to_string();
                if self.ui.verbosity > 0 {
                    self.ui.status("Compiling", format!("{job}: {reason}"));
                } else if !self.ui.has_bars() {
                    self.ui.status("Compiling", &job);
                }
                self.bars.insert(job.clone(), self.ui.spinner("Compiling", &job));
                self.events.jobs.push(CompilerRun {
                    name: job,
                    reason,
                    threads,
                    most_threads,
                    seconds: 0.0,
                    expected_seconds,
                });
            }
            BuildEvent::Finished { job, seconds } => {
                let job = near(job.as_ref()).display().to_string();
                self.bars.remove(&job);
                if let Some(run) = self.events.jobs.iter_mut().rfind(|run| run.name == job) {
                    run.seconds = seconds;
                }
            }
            BuildEvent::NotCached { source, why } => {
                let source = near(source.as_ref()).display();
                self.ui.detail("Uncached", format!("{source}, since {why}"));
            }
            BuildEvent::Wrote { path } => self.ui.status("Wrote", near(&path).display()),
            BuildEvent::Progress { package, done, total } if done == total => {
                drop(self.bars.remove(&package))
            }
            BuildEvent::Progress { package, done, total } => {
                let new = || self.ui.counter("Kernels", &package, total);
                self.bars.entry(package.clone()).or_insert_with(new).set_position(done as u64);
            }
            BuildEvent::Failed { package, root, error } => {
                let error = error.note(format!("in the package `{package}`"));
                self.events.failure.get_or_insert(ScriptFailure { root, error });
            }
        }
    }
}
