//! Proves that any command launches certain kernels, and that it needs them.

use std::ffi::OsString;

use anyhow::Result;
use gpu_core::{Error, count, ending::Ending};
use gpu_watch::{Dropping, Launches, Naming};

use super::{
    knock_out::{self, DroppedRun},
    names::{self, KernelGlob},
    watcher::CheckedWatcher,
};
use crate::{
    host::{gpus::require_gpus, machine::TestHost},
    listener::{RunEvent, RunListener},
    process,
};

pub struct LaunchProof<'a> {
    /// Each has to match a kernel that the command launches.
    pub globs: &'a [KernelGlob],
    /// Whether the command must also fail without the kernels of each.
    pub knocks_out: bool,
}

impl LaunchProof<'_> {
    /// Gives how the command ended. One that failed has nothing more to prove.
    pub fn run(
        &self,
        host: &TestHost,
        program: &OsString,
        arguments: &[OsString],
        listener: &dyn RunListener,
    ) -> Result<Ending> {
        let driver = host.driver()?;
        require_gpus(&driver, None)?;
        let watcher = CheckedWatcher::start(host, &driver, "run the command without `--launches`")?;
        let new_command = || {
            let mut command = host.command(program);
            command.args(arguments);
            command
        };

        let mut command = new_command();
        let log = watcher.watch(&mut command, Naming::AskTheDriver)?;
        let ended = process::run_in_foreground(&mut command)?;
        if ended.ending != Ending::Exited(0) {
            return Ok(ended.ending);
        }
        let launches = log.read()?;
        let matches = self.globs.iter().map(|glob| matching(glob, &launches));
        for symbols in matches.collect::<Result<Vec<_>, _>>()? {
            listener.tell(RunEvent::Status {
                verb: "Launched",
                text: names::some_of(symbols.iter().copied(), 8),
            });
            if !self.knocks_out {
                continue;
            }
            let _activity = listener.begin("Running", "the command without those kernels", None);
            let result = knock_out::knock_out(Dropping::Kernels(&symbols), &symbols, |dropping| {
                let run = watcher.run(
                    new_command(),
                    dropping,
                    knock_out::timeout_after(ended.duration),
                )?;
                Ok(DroppedRun {
                    has_passed: run.ended.ending == Ending::Exited(0),
                    has_dropped: run.launches.has_dropped,
                })
            })?;
            if let Some(error) = result.error(&symbols) {
                return Err(Error {
                    message: format!("`{}`: {}", program.display(), error.message),
                    ..error
                }
                .into());
            }
            listener.tell(RunEvent::Status {
                verb: "Confirmed",
                text: "it fails without them".to_owned(),
            });
        }
        Ok(ended.ending)
    }
}

/// The launched symbols that the glob matches. It is an error if there is none.
fn matching<'a>(glob: &KernelGlob, launches: &'a Launches) -> Result<Vec<&'a str>, Error> {
    let symbols = launches.symbols();
    let matched: Vec<_> = symbols.iter().copied().filter(|symbol| glob.matches(symbol)).collect();
    if !matched.is_empty() {
        return Ok(matched);
    }
    let seen = match symbols.len() {
        0 => "it launched none at all".to_owned(),
        number => {
            format!("it launched {}: {}", count(number, "kernel"), names::some_of(symbols, 8))
        }
    };
    Err(Error::check(format!("the command passed, and launched no kernel that matches `{glob}`"))
        .note(seen)
        .notes(launches.has_graph.then_some("it launched a graph, whose kernels are not seen"))
        .hint("look for a fallback to the CPU, or a step that resets LD_LIBRARY_PATH"))
}

#[cfg(test)]
mod tests {
    use gpu_watch::KernelLaunch;

    use super::*;

    #[test]
    fn a_glob_must_match_a_symbol_or_a_name() {
        let kernels = ["_ZN2ns4axpyIfEEvPT_", "fill"]
            .map(|symbol| KernelLaunch { symbol: Some(symbol.into()), image: None });
        let launches = Launches { kernels: kernels.into(), ..Launches::default() };
        let found = |glob: &str| matching(&glob.parse().unwrap(), &launches).map(|it| it.len());
        assert_eq!(found("ns::axpy*"), Ok(1));
        assert_eq!((found("_ZN2ns*"), found("*")), (Ok(1), Ok(2)));
        assert_eq!(
            found("absent").unwrap_err().notes,
            ["it launched 2 kernels: ns::axpy<float>, fill"]
        );
        assert!("[".parse::<KernelGlob>().is_err());
    }
}
