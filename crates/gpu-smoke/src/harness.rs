//! The executable's `main`: serves libtest's command line, and the requests of `cargo gpu smoke`.

use std::{
    path::{Path, PathBuf},
    process,
};

use gpu_core::{
    Error, Result,
    arch::Sm,
    count,
    smoke_protocol::{CaseListing, FORMAT, HarnessOutcome},
    vars,
};
use gpu_host::{driver, env, files};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use serde::Serialize;

use crate::{
    case::{self, Case, ParsedCase},
    decide::{CaseConditions, CaseDecision},
    execute,
};

/// What [`run!`](crate::run) expands to. It exits, since `main` could ignore a returned status.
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
        let cases = cases.into_iter().map(|case| case.listed).collect();
        return write_json(&file, &CaseListing { format: FORMAT, groups, cases });
    }

    // Cases share the primary context, so in parallel the fault of one would fail another.
    let args = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let call = HarnessCall { outcome_file: env::path(vars::SMOKE_OUTCOME), args: &args };
    let mut trials = Vec::new();
    if env::is_on(vars::SMOKE_CONTROL) {
        for ParsedCase { listed, body } in cases {
            trials.push(call.trial(listed.name, || execute::without_context(body)));
        }
    } else {
        let gpu = first_gpu(&args);
        let conditions = CaseConditions { groups, gpu, required: env::is_on(vars::REQUIRE) };
        for ParsedCase { listed, body } in cases {
            trials.push(match conditions.decide(&listed.needs) {
                CaseDecision::Run => call.trial(listed.name, || execute::on_gpu(body)),
                CaseDecision::Fail(why) => call.refused(listed.name, &why),
                CaseDecision::Ignore(why) => call.ignored(listed.name, why),
            });
        }
    }
    call.check_selection(&trials)?;
    libtest_mimic::run(&args, trials).exit()
}

/// What this process was asked to do with the cases.
struct HarnessCall<'a> {
    args: &'a Arguments,
    outcome_file: Option<PathBuf>,
}

impl HarnessCall<'_> {
    fn trial(&self, name: String, work: impl FnOnce() -> HarnessOutcome + Send + 'static) -> Trial {
        let file = self.outcome_file.clone();
        Trial::test(name, move || {
            let outcome = work();
            if let Some(file) = file {
                write_json(&file, &outcome)?;
            }
            match outcome {
                HarnessOutcome::Passed { .. } => Ok(()),
                HarnessOutcome::Failed { message, .. } => Err(Failed::from(message)),
            }
        })
    }

    fn refused(&self, name: String, why: &str) -> Trial {
        let outcome = execute::failed(format!("the case cannot run: {why}"));
        self.trial(name, || outcome)
    }

    fn ignored(&self, name: String, why: String) -> Trial {
        // Nextest learns what is ignored from `--list`. Once it starts a case, exit 0 is a pass.
        let nextest_started_it = env::text("NEXTEST_TEST_NAME").as_ref() == Some(&name);
        if self.args.list || self.args.ignored || self.args.include_ignored {
            self.refused(name, &why).with_ignored_flag(true)
        } else if nextest_started_it || self.outcome_file.is_some() {
            self.refused(name, &why)
        } else {
            // Unlike the ignored flag, this shows a reason. There is room for one line of it.
            let why = why.lines().next().map(str::to_owned);
            Trial::ignorable_test(name, || Ok(Completion::Ignored { reason: why }))
        }
    }

    /// An outcome file has room for one case, so the arguments must select exactly one.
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

/// `--list` asks the driver in a child process, since whatever it printed would spoil the list.
/// A run asks in this process: it needs the driver anyway, and the sanitizer would follow a child.
fn first_gpu(args: &Arguments) -> Result<Sm, String> {
    // A child of a process with threads can inherit a lock that nobody will release.
    let may_fork = args.list && files::children(Path::new("/proc/self/task"), "").len() == 1;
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
        let trial =
            HarnessCall { args: &args, outcome_file: None }.ignored("a".into(), "no GPU".into());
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
        let trial =
            HarnessCall { args: &args, outcome_file: None }.ignored("a".into(), "no GPU".into());
        assert!(trial.has_ignored_flag());
    }

    #[test]
    fn an_outcome_file_needs_exactly_one_case() {
        let accepts = |flags: &[&str]| {
            let args = Arguments::from_iter(["smoke"].iter().chain(flags));
            let call = HarnessCall { args: &args, outcome_file: Some("outcome.json".into()) };
            call.check_selection(&["a", "ab"].map(|name| call.refused(name.into(), "no GPU")))
                .is_ok()
        };
        assert!(accepts(&["--exact", "a"]));
        assert!(!accepts(&["a"]));
        assert!(!accepts(&["--exact", "b"]));
    }
}
