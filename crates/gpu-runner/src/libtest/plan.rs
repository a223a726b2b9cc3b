//! Says which tests to run, on which GPUs and with which arguments. It does no IO.

use std::num::NonZeroUsize;

use gpu_core::machine::Gpu;

use crate::test_build::TestProgram;

/// What a program says of the tests that the user's arguments select.
pub(super) enum TestListing {
    /// It has a `main` of its own, which would run at any request.
    OwnMain,
    Libtest {
        names: Vec<String>,
        ignored: Vec<String>,
    },
}

pub(crate) struct PlannedTest<'a> {
    pub(crate) program: &'a TestProgram,
    pub(crate) gpu: &'a Gpu,
    pub(crate) name: String,
    /// The program's arguments for this test alone.
    pub(crate) arguments: Vec<String>,
}

/// The first GPU of each arch.
pub(super) fn gpus(all: &[Gpu]) -> impl Iterator<Item = &Gpu> {
    all.iter().filter(|gpu| all.iter().find(|first| first.arch == gpu.arch) == Some(gpu))
}

/// The tests that may run side by side: those of one program on one GPU, as under `cargo test`.
pub(crate) fn batches<'a, 'b>(
    tests: &'b [PlannedTest<'a>],
) -> impl Iterator<Item = &'b [PlannedTest<'a>]> {
    tests.chunk_by(|test, next| std::ptr::eq(test.program, next.program) && test.gpu == next.gpu)
}

/// The value of libtest's `--test-threads`.
pub(crate) fn test_threads(arguments: &[String]) -> Option<NonZeroUsize> {
    let mut words = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
    words.find(|word| *word == "--test-threads")?;
    words.next()?.parse().ok()
}

pub(super) fn runs_ignored_tests(arguments: &[String]) -> bool {
    arguments.iter().any(|argument| argument == "--ignored" || argument == "--include-ignored")
}

pub(super) fn tests<'a>(
    program: &'a TestProgram,
    gpu: &'a Gpu,
    listing: &TestListing,
    arguments: &[String],
) -> Vec<PlannedTest<'a>> {
    let test = |name: &str, arguments| PlannedTest { program, gpu, name: name.into(), arguments };
    let TestListing::Libtest { names, ignored } = listing else {
        let is_selected = selects(arguments, &program.target);
        return if is_selected { vec![test("main", Vec::new())] } else { Vec::new() };
    };
    // Under `--exact`, only a whole name could select a second test.
    let mut options = arguments.to_vec();
    options.retain(|word| word != "--exact" && !names.contains(word));
    options.extend(["--exact".into(), "--".into()]);
    // An ignored test exits 0 without running, and would be taken for one that uses no CUDA.
    let names = names.iter().filter(|name| !ignored.contains(name));
    names.map(|name| test(name, options.iter().chain([name]).cloned().collect())).collect()
}

/// Whether libtest would run a test of this name, given these arguments.
fn selects(arguments: &[String], name: &str) -> bool {
    const TAKE_A_VALUE: [&str; 6] =
        ["--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z"];
    let (mut filters, mut skips) = (Vec::new(), Vec::new());
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        match word {
            "--skip" => skips.extend(words.next()),
            _ if TAKE_A_VALUE.contains(&word) => _ = words.next(),
            _ if word.starts_with('-') => skips.extend(word.strip_prefix("--skip=")),
            _ => filters.push(word),
        }
    }
    let is_named = |part: &&str| name.contains(part);
    (filters.is_empty() || filters.iter().any(is_named)) && !skips.iter().any(is_named)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{build, gpu};

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    fn lines(listing: &TestListing, arguments: &str) -> Vec<String> {
        let (build, gpu) = (build(Vec::new()), gpu(0, 86));
        let planned = tests(&build.programs[0], &gpu, listing, &words(arguments));
        planned.iter().map(|test| format!("{}: {}", test.name, test.arguments.join(" "))).collect()
    }

    #[test]
    fn each_test_that_is_not_ignored_runs_alone() {
        let listing = TestListing::Libtest { names: words("a b c"), ignored: words("c") };
        assert_eq!(
            lines(&listing, "--exact a b c --nocapture"),
            ["a: --nocapture --exact -- a", "b: --nocapture --exact -- b"]
        );
    }

    #[test]
    fn a_program_with_its_own_main_is_selected_by_its_name() {
        assert_eq!(lines(&TestListing::OwnMain, "--nocapture"), ["main: "]);
        assert_eq!(lines(&TestListing::OwnMain, "other smo"), ["main: "]);
        assert_eq!(lines(&TestListing::OwnMain, "other"), [""; 0]);
        assert_eq!(lines(&TestListing::OwnMain, "--test-threads 1 --skip other"), ["main: "]);
        for skipping in ["--skip smo", "--skip=smo"] {
            assert_eq!(lines(&TestListing::OwnMain, skipping), [""; 0]);
        }
    }

    #[test]
    fn only_the_tests_of_one_program_on_one_gpu_share_a_batch() {
        let (first, second) = (build(Vec::new()), build(Vec::new()));
        let gpus = [gpu(0, 86), gpu(1, 90)];
        let listing = TestListing::Libtest { names: words("a b"), ignored: Vec::new() };
        let places = [(&first, &gpus[0]), (&second, &gpus[0]), (&second, &gpus[1])];
        let planned = places.map(|(build, gpu)| tests(&build.programs[0], gpu, &listing, &[]));
        let planned: Vec<_> = planned.into_iter().flatten().collect();
        assert_eq!(Vec::from_iter(batches(&planned).map(<[_]>::len)), [2, 2, 2]);
    }

    #[test]
    fn test_threads_are_read_in_both_spellings() {
        let threads = |line| test_threads(&words(line)).map(NonZeroUsize::get);
        assert_eq!(
            [threads("a --test-threads=1"), threads("--test-threads 3 a")],
            [Some(1), Some(3)]
        );
        assert_eq!([threads("1"), threads("--test-threads")], [None, None]);
    }

    #[test]
    fn one_gpu_stands_for_its_arch() {
        let all = [gpu(0, 86), gpu(1, 86), gpu(2, 90)];
        assert_eq!(Vec::from_iter(gpus(&all).map(|gpu| gpu.index)), [0, 2]);
    }
}
