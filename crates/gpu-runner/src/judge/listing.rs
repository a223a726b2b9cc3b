//! Whether a test program's list of its tests can be trusted.

use gpu_bundle::TestProgram;
use gpu_core::{
    Error, missing,
    smoke_protocol::{self, CaseListing},
};
use gpu_process::EndedProcess;

use crate::plan::listing::Listing;

/// Libtest has to answer. Another harness that does not has listed nothing.
pub(crate) fn cargo_tests(program: &TestProgram, process: &EndedProcess) -> Result<Listing, Error> {
    check_loaded(program, process)?;
    let (listing, name) = (Listing::parse(&process.output), program.name());
    let error = match (program.uses_libtest, process.has_succeeded()) {
        (false, true) => return Ok(listing),
        (false, false) => return Ok(Listing::default()),
        (true, true) if listing.has_count => return Ok(listing),
        (true, true) => Error::input(format!("{name} printed no list of its tests"))
            .hint("check that the target runner starts the program, and passes on its output"),
        (true, false) => Error::input(format!("{name} {process} when asked for its tests"))
            .hint("check the arguments after `--`"),
    };
    Err(error.note(process.excerpt()))
}

pub(crate) fn smoke_cases(
    program: &TestProgram,
    process: &EndedProcess,
    listing: Option<CaseListing>,
) -> Result<CaseListing, Error> {
    check_loaded(program, process)?;
    let name = program.name();
    Err(match listing {
        Some(listing) if listing.format != smoke_protocol::FORMAT => {
            Error::input(format!("{name} has a newer gpu-smoke")).hint("update cargo-gpu-cuda")
        }
        Some(_) if program.modules.is_empty() => Error::check(format!(
            "{name} holds none of the modules that were built"
        ))
        .hint("have its launchers load the items of gpu.rs, and no other copy of the kernels"),
        Some(listing) => return Ok(listing),
        None if process.has_succeeded() => Error::check(format!("{name} has no smoke case"))
            .hint("set `harness = false` for it, and call `gpu_smoke::run!` from its `main`"),
        None => Error::check(format!("{name} {process} when asked for its cases"))
            .note(process.excerpt())
            .hint("run it with `--list`"),
    })
}

/// Fails if the dynamic loader refused to start the program.
fn check_loaded(program: &TestProgram, process: &EndedProcess) -> Result<(), Error> {
    let phrases = ["error while loading shared libraries", "' not found (required by"];
    if process.has_succeeded() || !phrases.iter().any(|phrase| process.output.contains(phrase)) {
        return Ok(());
    }
    let hint = match missing::loaded_library_in(&process.output) {
        Some(library) => missing::how_to_run_with(library),
        None => "build it on a system that is no newer than this one".to_owned(),
    };
    let error = Error::machine(format!("{} cannot start on this machine", program.name()));
    Err(error.note(process.excerpt()).hint(hint))
}

#[cfg(test)]
mod tests {
    use gpu_core::{ErrorKind, ending::Ending};

    use super::*;
    use crate::fixtures::{build, ended, module};

    const UNLOADABLE: &str = "error while loading shared libraries";

    fn tests(uses_libtest: bool, status: i32, output: &str) -> Result<usize, ErrorKind> {
        let program = TestProgram { uses_libtest, ..build(Vec::new()).programs.remove(0) };
        let listing = cargo_tests(&program, &ended(Ending::Exited(status), output));
        listing.map(|listing| listing.names.len()).map_err(|error| error.kind)
    }

    #[test]
    fn libtest_has_to_give_a_whole_listing() {
        assert_eq!(tests(true, 0, "a: test\n\n1 test, 0 benchmarks"), Ok(1));
        assert_eq!(tests(true, 0, ""), Err(ErrorKind::Input));
        assert_eq!(tests(true, 101, "a: test"), Err(ErrorKind::Input));
    }

    #[test]
    fn another_harness_that_refuses_to_list_has_listed_nothing() {
        assert_eq!(tests(false, 0, &format!("{UNLOADABLE}: test")), Ok(1));
        assert_eq!(tests(false, 2, "a: test"), Ok(0));
        assert_eq!(tests(false, 127, UNLOADABLE), Err(ErrorKind::Machine));
    }

    #[test]
    fn a_smoke_test_needs_a_listing_that_can_be_read_and_a_module() {
        let message = |modules, format: Option<u32>, status, output| {
            let listing =
                format.map(|format| CaseListing { format, groups: None, cases: Vec::new() });
            let process = ended(Ending::Exited(status), output);
            let result = smoke_cases(&build(modules).programs[0], &process, listing);
            result.err().map(|error| error.message.replace("demo::smoke ", "")).unwrap_or_default()
        };
        let one = || vec![module("a", &[86], &[])];
        assert_eq!(message(one(), Some(1), 0, ""), "");
        assert_eq!(message(one(), Some(2), 0, ""), "has a newer gpu-smoke");
        assert_eq!(
            message(Vec::new(), Some(1), 0, ""),
            "holds none of the modules that were built"
        );
        assert_eq!(message(one(), None, 0, ""), "has no smoke case");
        assert_eq!(message(one(), None, 1, ""), "exited with status 1 when asked for its cases");
        assert_eq!(message(one(), None, 127, UNLOADABLE), "cannot start on this machine");
    }
}
