//! Says which test of a shared process caused a fault or a finding.

use std::collections::{BTreeMap, HashMap};

use gpu_core::symbol::is_same_function;
use gpu_sanitizer::{Finding, FindingKind};
use gpu_watch::Launches;

use crate::pytest::PytestTest;

/// The watcher asks these, and does not know beforehand which of them the driver will refuse.
const WATCHERS_QUESTIONS: [&str; 4] =
    ["cuFuncGetName", "cuFuncGetModule", "cuKernelGetName", "cuKernelGetLibrary"];

/// By the key of each test that ran after a fault in its process: the test that caused the fault.
pub(crate) fn spoiled<'a>(
    tests: &'a [PytestTest],
    by_test: &BTreeMap<String, Launches>,
) -> HashMap<&'a str, &'a PytestTest> {
    let (mut culprits, mut spoiled) = (HashMap::new(), HashMap::new());
    for test in tests {
        let in_process = by_test.get(&test.key).and_then(|it| it.by_process.get(&test.process));
        if let Some(culprit) = culprits.get(&test.process) {
            spoiled.insert(test.key.as_str(), *culprit);
        } else if in_process.is_some_and(|launches| launches.fault.is_some()) {
            culprits.insert(test.process, test);
        }
    }
    spoiled
}

/// The test that made the error at this `offset` of the sanitizer's log. The log may lag, and tests
/// may run side by side, so one that launched the finding's kernel comes first.
pub(super) fn culprit<'a>(
    finding: &Finding,
    offset: u64,
    tests: &'a [PytestTest],
    by_test: &BTreeMap<String, Launches>,
) -> Option<&'a PytestTest> {
    let has_launched_it = |test: &&PytestTest| {
        let mut symbols = by_test.get(&test.key).into_iter().flat_map(Launches::symbols);
        finding.kernel.as_ref().is_some_and(|name| symbols.any(|it| is_same_function(name, it)))
    };
    let started = || tests.iter().rev().filter(|test| test.log.start <= offset);
    let running = || started().filter(|test| test.log.contains(&offset));
    running().find(has_launched_it).or_else(|| started().find(has_launched_it)).or(running().next())
}

/// Whether a finding in a command says nothing of the project, whose libraries have these names.
pub(crate) fn is_noise(finding: &Finding, own_files: &[String]) -> bool {
    let has = |start: &str| finding.libraries.iter().any(|name| name.starts_with(start));
    match finding.kind {
        FindingKind::ApiError => {
            finding.api.as_deref().is_some_and(|api| WATCHERS_QUESTIONS.contains(&api))
        }
        // Python frees little when it ends. A tensor or a cuBLAS handle is PyTorch's to free,
        // whoever asked for it.
        FindingKind::Leak => {
            let is_own = own_files.iter().any(|name| finding.libraries.contains(name));
            has("libc10_cuda")
                || has("libtorch_cuda")
                || !is_own && (has("python") || has("libpython") || has("libtorch"))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use gpu_watch::DriverError;

    use super::*;
    use crate::{
        fixtures::{launched, pytest_test},
        pytest::Outcome,
    };

    #[test]
    fn a_fault_spoils_the_later_tests_of_its_own_process_alone() {
        let mut tests = ["a", "b", "c", "d"].map(|name| pytest_test(name, Outcome::Passed));
        tests[3].process = 2;
        let after_fault_in = |process| {
            let fault = Launches { fault: Some(DriverError(700)), ..Launches::default() };
            let launches =
                Launches { by_process: [(process, fault)].into(), ..Launches::default() };
            let spoiled = spoiled(&tests, &[("b".into(), launches)].into());
            Vec::from_iter(
                spoiled.into_iter().map(|(key, culprit)| format!("{key} by {}", culprit.name)),
            )
        };
        assert_eq!(after_fault_in(1), ["c by b"]);
        assert_eq!(after_fault_in(77), [""; 0]);
    }

    #[test]
    fn a_finding_goes_to_a_test_that_launched_its_kernel_even_if_it_is_logged_late() {
        let tests = [("a", 0..10), ("b", 10..20), ("c", 20..30)]
            .map(|(name, log)| PytestTest { log, ..pytest_test(name, Outcome::Passed) });
        let by_test = ["a", "c"].map(|key| (key.to_owned(), launched(&["fill"]))).into();
        let blamed = |kernel: Option<&str>, offset| {
            let finding = Finding { kernel: kernel.map(Into::into), ..Finding::default() };
            culprit(&finding, offset, &tests, &by_test).map_or("", |test| &test.name)
        };
        assert_eq!([5, 15, 25, 35].map(|at| blamed(Some("fill"), at)), ["a", "a", "c", "c"]);
        assert_eq!([5, 15, 35].map(|at| blamed(None, at)), ["a", "b", ""]);
    }

    #[test]
    fn a_leak_is_the_projects_only_if_its_own_code_allocated_it() {
        let is_reported = |libraries: &str| {
            let libraries = libraries.split(' ').map(Into::into).collect();
            !is_noise(
                &Finding { kind: FindingKind::Leak, libraries, ..Finding::default() },
                &["k.so".into()],
            )
        };
        assert!(is_reported("k.so python3.12") && is_reported("a-program"));
        for others in ["libc10_cuda.so k.so", "libtorch_cuda.so k.so", "cupy.so libpython3.so"] {
            assert!(!is_reported(others), "{others}");
        }
    }
}
