//! Proves that any command launches certain kernels, and that it needs them.

use std::process::Command;

use anyhow::Result;
use gpu_core::{
    Error,
    ending::Ending,
    symbol::{KernelGlob, abbreviate},
};
use gpu_watch::{Dropping, Naming};

use super::{coverage::KernelCoverage, watcher::CheckedWatcher};
use crate::{
    judge::{
        faults,
        knock_out::{self, DroppedRun},
        wanted_kernels::WantedKernels,
    },
    listener::{RunEvent, RunListener},
    machine::{Machine, gpus::require_gpus},
};

pub struct LaunchProof<'a> {
    /// Each has to match a kernel that the command launches. With none, any kernel will do.
    pub globs: &'a [KernelGlob],
    /// Whether the command must also fail without the kernels of each.
    pub knocks_out: bool,
    /// The policy's globs, one of which may name the program. `None` if no fault can be expected.
    pub expect_faults: Option<&'a [String]>,
    /// What to do on a machine where launches cannot be watched.
    pub hint_if_unwatchable: &'a str,
}

impl LaunchProof<'_> {
    /// Gives how the command ended. One that failed has nothing more to prove.
    pub fn run(
        &self,
        machine: &Machine,
        new_command: impl Fn() -> Result<Command>,
        listener: &dyn RunListener,
    ) -> Result<Ending> {
        let driver = machine.driver()?;
        require_gpus(&driver, None)?;
        let watcher = CheckedWatcher::start(machine, &driver, self.hint_if_unwatchable)?;

        let mut command = new_command()?;
        let log = watcher.watch(&mut command, Dropping::Nothing, Naming::AskTheDriver)?;
        let ended = machine.supervisor.run_in_foreground(&mut command)?;
        if !ended.has_succeeded() {
            return Ok(ended.ending);
        }
        let launches = log.read()?;
        let program = command.get_program().to_string_lossy();
        match (faults::find_in_command(&launches), self.expect_faults) {
            (Some(error), None) => return Err(error.into()),
            (Some(error), Some(globs)) if !faults::are_expected(globs, &program) => {
                return Err(faults::suggest_expecting(error, &program).into());
            }
            _ => {}
        }
        for blind_spot in &launches.blind_spots {
            listener.tell(RunEvent::Warning(blind_spot.to_string()));
        }
        if self.globs.is_empty() && !launches.any() {
            let error = Error::check("the command passed, and launched no kernel");
            return Err(error
                .hint(format!("look for a fallback to the CPU, or {}", self.hint_if_unwatchable))
                .into());
        }
        let no_kernels = KernelCoverage::default();
        let wanted = WantedKernels::new(&no_kernels, self.globs);
        if !self.globs.is_empty() {
            wanted.check(&wanted.among(&launches).symbols(), &launches)?;
        }
        for glob in self.globs {
            let symbols =
                Vec::from_iter(launches.symbols().into_iter().filter(|it| glob.matches(it)));
            listener.tell(RunEvent::Status {
                verb: "Launched",
                text: abbreviate(symbols.iter().copied(), 8),
            });
            if !self.knocks_out {
                continue;
            }
            let _activity = listener.begin("Running", "the command without those kernels", None);
            let result = knock_out::knock_out(Dropping::Kernels(&symbols), &symbols, |dropping| {
                let mut command = new_command()?;
                let log = watcher.watch(&mut command, dropping, Naming::AskTheDriver)?;
                let run = machine
                    .supervisor
                    .run(&mut command, knock_out::timeout_after(ended.duration))?;
                Ok(DroppedRun {
                    has_passed: run.has_succeeded(),
                    has_dropped: log.read()?.has_dropped,
                })
            })?;
            if let Some(error) = result.error(&symbols) {
                return Err(
                    Error { message: format!("`{program}`: {}", error.message), ..error }.into()
                );
            }
            listener.tell(RunEvent::Status {
                verb: "Confirmed",
                text: "it fails without them".to_owned(),
            });
        }
        Ok(ended.ending)
    }
}
