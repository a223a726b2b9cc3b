//! Runs each test under each tool of compute-sanitizer, and has its log judged.

mod listing;
mod report;

use std::{
    io::{self, BufReader},
    path::PathBuf,
};

use anyhow::{Context, Result};
use gpu_core::{Error, digest::Digest, ending::Ending};
use gpu_host::files;
use gpu_sanitizer::{SanitizerLog, SanitizerOutcome, SanitizerTool};

pub(crate) use self::report::Report;
use self::{listing::Test, report::Checked};
use crate::{
    run::{
        Stage,
        child::{self, Task},
    },
    smoke::fit,
};

pub(crate) struct Options {
    pub(crate) tools: Vec<SanitizerTool>,
    /// For the test programs.
    pub(crate) arguments: Vec<String>,
    pub(crate) log_folder: PathBuf,
}

pub(crate) fn run(stage: &Stage<'_>, options: &Options, report: &mut Report) -> Result<()> {
    // A kernel that cannot load would only show as a test that fails.
    for gpu in &stage.driver.gpus {
        fit::picks(stage.suite, gpu, stage.driver.cuda)?;
    }
    // It names its own libraries in LD_PRELOAD, which has no way to hold these characters.
    if let Some(path) =
        stage.sanitizer.as_ref().filter(|it| it.to_string_lossy().contains([' ', ':']))
    {
        return Err(Error::machine(format!(
            "compute-sanitizer cannot run from {}",
            path.display()
        ))
        .hint("move the bundle, TMPDIR or the store to a path with no space or `:`")
        .into());
    }
    stage.ui.note("doctests are left out, since cargo builds no program for them");
    let (tests, ignored) = listing::tests(stage, &options.arguments)?;
    report.ignored = ignored;
    fs_err::create_dir_all(&options.log_folder)?;

    let bar = stage.ui.counter("Sanitizing", "", tests.len() * options.tools.len());
    for (test, &tool) in
        tests.iter().flat_map(|test| options.tools.iter().map(move |tool| (test, tool)))
    {
        bar.set_message(format!("{} with {tool}", test.name));
        let checked = check(stage, test, tool, options)?;
        if !stage.ui.has_bars() {
            stage.ui.status(
                "Checked",
                format!(
                    "{} {} with {tool}: {}",
                    checked.program,
                    checked.name(),
                    checked.outcome.verdict
                ),
            );
        }
        report.tests.push(checked);
        bar.inc(1);
    }

    let outcomes = || report.tests.iter().map(|checked| &checked.outcome);
    let (tallies, conclusion) =
        (stage.suite.suppressions.tally(outcomes()), gpu_sanitizer::conclude(outcomes()));
    for tally in tallies.iter().filter(|tally| tally.errors == 0) {
        stage.ui.warn(format!("a suppression matched nothing: {}", tally.suppression.reason));
    }
    report.suppressions = tallies;
    Ok(conclusion?)
}

fn check(
    stage: &Stage<'_>,
    test: &Test<'_>,
    tool: SanitizerTool,
    options: &Options,
) -> Result<Checked> {
    let log = options.log_folder.join(log_name(test, tool));
    files::remove(&log)?;
    let sanitizer = stage.sanitizer.as_ref().context("there is no sanitizer")?;
    let mut command = listing::command(stage, sanitizer, test.program, test.gpu);
    let line =
        [test.program.file.clone().into()].into_iter().chain(test.arguments.iter().map(Into::into));
    // The sanitizer gives `%` a meaning in this name.
    command.args(tool.args()).arg("--log-file").arg(log.to_string_lossy().replace('%', "%%"));
    command.arg(std::env::current_exe()?);
    let (own_ending, ended) =
        child::ask_and_watch(command, &Task::Wrap(line.collect()), stage.timeout)?;
    let ending = match (own_ending, ended.ending) {
        (_, Ending::TimedOut) => Ending::TimedOut,
        (Some(ending), _) => ending,
        (None, Ending::Signaled(signal)) => Ending::Signaled(signal),
        (None, _) => Ending::NeverStarted,
    };
    let parsed = match fs_err::File::open(&log) {
        Ok(file) => SanitizerLog::read(BufReader::new(file))?,
        Err(_) => SanitizerLog::read(io::empty())?,
    };
    let outcome = SanitizerOutcome::judge(tool, ending, parsed, &stage.suite.suppressions);
    Ok(Checked {
        program: test.program.name(),
        test: test.name.clone(),
        gpu: test.gpu.index,
        seconds: ended.duration.as_secs_f64(),
        output: if ending == Ending::Exited(0) { String::new() } else { ended.output },
        log: log.exists().then_some(log),
        outcome,
    })
}

/// Readable, and with a hash so that two tests never share a file.
fn log_name(test: &Test<'_>, tool: SanitizerTool) -> String {
    let name = format!("{}::{}", test.program.name(), test.name);
    let words =
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    let readable = gpu_core::join(words, "-");
    format!(
        "{readable:.120}-{:.6}.{tool}.log",
        Digest::of(format!("{name} {}", test.gpu.index)).as_str()
    )
}
