//! Asks each test program which tests the user's arguments select.

use std::ffi::OsString;

use anyhow::Result;
use gpu_core::{Error, sanitizer::Ending};

use crate::{
    bundle::Program,
    run::{Stage, process},
};

pub(super) struct Test<'a> {
    pub(super) program: &'a Program,
    pub(super) name: String,
    /// The user's arguments, less those that would select another test.
    options: Vec<String>,
}

impl Test<'_> {
    pub(super) fn command_line(&self) -> Vec<OsString> {
        let words = self.options.iter().map(String::as_str).chain(["--exact", "--", &self.name]);
        [self.program.file.clone().into()].into_iter().chain(words.map(Into::into)).collect()
    }
}

/// The tests to run, and how many more are ignored.
pub(super) fn tests<'a>(stage: &Stage<'a>, arguments: &[String]) -> Result<(Vec<Test<'a>>, usize)> {
    let _spinner = stage.ui.spinner("Listing", "tests");
    let runs_ignored = arguments.iter().any(|it| it == "--ignored" || it == "--include-ignored");
    let (mut tests, mut ignored) = (Vec::new(), 0);
    for program in &stage.suite.programs {
        let names = list(stage, program, arguments, None)?;
        // An ignored test exits 0 without running, and would be taken for one that uses no CUDA.
        let left_out = match runs_ignored || names.is_empty() {
            true => Vec::new(),
            false => list(stage, program, arguments, Some("--ignored"))?,
        };
        let options: Vec<_> = arguments
            .iter()
            .filter(|it| *it != "--exact" && !names.contains(it))
            .cloned()
            .collect();
        ignored += left_out.len();
        let selected = names.into_iter().filter(|name| !left_out.contains(name));
        tests.extend(selected.map(|name| Test { program, name, options: options.clone() }));
    }
    Ok((tests, ignored))
}

fn list(
    stage: &Stage<'_>,
    program: &Program,
    arguments: &[String],
    flag: Option<&str>,
) -> Result<Vec<String>> {
    let mut command = stage.for_test(&program.file, program);
    command.args(["--list", "--format=terse"]).args(flag).args(arguments);
    let ended = process::run_keeping(command, stage.timeout, u64::MAX)?;
    if ended.ending != Ending::Exited(0) {
        let message = format!("{} {ended} when asked for its tests", program.name());
        let error = match process::could_not_load(&ended) {
            true => Error::machine(message).hint("install that library, or pin it in `libraries`"),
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
