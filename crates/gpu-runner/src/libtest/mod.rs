//! Finds the tests in cargo's test programs, and starts each alone. `test` and `sanitize` share it.

mod plan;

use std::{num::NonZeroUsize, path::Path, process::Command};

use anyhow::Result;
use gpu_core::{Error, ending::Ending, join, machine::Gpu};

pub(crate) use self::plan::PlannedTest;
use self::plan::TestListing;
use crate::{
    listener::{Activity, RunEvent},
    process::{self, EndedProcess},
    side_by_side::SideBySide,
    suite::Testbed,
    test_build::TestProgram,
};

pub(crate) struct SelectedTests<'a> {
    pub(crate) tests: Vec<PlannedTest<'a>>,
    pub(crate) ignored: usize,
}

impl<'a> SelectedTests<'a> {
    /// Says how many of them run at once.
    pub(crate) fn side_by_side(
        &self,
        testbed: &Testbed<'a>,
        test_jobs: Option<NonZeroUsize>,
        arguments: &[String],
    ) -> Result<SideBySide<'a>> {
        let largest_batch = plan::batches(&self.tests).map(<[_]>::len).max().unwrap_or(0);
        SideBySide::plan(testbed, test_jobs, plan::test_threads(arguments), largest_batch)
    }

    /// Calls `take` with each result in the tests' order.
    pub(crate) fn run_each<T: Send>(
        &self,
        side_by_side: &SideBySide<'_>,
        activity: &dyn Activity,
        run: impl Fn(&PlannedTest<'_>) -> Result<T> + Sync,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let mut upcoming = self.tests.iter().enumerate();
        let mut show_next = || {
            if let Some((index, test)) = upcoming.next() {
                activity.advance(index, test.name.clone());
            }
        };
        show_next();
        for batch in plan::batches(&self.tests) {
            side_by_side.run(batch, &run, |result| {
                take(result);
                show_next();
            })?;
        }
        Ok(())
    }
}

/// The tests that `arguments` select, once for each arch of GPU.
pub(crate) fn select<'a>(
    testbed: &'a Testbed<'_>,
    arguments: &[String],
) -> Result<SelectedTests<'a>> {
    let note = "doctests are left out, since cargo builds no program for them";
    testbed.listener.tell(RunEvent::Note(note.into()));
    let _activity = testbed.listener.begin("Listing", "tests", None);
    let mut selected = SelectedTests { tests: Vec::new(), ignored: 0 };
    for gpu in plan::gpus(&testbed.driver.gpus) {
        for program in &testbed.build.programs {
            let listing = list(testbed, program, gpu, arguments)?;
            if let TestListing::Libtest { ignored, .. } = &listing {
                selected.ignored += ignored.len();
            }
            selected.tests.extend(plan::tests(program, gpu, &listing, arguments));
        }
    }
    Ok(selected)
}

/// `program`, set up for a test that gets `gpu` as device 0. The others stay visible after it.
pub(crate) fn command_on(
    gpu: &Gpu,
    testbed: &Testbed<'_>,
    program: &Path,
    test: &TestProgram,
) -> Command {
    let mut command = testbed.command(program, test);
    if gpu.index > 0 {
        let others = testbed.driver.gpus.iter().filter(|other| *other != gpu);
        let entries = [gpu].into_iter().chain(others).map(|gpu| testbed.host.selecting(gpu));
        command.env("CUDA_VISIBLE_DEVICES", join(entries, ","));
    }
    command
}

/// A test's name, with the GPU that it had as device 0 unless that is the first.
pub(crate) fn name_on(test: &str, gpu: usize) -> String {
    if gpu == 0 { test.to_owned() } else { format!("{test} on GPU {gpu}") }
}

fn list(
    testbed: &Testbed<'_>,
    program: &TestProgram,
    gpu: &Gpu,
    arguments: &[String],
) -> Result<TestListing> {
    // Cargo does not say which harness a program has, and libtest and its mimics all have this flag.
    if memchr::memmem::find(&fs_err::read(&program.file)?, b"include-ignored").is_none() {
        return Ok(TestListing::OwnMain);
    }
    let ask = |flags: &[&str]| -> Result<Vec<String>> {
        let mut command = command_on(gpu, testbed, &program.file, program);
        command.args(["--list", "--format=terse"]).args(flags).args(arguments);
        Ok(listed_names(&process::run_for_output(command, testbed.timeout)?, &program.name())?)
    };
    let names = ask(&[])?;
    let runs_all = names.is_empty() || plan::runs_ignored_tests(arguments);
    let ignored = if runs_all { Vec::new() } else { ask(&["--ignored"])? };
    Ok(TestListing::Libtest { names, ignored })
}

/// The names that a program printed for `--list`.
fn listed_names(ended: &EndedProcess, program: &str) -> Result<Vec<String>, Error> {
    if ended.ending == Ending::Exited(0) {
        let names = ended.output.lines().filter_map(|line| line.strip_suffix(": test"));
        return Ok(names.map(str::to_owned).collect());
    }
    let message = format!("{program} {ended} when asked for its tests");
    let error = if ended.was_refused_by_loader() {
        Error::machine(message).hint(ended.loader_hint())
    } else {
        Error::input(message)
            .hint("check the arguments after `--`; the program must take libtest's `--list`")
    };
    Err(error.note(&ended.output))
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind;

    use super::*;
    use crate::fixtures::ended;

    #[test]
    fn a_listing_counts_only_if_the_program_succeeded() {
        let listing = |status, output| listed_names(&ended(Ending::Exited(status), output), "demo");
        assert_eq!(listing(0, "a::b: test\nfast: benchmark").unwrap(), ["a::b"]);
        assert_eq!(listing(101, "a: test").unwrap_err().kind, ErrorKind::Input);
        assert_eq!(
            listing(127, "error while loading shared libraries").unwrap_err().kind,
            ErrorKind::Machine
        );
    }
}
