//! The executable's `main`: serves libtest's command line, and the requests of `cargo gpu smoke`.

use std::{
    path::{Path, PathBuf},
    process,
};

use gpu_core::{
    Error, Result,
    arch::Sm,
    count,
    smoke_protocol::{self, Listing, Outcome},
    vars,
};
use gpu_host::{driver, env, files};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use serde::Serialize;

use crate::{
    Case,
    case::{self, Body},
    decide::{Decision, Situation},
    execute,
};

/// What [`run!`](crate::run) expands to. It exits, since `main` could drop a status.
pub fn run(groups: Option<&str>, cases: impl IntoIterator<Item = Case>) -> ! {
    if let Err(error) = try_run(groups, cases) {
        eprintln!("error: {error}");
        process::exit(error.kind.exit_code().into());
    }
    process::exit(0)
}

fn try_run(groups: Option<&str>, cases: impl IntoIterator<Item = Case>) -> Result<()> {
    let groups = groups.map(str::parse).transpose()?;
    let cases = case::parse_all(cases)?;
    if let Some(file) = env::path(vars::SMOKE_LIST) {
        let cases = cases.into_iter().map(|(case, _)| case).collect();
        return write_json(&file, &Listing { format: smoke_protocol::FORMAT, groups, cases });
    }

    // Cases share the primary context, so side by side one would take the blame for another.
    let args = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let run = Run { outcome_file: env::path(vars::SMOKE_OUTCOME), args: &args };
    let trials: Vec<_> = if env::is_on(vars::SMOKE_CONTROL) {
        let trial = |(case, body): (smoke_protocol::Case, Body)| {
            run.trial(case.name, || execute::without_context(body))
        };
        cases.into_iter().map(trial).collect()
    } else {
        let situation =
            Situation { groups, gpu: first_gpu(args.list), required: env::is_on(vars::REQUIRE) };
        let trial = |(case, body): (smoke_protocol::Case, Body)| match situation.decide(&case.needs)
        {
            Decision::Run => run.trial(case.name, || execute::on_gpu(body)),
            Decision::Fail(why) => run.refused(case.name, &why),
            Decision::Ignore(why) => run.ignored(case.name, why),
        };
        cases.into_iter().map(trial).collect()
    };
    run.check_selection(&trials)?;
    libtest_mimic::run(&args, trials).exit()
}

/// What this process was asked to do with the cases.
struct Run<'a> {
    args: &'a Arguments,
    outcome_file: Option<PathBuf>,
}

impl Run<'_> {
    fn trial(&self, name: String, work: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
        let file = self.outcome_file.clone();
        Trial::test(name, move || {
            let outcome = work();
            if let Some(file) = file {
                write_json(&file, &outcome)?;
            }
            match outcome {
                Outcome::Passed { .. } => Ok(()),
                Outcome::Failed { message, .. } => Err(Failed::from(message)),
            }
        })
    }

    fn refused(&self, name: String, why: &str) -> Trial {
        let outcome = execute::failed(format!("the case cannot run: {why}"));
        self.trial(name, || outcome)
    }

    fn ignored(&self, name: String, why: String) -> Trial {
        // Nextest learns what is ignored from `--list`. Once it starts a case, exit 0 is a pass.
        let nextest_started_it = env::text("NEXTEST_TEST_NAME").is_some_and(|it| it == name);
        if self.args.list || self.args.ignored || self.args.include_ignored {
            self.refused(name, &why).with_ignored_flag(true)
        } else if nextest_started_it || self.outcome_file.is_some() {
            self.refused(name, &why)
        } else {
            // Unlike the flag, this shows the reason, for which there is one line.
            let why = why.lines().next().map(str::to_owned);
            Trial::ignorable_test(name, || Ok(Completion::Ignored { reason: why }))
        }
    }

    /// An outcome file speaks for one case.
    fn check_selection(&self, trials: &[Trial]) -> Result<()> {
        let selected = trials.iter().filter(|trial| !self.args.is_filtered_out(trial)).count();
        if self.outcome_file.is_none() || selected == 1 {
            return Ok(());
        }
        Err(Error::input(format!("{} needs one case to report on", vars::SMOKE_OUTCOME))
            .note(format!("the arguments select {}", count(selected, "case")))
            .hint("pass `--exact NAME`"))
    }
}

/// A listing asks in a child process, since a driver that printed would spoil it. A run asks in
/// this one: it needs the driver here anyway, and compute-sanitizer would follow a child.
fn first_gpu(is_listing: bool) -> Result<Sm, String> {
    // A child of a process with threads can inherit a lock that nobody will release.
    let may_fork = is_listing && files::children(Path::new("/proc/self/task"), "").len() == 1;
    let driver = if may_fork { driver::probe().clone() } else { driver::query() };
    let problem = || driver.problem().map(|problem| problem.to_string()).unwrap_or_default();
    driver.gpus.first().map(|gpu| gpu.arch).ok_or_else(problem)
}

fn write_json(file: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(value).map_err(std::io::Error::from)?;
    Ok(files::write_atomically(file, &json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many were ignored and how many failed, when the only case should be ignored.
    fn ignored_and_failed(flags: &[&str]) -> (u64, u64) {
        let args = Arguments::from_iter(["smoke", "--logfile=/dev/null"].iter().chain(flags));
        let trial = Run { args: &args, outcome_file: None }.ignored("a".into(), "no GPU".into());
        let conclusion = libtest_mimic::run(&args, vec![trial]);
        (conclusion.num_ignored, conclusion.num_failed)
    }

    #[test]
    fn an_ignored_case_fails_when_it_is_made_to_run() {
        assert_eq!(ignored_and_failed(&[]), (1, 0));
        assert_eq!(ignored_and_failed(&["--ignored"]), (0, 1));
        assert_eq!(ignored_and_failed(&["--include-ignored"]), (0, 1));
    }

    #[test]
    fn a_listing_marks_an_ignored_case_for_nextest() {
        let args = Arguments::from_iter(["smoke", "--list"]);
        let trial = Run { args: &args, outcome_file: None }.ignored("a".into(), "no GPU".into());
        assert!(trial.has_ignored_flag());
    }

    #[test]
    fn an_outcome_file_needs_exactly_one_case() {
        let accepts = |flags: &[&str]| {
            let args = Arguments::from_iter(["smoke"].iter().chain(flags));
            let run = Run { args: &args, outcome_file: Some("outcome.json".into()) };
            run.check_selection(&["a", "ab"].map(|name| run.refused(name.into(), "no GPU"))).is_ok()
        };
        assert!(accepts(&["--exact", "a"]));
        assert!(!accepts(&["a"]));
        assert!(!accepts(&["--exact", "b"]));
    }
}
