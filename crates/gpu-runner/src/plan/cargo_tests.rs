//! The plan of `test` and `sanitize`, from what each of cargo's test programs lists.

use gpu_bundle::{Doctests, TestProgram};
use gpu_core::machine::Gpu;
use gpu_watch::Dropping;
use itertools::Itertools;

use super::{Batch, Mode, PlannedTest, Step, TestKind, Unit, arguments::LibtestArguments};
use crate::{Suite, report::NotRun};

/// What a program says of its tests.
pub(crate) enum Listed {
    /// It has a `main` of its own, or does not answer `--list` as libtest does.
    Nothing,
    /// Such as criterion's, which prints no summary.
    OnlyBenchmarks(Vec<String>),
    Tests {
        names: Vec<String>,
        ignored: Vec<String>,
    },
}

/// The first GPU of each arch.
pub(crate) fn gpus(all: &[Gpu]) -> impl Iterator<Item = &Gpu> {
    all.iter().unique_by(|gpu| gpu.arch.0)
}

/// The ways in which each test runs.
pub(crate) fn modes(suite: &Suite) -> Vec<Mode<'static>> {
    match suite {
        Suite::Sanitize { tools } => tools.iter().copied().map(Mode::Sanitized).collect(),
        _ => vec![Mode::Watched(Dropping::Nothing)],
    }
}

pub(crate) fn batch<'a>(
    suite: &Suite,
    arguments: &LibtestArguments,
    program: &'a TestProgram,
    gpu: &'a Gpu,
    listed: Listed,
) -> Batch<'a> {
    let modes = modes(suite);
    let test = |name: &str, kind, arguments| {
        let steps = modes.iter().map(|mode| Step::Run(Unit::new(gpu, *mode))).collect();
        PlannedTest { program, name: name.to_owned(), kind, arguments, steps }
    };
    let whole_name = if program.is_doctests() { "doctests" } else { "main" };
    let all_at_once = || test(whole_name, TestKind::AllListed, arguments.all());

    let mut batch = Batch::default();
    match listed {
        Listed::Nothing if arguments.selects(&program.target) => {
            batch.tests.push(test(whole_name, TestKind::WholeProgram, arguments.options().to_vec()))
        }
        Listed::Nothing => batch.not_run.push(NotRun {
            program: program.name(),
            test: whole_name.to_owned(),
            reason: "the program lists no tests, and the filter leaves out its name".to_owned(),
        }),
        Listed::Tests { mut names, ignored } if !program.is_doctests() => {
            names.retain(|name| arguments.selects(name));
            batch.ignored = names.extract_if(.., |name| ignored.contains(name)).count();
            batch.fallback = (!program.uses_libtest).then(all_at_once);
            let single = |name: &String| test(name, TestKind::Single, arguments.for_one_test(name));
            batch.tests = names.iter().map(single).collect();
        }
        // Rustdoc splits a filter at its spaces, so it cannot be asked for one doctest.
        Listed::Tests { names, .. } | Listed::OnlyBenchmarks(names) => {
            let is_selected = names.iter().any(|name| arguments.selects(name));
            batch.tests.extend(is_selected.then(all_at_once));
        }
    }
    batch
}

pub(crate) fn doctests<'a>(
    suite: &Suite,
    arguments: &LibtestArguments,
    Doctests { package, names, rustdoc }: &'a Doctests,
    gpu: &'a Gpu,
) -> Batch<'a> {
    if let Some(rustdoc) = rustdoc {
        let listed = Listed::Tests { names: names.clone(), ignored: Vec::new() };
        return batch(suite, arguments, rustdoc, gpu, listed);
    }
    let not_run = names.iter().filter(|name| arguments.selects(name)).map(|name| NotRun {
        program: format!("{package}::doc"),
        test: name.clone(),
        reason: "a doctest needs rustdoc, so it cannot run from a bundle".to_owned(),
    });
    Batch { not_run: not_run.collect(), ..Batch::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TEST, build, gpu, words};

    fn with_batch<T>(listed: Listed, arguments: &str, read: impl Fn(Batch<'_>) -> T) -> T {
        let arguments = LibtestArguments::parse(&words(arguments));
        read(batch(&TEST, &arguments, &build(Vec::new()).programs[0], &gpu(0, 86), listed))
    }

    fn lines(listed: Listed, arguments: &str) -> Vec<String> {
        let line = |test: &PlannedTest<'_>| format!("{}: {}", test.name, test.arguments.join(" "));
        with_batch(listed, arguments, |batch| batch.tests.iter().map(line).collect())
    }

    #[test]
    fn each_test_that_is_not_ignored_runs_alone() {
        let listed = || Listed::Tests { names: words("a b c d"), ignored: words("c d") };
        assert_eq!(
            lines(listed(), "--exact a b c --nocapture"),
            ["a: --nocapture --exact -- a", "b: --nocapture --exact -- b"]
        );
        assert_eq!(with_batch(listed(), "a c", |batch| batch.ignored), 1);
    }

    #[test]
    fn a_program_that_lists_no_test_runs_whole_or_is_reported_as_not_run() {
        assert_eq!(lines(Listed::Nothing, "smo --nocapture"), ["main: --nocapture"]);
        assert_eq!(lines(Listed::Nothing, "other"), [""; 0]);
        assert_eq!(with_batch(Listed::Nothing, "other", |batch| batch.not_run.len()), 1);
        assert_eq!(lines(Listed::OnlyBenchmarks(words("axpy")), "ax"), ["main: ax"]);
        assert_eq!(lines(Listed::OnlyBenchmarks(words("axpy")), "other"), [""; 0]);
    }

    #[test]
    fn one_gpu_stands_for_its_arch() {
        let all = [gpu(0, 86), gpu(1, 86), gpu(2, 90)];
        assert_eq!(Vec::from_iter(gpus(&all).map(|gpu| gpu.index)), [0, 2]);
    }
}
