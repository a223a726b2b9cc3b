//! Runs one unit in a process of its own, and says what happened.

mod sanitizer;
mod turns;

use std::{path::Path, process::Command, time::Duration};

use anyhow::Result;
use gpu_core::{machine::Gpu, smoke_protocol::HarnessOutcome, vars};
use gpu_process::EndedProcess;
use gpu_watch::{Dropping, Launches, Naming, WatchLog};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use self::{sanitizer::Sanitizer, turns::Turns};
use crate::{
    RunRequest, Suite, Testbed,
    plan::{
        Mode, PlannedTest, Unit,
        smoke::{DISABLE_JIT, FORCE_JIT},
    },
    pytest,
    report::Sanitized,
    watch::watcher::CheckedWatcher,
};

pub(crate) struct Execution {
    /// Its ending is the test's own, also under the sanitizer.
    pub(crate) process: EndedProcess,
    /// What a smoke case said, if it got that far.
    pub(crate) case: Option<HarnessOutcome>,
    /// `None` if it was not watched.
    pub(crate) launches: Option<Launches>,
    pub(crate) sanitized: Option<Sanitized>,
}

pub(crate) struct Executor<'a> {
    testbed: &'a Testbed<'a>,
    watcher: Option<CheckedWatcher>,
    sanitizer: Option<Sanitizer<'a>>,
    turns: Turns,
}

impl<'a> Executor<'a> {
    /// Fails if the watcher or the sanitizer does not work on this machine.
    pub(crate) fn new(request: &RunRequest, testbed: &'a Testbed<'a>) -> Result<Self> {
        let sanitizer = match &request.suite {
            Suite::Sanitize { tools } => Some(Sanitizer::new(testbed, tools)?),
            _ => None,
        };
        let _activity = testbed.listener.begin("Checking", "the watcher", None);
        let hint = "pass `--no-watch`, which leaves launches unchecked";
        let start_watcher = || CheckedWatcher::start(&testbed.machine, &testbed.driver, hint);
        let watcher = request.watches_launches.then(start_watcher).transpose()?;
        Ok(Self { testbed, watcher, sanitizer, turns: Turns::default() })
    }

    pub(crate) fn execute(
        &self,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
        timeout: Duration,
    ) -> Result<Execution> {
        let Testbed { machine, listener, .. } = self.testbed;
        let mut turn = self.turns.take(unit.has_to_run_alone());
        machine.supervisor.cancel.check()?;
        let _activity = listener.begin("Running", &test.name, None);

        let line = test.program.command_line(&test.arguments);
        let mut sanitizer_run = match (&self.sanitizer, unit.mode) {
            (Some(sanitizer), Mode::Sanitized(tool)) => {
                Some(sanitizer.prepare(test, unit, tool, &line)?)
            }
            _ => None,
        };
        let line = sanitizer_run.as_ref().map_or(&line, |run| &run.line);
        let mut command = self.testbed.command(line, test.program)?;
        for name in sanitizer::WEAKENING_VARIABLES {
            command.env_remove(name);
        }

        let folder = machine.supervisor.cancel.temporary_folder()?;
        let case_file = folder.path().join("outcome.json");
        if test.is_smoke_case() {
            let visible = if unit.hides_gpus { String::new() } else { machine.selecting(unit.gpu) };
            steer_driver(command.env(vars::SMOKE_OUTCOME, &case_file), &visible, unit.switches);
        } else {
            show_first(&mut command, self.testbed, unit.gpu);
        }
        let watch_log = self.watch(&mut command, test, unit)?;
        let context = test.command_context();
        if let Some(context) = context {
            command.envs(context.variables.iter().cloned());
            command
                .envs(sanitizer_run.iter().map(|run| (pytest::SANITIZER_LOG_VARIABLE, &run.log)));
        }

        let journal_size = || Some(context?.journal.metadata().ok()?.len());
        let (mut last_size, mut deadline) = (journal_size(), timeout);
        let mut process = machine.supervisor.run_until(&mut command, || {
            let (size, time) = (journal_size(), turn.time_charged());
            if std::mem::replace(&mut last_size, size) != size {
                deadline = time + timeout;
            }
            time >= deadline || sanitizer_run.as_mut().is_some_and(|run| run.is_log_full())
        })?;
        let launches = watch_log.map(|log| log.read()).transpose()?;
        let sanitized =
            sanitizer_run.map(|run| run.finish(&mut process, launches.as_ref(), context));
        Ok(Execution {
            sanitized: sanitized.transpose()?,
            case: read_json(&case_file),
            launches,
            process,
        })
    }

    fn watch(
        &self,
        command: &mut Command,
        test: &PlannedTest<'_>,
        unit: &Unit<'_>,
    ) -> Result<Option<WatchLog>> {
        let Some(watcher) = &self.watcher else { return Ok(None) };
        let context = test.command_context();
        let (dropping, naming) = match unit.mode {
            Mode::Plain => return Ok(None),
            Mode::Watched(dropping) => (dropping, Naming::AskTheDriver),
            // Only its name shows that a kernel is the project's.
            Mode::Sanitized(_) if context.is_some() => (Dropping::Nothing, Naming::AskTheDriver),
            Mode::Sanitized(_) => (Dropping::Nothing, Naming::NeverAsk),
        };
        let log = watcher.watch(command, dropping, naming)?;
        if let Some(context) = context {
            log.look_for(&context.binaries)?;
            command.env(pytest::SHIM_VARIABLE, log.shim());
        }
        Ok(Some(log))
    }
}

/// Makes `gpu` device 0. The others stay visible after it.
pub(crate) fn show_first(command: &mut Command, testbed: &Testbed<'_>, gpu: &Gpu) {
    if gpu.index > 0 {
        let others = testbed.driver.gpus.iter().filter(|other| *other != gpu);
        let mut entries = [gpu].into_iter().chain(others).map(|gpu| testbed.machine.selecting(gpu));
        command.env("CUDA_VISIBLE_DEVICES", entries.join(","));
    }
}

/// Shows the driver only the `visible` GPUs, and sets each of `switches` to 1.
pub(crate) fn steer_driver(command: &mut Command, visible: &str, switches: &[&str]) {
    command.env("CUDA_VISIBLE_DEVICES", visible).env_remove(DISABLE_JIT).env_remove(FORCE_JIT);
    command.envs(switches.iter().map(|name| (name, "1")));
    // PTX that the driver has compiled before would load from its cache.
    if switches.contains(&DISABLE_JIT) {
        command.env("CUDA_CACHE_DISABLE", "1");
    }
}

/// Reads the file that another process was to leave. `None` if it is missing or cut short.
pub(crate) fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
