//! Asks each test program which tests the user's arguments select.

use std::{path::Path, process::Command};

use anyhow::Result;
use gpu_core::{Error, ending::Ending, join, machine::Gpu};

use crate::{
    bundle::Program,
    run::{Stage, process},
};

pub(super) struct Test<'a> {
    pub(super) program: &'a Program,
    pub(super) gpu: &'a Gpu,
    pub(super) name: String,
    /// The program's arguments for this test alone.
    pub(super) arguments: Vec<String>,
}

/// The tests to run on one GPU of each arch, and how many more are ignored.
pub(super) fn tests<'a>(
    stage: &'a Stage<'a>,
    arguments: &[String],
) -> Result<(Vec<Test<'a>>, usize)> {
    let _spinner = stage.ui.spinner("Listing", "tests");
    let runs_ignored = arguments.iter().any(|it| it == "--ignored" || it == "--include-ignored");
    let all = &stage.driver.gpus;
    let gpus = all.iter().filter(|gpu| all.iter().find(|it| it.arch == gpu.arch) == Some(gpu));
    let (mut tests, mut ignored) = (Vec::new(), 0);
    for (gpu, program) in gpus.flat_map(|gpu| stage.suite.programs.iter().map(move |it| (gpu, it)))
    {
        if !takes_libtest_flags(program)? {
            // It has a `main` of its own, which would run at any request.
            let mut filters = arguments.iter().filter(|it| !it.starts_with('-')).peekable();
            if filters.peek().is_none() || filters.any(|it| program.target.contains(it)) {
                tests.push(Test { program, gpu, name: "main".to_owned(), arguments: Vec::new() });
            }
            continue;
        }
        let names = list(stage, program, gpu, arguments, None)?;
        // An ignored test exits 0 without running, and would be taken for one that uses no CUDA.
        let left_out = match runs_ignored || names.is_empty() {
            true => Vec::new(),
            false => list(stage, program, gpu, arguments, Some("--ignored"))?,
        };
        ignored += left_out.len();
        // Under `--exact`, only a whole name could select a second test.
        let options = arguments.iter().filter(|it| *it != "--exact" && !names.contains(it));
        tests.extend(names.iter().filter(|name| !left_out.contains(name)).map(|name| {
            let own = ["--exact", "--", name].map(str::to_owned);
            Test {
                program,
                gpu,
                name: name.clone(),
                arguments: options.clone().cloned().chain(own).collect(),
            }
        }));
    }
    Ok((tests, ignored))
}

/// `program`, set up for a test that gets `gpu` as device 0. The others stay visible after it.
pub(super) fn command(stage: &Stage<'_>, program: &Path, test: &Program, gpu: &Gpu) -> Command {
    let mut command = stage.for_test(program, test);
    if gpu.index > 0 {
        let order = [gpu].into_iter().chain(stage.driver.gpus.iter().filter(|it| *it != gpu));
        command.env("CUDA_VISIBLE_DEVICES", join(order.map(|it| stage.host.selecting(it)), ","));
    }
    command
}

/// Cargo does not say which harness a program has, and libtest and its mimics all have this flag.
fn takes_libtest_flags(program: &Program) -> Result<bool> {
    Ok(memchr::memmem::find(&fs_err::read(&program.file)?, b"include-ignored").is_some())
}

fn list(
    stage: &Stage<'_>,
    program: &Program,
    gpu: &Gpu,
    arguments: &[String],
    flag: Option<&str>,
) -> Result<Vec<String>> {
    let mut command = command(stage, &program.file, program, gpu);
    command.args(["--list", "--format=terse"]).args(flag).args(arguments);
    let ended = process::run_keeping(command, stage.timeout, u64::MAX)?;
    if ended.ending != Ending::Exited(0) {
        let message = format!("{} {ended} when asked for its tests", program.name());
        let error = match process::could_not_load(&ended) {
            true => Error::machine(message).hint(process::how_to_load(&ended)),
            false => Error::input(message)
                .hint("check the arguments after `--`; the program must take libtest's `--list`"),
        };
        return Err(error.note(ended.output).into());
    }
    Ok(ended
        .output
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(str::to_owned)
        .collect())
}
