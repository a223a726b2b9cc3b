//! Judges what the driver refused a test, and what became of its kernels. It does no IO.

use gpu_core::{Error, config::ByteSize, symbol::readable};
use gpu_watch::{Denial, Launches};

use crate::watch::coverage::KernelCoverage;

/// Whether one of the globs of `expect-faults` matches the test's name, or its last part.
pub(crate) fn are_expected(globs: &[String], test: &str) -> bool {
    let last_part = test.rsplit("::").next().unwrap_or(test);
    let mut patterns = globs.iter().filter_map(|glob| glob::Pattern::new(glob).ok());
    patterns.any(|pattern| pattern.matches(test) || pattern.matches(last_part))
}

pub(crate) fn suggest_expecting(mut error: Error, test: &str) -> Error {
    let first = error.hint.take().unwrap_or_default();
    error.hint(format!("{first}; if this is on purpose, add `{test}` to `expect-faults`"))
}

/// Why a test does not pass, whatever its exit status. `own` has the project's kernels.
pub(crate) fn find(launches: &Launches, own: &KernelCoverage) -> Option<Error> {
    fault(launches)
        .or_else(|| refused_launch(launches, own))
        .or_else(|| refused_module(launches, own))
        .or_else(|| denial(launches))
}

/// For a command, of which it is not known which kernels are the project's own. So a refusal only
/// explains a lack of launches.
pub(crate) fn find_in_command(launches: &Launches) -> Option<Error> {
    if launches.any() { fault(launches) } else { find(launches, &KernelCoverage::default()) }
}

pub(super) fn fault(launches: &Launches) -> Option<Error> {
    let error = Error::check(format!("a kernel faulted with {}", launches.fault?));
    Some(error.hint("`cargo gpu sanitize` names the line"))
}

/// Another library may try a launch and go on, unless the test then launches nothing at all.
fn refused_launch(launches: &Launches, own: &KernelCoverage) -> Option<Error> {
    let (kernel, refusal) = launches.refused.iter().find(|(kernel, _)| {
        !launches.kernels.contains(kernel) && (own.has(kernel) || !launches.any())
    })?;
    let name = kernel.symbol.as_deref().map(|symbol| format!("`{}`", readable(symbol)));
    let name = name.as_deref().unwrap_or("a kernel");
    let error = Error::check(format!("the driver refused to launch {name}, with {refusal}"));
    Some(error.hint("check the grid, the block and the shared memory"))
}

fn refused_module(launches: &Launches, own: &KernelCoverage) -> Option<Error> {
    let is_used = |image| launches.kernels.iter().any(|kernel| kernel.image == Some(image));
    let mut refused = launches.refused_images.iter().filter(|(image, _)| !is_used(**image));
    let (module, refusal) =
        refused.find_map(|(image, why)| Some((own.module_with(*image)?, why)))?;
    let error = Error::check(format!("the driver refused to load `{module}`, with {refusal}"));
    Some(error.hint("`cargo gpu smoke --load-only` says why"))
}

fn denial(launches: &Launches) -> Option<Error> {
    let refused = match launches.denial.as_ref()? {
        Denial::Context(error) => format!("a context, with {error}"),
        Denial::Memory { bytes } => format!("{} of memory", ByteSize(*bytes)),
    };
    let error = Error::machine(format!("it did not run, since the driver refused it {refused}"));
    Some(error.hint("stop the other programs that use the GPU"))
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind::{self, Check, Machine};
    use gpu_watch::{DriverError, ImageFingerprint, KernelLaunch};

    use super::*;

    /// The verdict on a test of a project whose one kernel is `own`.
    fn verdict(launched: &[&str], refused: &[&str]) -> Option<ErrorKind> {
        let kernel =
            |name: &&str| KernelLaunch { symbol: Some((*name).into()), ..Default::default() };
        let launches = Launches {
            kernels: launched.iter().map(kernel).collect(),
            refused: refused.iter().map(|name| (kernel(name), DriverError(1))).collect(),
            ..Launches::default()
        };
        find(&launches, &KernelCoverage::with_kernels(&[], &["own"])).map(|error| error.kind)
    }

    #[test]
    fn a_refused_kernel_has_to_launch_in_the_same_test() {
        assert_eq!(verdict(&["own"], &["own"]), None);
        assert_eq!(verdict(&["other"], &["own"]), Some(Check));
        assert_eq!(verdict(&["own"], &["other"]), None);
        assert_eq!(verdict(&[], &["other"]), Some(Check));
    }

    #[test]
    fn a_refused_module_counts_if_it_is_the_projects_and_never_loads() {
        let is_failure = |refused: &str, launched: &str| {
            let [refused, launched] =
                [refused, launched].map(|it| ImageFingerprint::new(it.as_bytes()));
            let launches = Launches {
                kernels: [KernelLaunch { image: Some(launched), ..Default::default() }].into(),
                refused_images: [(refused, DriverError(209))].into(),
                ..Launches::default()
            };
            find(&launches, &KernelCoverage::with_kernels(&[], &["own"])).is_some()
        };
        assert!(
            is_failure("own", "other") && !is_failure("own", "own") && !is_failure("other", "own")
        );
    }

    #[test]
    fn a_denial_is_the_machines_fault_and_hides_no_fault_of_a_kernel() {
        let kind = |launches| find(&launches, &KernelCoverage::default()).unwrap().kind;
        let denied = Launches { denial: Some(Denial::Memory { bytes: 1 }), ..Launches::default() };
        assert_eq!(kind(denied.clone()), Machine);
        assert_eq!(kind(Launches { fault: Some(DriverError(700)), ..denied }), Check);
    }

    #[test]
    fn a_command_that_launched_something_fails_only_by_a_fault() {
        let denied = Launches { denial: Some(Denial::Memory { bytes: 1 }), ..Launches::default() };
        let launched = Launches { kernels: [KernelLaunch::default()].into(), ..denied.clone() };
        assert!(find_in_command(&denied).is_some() && find_in_command(&launched).is_none());
        assert!(find_in_command(&Launches { fault: Some(DriverError(700)), ..launched }).is_some());
    }

    #[test]
    fn a_glob_matches_a_tests_name_with_or_without_its_module() {
        let globs = ["rejects_*".to_owned(), "bad::*".to_owned()];
        for (test, is_expected) in
            [("rejects_a", true), ("a::rejects_b", true), ("bad::a", true), ("it_rejects_a", false)]
        {
            assert_eq!(are_expected(&globs, test), is_expected, "{test}");
        }
    }
}
