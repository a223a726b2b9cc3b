//! Asks each test program for its tests, which gives the plan.

use anyhow::Result;
use gpu_bundle::TestProgram;
use gpu_core::{machine::Gpu, smoke_protocol::CaseListing, vars};

use crate::{
    RunRequest, Testbed,
    execute::{read_json, show_first},
    judge,
    plan::{
        self, Batch,
        arguments::LibtestArguments,
        cargo_tests::{self, Listed},
        listing::Listing,
    },
};

pub(super) fn plan<'a>(request: &RunRequest, testbed: &'a Testbed<'_>) -> Result<Vec<Batch<'a>>> {
    let Testbed { build, driver, listener, .. } = testbed;
    let _activity = listener.begin("Listing", "tests", None);
    let mut batches = Vec::new();
    if request.command.is_some() {
        return Ok(batches);
    }
    if request.suite.is_smoke() {
        for program in build.programs.iter().filter(|program| program.is_smoke()) {
            let listing = list_cases(request, testbed, program)?;
            batches.push(plan::smoke::batch(build, driver, program, &listing));
        }
        return Ok(batches);
    }
    let (suite, arguments) = (&request.suite, &LibtestArguments::parse(&request.arguments));
    for gpu in cargo_tests::gpus(&driver.gpus) {
        for program in &build.programs {
            let listed = list_tests(request, testbed, program, gpu, arguments)?;
            batches.push(cargo_tests::batch(suite, arguments, program, gpu, listed));
        }
        batches.extend(
            build.doctests.iter().map(|it| cargo_tests::doctests(suite, arguments, it, gpu)),
        );
    }
    Ok(batches)
}

fn list_cases(
    request: &RunRequest,
    testbed: &Testbed<'_>,
    program: &TestProgram,
) -> Result<CaseListing> {
    let supervisor = &testbed.machine.supervisor;
    let folder = supervisor.cancel.temporary_folder()?;
    let file = folder.path().join("listing.json");
    // The flag keeps a program with another harness from running its tests.
    let mut command = testbed.command(&program.command_line(&["--list".into()]), program)?;
    let process = supervisor.run(command.env(vars::SMOKE_LIST, &file), request.timeout)?;
    Ok(judge::listing::smoke_cases(program, &process, read_json(&file))?)
}

/// A harness may ignore a test because of the GPU, so each GPU has a listing of its own.
fn list_tests(
    request: &RunRequest,
    testbed: &Testbed<'_>,
    program: &TestProgram,
    gpu: &Gpu,
    arguments: &LibtestArguments,
) -> Result<Listed> {
    // A plain `main` would run when asked. Every harness that has `--list` has this flag too.
    if !program.uses_libtest
        && memchr::memmem::find(&fs_err::read(&program.file)?, b"include-ignored").is_none()
    {
        return Ok(Listed::Nothing);
    }
    let ask = |flags: &[&str]| -> Result<Listing> {
        let flags = Vec::from_iter(flags.iter().map(ToString::to_string));
        let line = program.command_line(&[&flags, arguments.options()].concat());
        let mut command = testbed.command(&line, program)?;
        show_first(&mut command, testbed, gpu);
        let process = testbed.machine.supervisor.run(&mut command, request.timeout)?;
        Ok(judge::listing::cargo_tests(program, &process)?)
    };
    let Listing { names, has_tests, .. } = ask(&["--list"])?;
    Ok(if has_tests || program.uses_libtest {
        let runs_all = names.is_empty() || arguments.runs_ignored_tests();
        let ignored = if runs_all { Vec::new() } else { ask(&["--list", "--ignored"])?.names };
        Listed::Tests { names, ignored }
    } else if names.is_empty() {
        Listed::Nothing
    } else {
        Listed::OnlyBenchmarks(names)
    })
}
