//! Judges what came of each smoke run, and of them all. It does no IO.

use std::collections::BTreeSet;

use gpu_core::{
    Error, ErrorKind, count,
    ending::Ending,
    gate::Gate,
    join,
    machine::Gpu,
    smoke_protocol::{self, CaseListing, HarnessOutcome},
};
use gpu_watch::Launches;

use super::{
    explain,
    report::{CaseOutcome, MpiExchange, SmokeReport},
};
use crate::{
    child::{ChildReply, load::LoadFailure, rank::RankProgress},
    fit::PickedImage,
    process::EndedProcess,
    side_by_side::out_of_memory,
    test_build::{TestBuild, TestModule, TestProgram},
};

pub(super) fn of_load(
    reply: &ChildReply<Result<(), LoadFailure>>,
    gpu: &Gpu,
    picks: &[PickedImage<'_>],
) -> Result<(), Error> {
    let Some(answer) = reply.answers.first() else {
        return Err(Error::check(format!("loading the modules on {gpu} {}", reply.ended))
            .note(&reply.ended.output)
            .hint("JIT-compiling large PTX takes minutes: raise `--timeout`, or build SASS for this GPU"));
    };
    let Err(LoadFailure { module, step, code }) = answer else { return Ok(()) };
    let module = module.and_then(|index| picks.get(index)).map(|pick| pick.module);
    let error = match module {
        Some(module) => Error::check(format!("`{}` fails on {gpu}: {step}", module.name)),
        None => Error::machine(format!("{gpu}: {step}")),
    };
    let error = error.hint("see what `cargo gpu detect` says of the driver");
    Err(explain::driver_error(error, *code, gpu, module.as_slice()))
}

pub(super) fn of_listing(
    listing: Option<CaseListing>,
    ended: &EndedProcess,
    program: &TestProgram,
) -> Result<CaseListing, Error> {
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
        None if ended.ending == Ending::Exited(0) => {
            Error::check(format!("{name} has no smoke case"))
                .hint("set `harness = false` for it, and call `gpu_smoke::run!` from its `main`")
        }
        None if ended.was_refused_by_loader() => {
            Error::machine(format!("{name} cannot start here"))
                .note(&ended.output)
                .hint(ended.loader_hint())
        }
        None => Error::check(format!("{name} {ended} when asked for its cases"))
            .note(&ended.output)
            .hint("run it with `--list`"),
    })
}

/// A case passes only if it said so, compared a value, and then exited with 0.
pub(super) fn of_case(
    said: Option<HarnessOutcome>,
    ended: &EndedProcess,
    gpu: &Gpu,
    modules: &[&TestModule],
) -> CaseOutcome {
    let (error, code) = match (said, ended.ending) {
        (Some(HarnessOutcome::Passed { values: 0, .. }), Ending::Exited(0)) => {
            (Error::check("it compared no value").hint("compare its results through `Check`"), None)
        }
        (Some(HarnessOutcome::Passed { values, .. }), Ending::Exited(0)) => {
            return CaseOutcome::Passed { values };
        }
        (Some(HarnessOutcome::Failed { message, cuda_error }), _) => {
            (Error::check(message), cuda_error)
        }
        _ => (unfinished(ended), None),
    };
    CaseOutcome::Failed { error: explain::driver_error(error, code, gpu, modules) }
}

/// Whether the case failed, and only for want of GPU memory.
pub(super) fn lacked_memory(said: Option<&HarnessOutcome>) -> bool {
    const OUT_OF_MEMORY: i32 = 2;
    // A mismatch is the message whatever followed it, and a fault shows at the synchronise.
    matches!(
        said,
        Some(HarnessOutcome::Failed { message, cuda_error: None | Some(OUT_OF_MEMORY) })
            if out_of_memory::is_named_in(message)
    )
}

/// Whether a control run shows what it should, whatever ran beside it. A pass or a hang fails the
/// case, so only a failure that names none of the control's `refusals` is in doubt.
pub(super) fn is_conclusive(
    said: Option<&HarnessOutcome>,
    ended: &EndedProcess,
    refusals: &[&str],
) -> bool {
    match said {
        Some(HarnessOutcome::Failed { message, .. })
            if refusals.iter().any(|refusal| message.contains(refusal)) =>
        {
            true
        }
        Some(HarnessOutcome::Passed { .. }) => true,
        _ => ended.ending == Ending::TimedOut,
    }
}

/// A control run is as it should be if the case failed or crashed.
pub(super) fn of_control(
    said: Option<HarnessOutcome>,
    ended: &EndedProcess,
    condition: &str,
) -> Result<(), Error> {
    match (said, ended.ending) {
        (Some(HarnessOutcome::Passed { .. }), _) => {
            Err(Error::check(format!("it passes {condition}, so it tests a CPU fallback"))
                .hint("call the launcher itself, and let its error fail the case"))
        }
        (_, Ending::TimedOut) => Err(unfinished(ended)),
        _ => Ok(()),
    }
}

/// A case that has passed must pass again while it is watched, and must launch something.
pub(super) fn of_watched(outcome: CaseOutcome, launches: &Launches) -> Result<(), Error> {
    match outcome {
        CaseOutcome::Failed { error } => {
            Err(Error::check("it passed, and then failed while its launches were watched")
                .note(error.to_string())
                .hint("if it does not fail by chance, pass `--no-watch`"))
        }
        _ if launches.any() => Ok(()),
        _ => Err(Error::check("it passes without launching a kernel")
            .notes(
                (!launches.captured.is_empty())
                    .then_some("it captured a launch in a graph that it never launched"),
            )
            .hint("call the launcher itself, and not code that can work on the CPU")),
    }
}

fn unfinished(ended: &EndedProcess) -> Error {
    let hint = match ended.ending {
        Ending::TimedOut => "look for a barrier that some threads miss, or raise `--timeout`",
        _ => "run the case alone with `cargo test --test smoke -- NAME`",
    };
    Error::check(format!("it {ended}")).note(&ended.output).hint(hint)
}

/// Gives the warnings of a suite that passes.
pub(super) fn of_suite(report: &SmokeReport, build: &TestBuild) -> Result<Vec<String>, Error> {
    let failures: Vec<_> = report.failures().collect();
    if !failures.is_empty() {
        // CI may retry a fault of the machine's, so one of the code's must not hide behind it.
        let is_machine = failures.iter().all(|(_, error)| error.kind == ErrorKind::Machine);
        let kind = if is_machine { ErrorKind::Machine } else { ErrorKind::Check };
        let lines = failures.iter().map(|(run, error)| {
            format!("{}: {}", report.label(run), error.message.lines().next().unwrap_or_default())
        });
        return Err(Error::new(kind, format!("{} failed", count(failures.len(), "smoke run")))
            .notes(lines)
            .hint("each failure is shown in full above the table"));
    }
    if report.runs.is_empty() {
        return Err(Error::check("there is no smoke case to run")
            .hint("add tests/smoke.rs with gpu-smoke, or ask for less with `--load-only`"));
    }
    for gpu in &report.gpus {
        if !report.passes().any(|run| run.gpu == Some(gpu.index)) {
            return Err(Error::check(format!("every case was skipped on {gpu}"))
                .hint("add a case for this GPU, or hide it with CUDA_VISIBLE_DEVICES"));
        }
    }
    let warnings =
        [untried_ptx(report), crates_without_case(report, build), untested_modules(report, build)];
    Ok(warnings.into_iter().flatten().collect())
}

/// Another crate's case counts too, if it was seen to launch one of the kernels.
fn crates_without_case(report: &SmokeReport, build: &TestBuild) -> Option<String> {
    let covered = report.coverage.iter().flat_map(|coverage| &coverage.modules);
    let covered =
        covered.filter(|module| !module.launched.is_empty()).map(|module| &module.package);
    let tested: BTreeSet<_> = report.runs.iter().map(|run| &run.package).chain(covered).collect();
    let packages: BTreeSet<_> = build.modules.iter().map(|module| &module.package).collect();
    let names = join(packages.difference(&tested), ", ");
    (!names.is_empty()).then(|| format!("these kernel crates have no smoke case: {names}"))
}

fn untried_ptx(report: &SmokeReport) -> Option<String> {
    let newer_drivers = report.runs.iter().filter_map(|run| match run.outcome {
        CaseOutcome::DriverTooOld { needs } => Some(needs),
        _ => None,
    });
    let driver = newer_drivers.max()?.as_driver();
    Some(format!("the SASS ran, and the PTX was not tried: it needs driver {driver}"))
}

fn untested_modules(report: &SmokeReport, build: &TestBuild) -> Option<String> {
    let is_untested = |module: &&TestModule| {
        let was_loaded = report.gpus.iter().any(|gpu| module.gate.admits(gpu.arch));
        let is_held =
            build.programs.iter().any(|program| program.is_smoke() && program.holds(module));
        let has_case =
            module.gate == Gate::default() || report.passes().any(|run| run.group == module.group);
        was_loaded && !(is_held && has_case)
    };
    let names = join(build.modules.iter().filter(is_untested).map(TestModule::full_name), ", ");
    (!names.is_empty()).then(|| format!("these modules load, and no case is for them: {names}"))
}

pub(super) fn of_exchange(reply: &ChildReply<RankProgress>, implementation: &str) -> MpiExchange {
    let ChildReply { answers, ended } = reply;
    let device_pointers = answers.iter().any(|rank| rank.device_pointers);
    let ranks_done = answers.iter().filter(|rank| rank.is_done).count();
    let error = if ranks_done == 2 && ended.ending == Ending::Exited(0) {
        None
    } else if answers.is_empty() {
        Some(
            Error::machine("two MPI ranks could not be set up")
                .hint("check that `mpirun -n 2 true` works"),
        )
    } else if device_pointers {
        Some(Error::check(format!("{implementation} claims CUDA support and fails")).hint(
            "check that its transports, such as UCX, were built with CUDA; or switch its CUDA support off",
        ))
    } else {
        let error = Error::check("the halo exchange through the host failed");
        Some(error.hint("try a plain MPI program with two ranks"))
    };
    MpiExchange {
        implementation: implementation.to_owned(),
        device_pointers,
        error: error.map(|error| error.note(format!("mpirun {ended}")).note(&ended.output)),
        seconds: ended.duration.as_secs_f64(),
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::arch::Sm;

    use super::*;
    use crate::{
        fixtures::{build, ended, gpu, module, version},
        smoke::report::CaseRun,
    };

    const PASSED: CaseOutcome = CaseOutcome::Passed { values: 1 };

    fn compared(values: u64) -> Option<HarnessOutcome> {
        Some(HarnessOutcome::Passed { comparisons: 1, values })
    }

    fn case_error(said: Option<HarnessOutcome>, ending: Ending) -> Option<Error> {
        match of_case(said, &ended(ending, ""), &gpu(0, 86), &[]) {
            CaseOutcome::Failed { error } => Some(error),
            _ => None,
        }
    }

    /// One run on each of as many GPUs as there are outcomes.
    fn suite(outcomes: Vec<CaseOutcome>, modules: Vec<TestModule>) -> Result<Vec<String>, Error> {
        let mut report = SmokeReport::default();
        for (index, outcome) in outcomes.into_iter().enumerate() {
            report.gpus.push(gpu(index, 90));
            let (package, case) = ("demo".into(), "case".into());
            report.runs.push(CaseRun {
                package,
                case,
                group: None,
                gpu: Some(index),
                mode: None,
                outcome,
                seconds: 0.0,
            });
        }
        of_suite(&report, &build(modules))
    }

    #[test]
    fn a_case_passes_only_with_a_value_and_a_clean_exit() {
        assert_eq!(case_error(compared(4), Ending::Exited(0)), None);
        for (said, ending, message) in [
            (compared(0), Ending::Exited(0), "it compared no value"),
            (compared(4), Ending::Signaled(6), "it crashed with signal 6"),
            (compared(4), Ending::TimedOut, "it did not finish in 3 s"),
            (None, Ending::Exited(0), "it exited with status 0"),
        ] {
            assert_eq!(case_error(said, ending).unwrap().message, message);
        }
    }

    #[test]
    fn the_drivers_error_decides_whose_fault_a_failure_is() {
        let kind = |message: &str, cuda_error| {
            let said = HarnessOutcome::Failed { message: message.into(), cuda_error };
            case_error(Some(said), Ending::Exited(101)).unwrap().kind
        };
        assert_eq!(kind("wrong", Some(700)), ErrorKind::Check);
        assert_eq!(kind("wrong", Some(2)), ErrorKind::Machine);
        assert_eq!(kind("CUDA_ERROR_OUT_OF_MEMORY", None), ErrorKind::Machine);
    }

    #[test]
    fn a_control_run_may_crash_and_may_neither_pass_nor_hang() {
        let control = |said, ending| of_control(said, &ended(ending, ""), "with no GPU");
        assert_eq!(control(None, Ending::Signaled(6)), Ok(()));
        assert!(control(None, Ending::TimedOut).is_err());
        assert!(
            control(compared(1), Ending::Exited(1)).unwrap_err().message.contains("CPU fallback")
        );
    }

    fn failed(message: &str, cuda_error: Option<i32>) -> Option<HarnessOutcome> {
        Some(HarnessOutcome::Failed { message: message.into(), cuda_error })
    }

    #[test]
    fn a_fault_or_a_mismatch_is_not_put_down_to_memory() {
        assert!(lacked_memory(failed("CUDA_ERROR_OUT_OF_MEMORY", None).as_ref()));
        for said in
            [failed("CUDA_ERROR_OUT_OF_MEMORY", Some(700)), failed("x: wrong", Some(2)), None]
        {
            assert!(!lacked_memory(said.as_ref()));
        }
    }

    #[test]
    fn a_control_that_fails_for_a_reason_of_its_own_proves_nothing_beside_others() {
        let is_conclusive = |said: Option<HarnessOutcome>| {
            is_conclusive(said.as_ref(), &ended(Ending::Exited(101), ""), &["NO_DEVICE"])
        };
        assert!(is_conclusive(failed("CUDA_ERROR_NO_DEVICE", None)) && is_conclusive(compared(1)));
        assert!(!is_conclusive(failed("address in use", None)) && !is_conclusive(None));
    }

    #[test]
    fn a_program_that_lists_no_case_is_told_from_one_that_cannot_start() {
        let program = &build(Vec::new()).programs[0];
        let error = |ending, output| of_listing(None, &ended(ending, output), program).unwrap_err();
        assert_eq!(error(Ending::Exited(0), "").message, "demo::smoke has no smoke case");
        assert_eq!(
            error(Ending::Exited(127), "error while loading shared libraries").kind,
            ErrorKind::Machine
        );
        assert_eq!(error(Ending::Signaled(11), "").kind, ErrorKind::Check);
    }

    #[test]
    fn the_suite_needs_a_pass_on_every_gpu() {
        assert_eq!(suite(vec![PASSED, PASSED], Vec::new()), Ok(Vec::new()));
        assert_eq!(
            suite(Vec::new(), Vec::new()).unwrap_err().message,
            "there is no smoke case to run"
        );
        let skipped = CaseOutcome::Skipped { reason: String::new() };
        let error = suite(vec![PASSED, skipped], Vec::new()).unwrap_err();
        assert_eq!(error.message, "every case was skipped on GPU 1 (card, sm_90)");
    }

    #[test]
    fn a_fault_of_the_code_does_not_hide_behind_one_of_the_machine() {
        let failed = |kind| CaseOutcome::Failed { error: Error::new(kind, "") };
        let kind = |outcomes| suite(outcomes, Vec::new()).unwrap_err().kind;
        assert_eq!(kind(vec![failed(ErrorKind::Machine), PASSED]), ErrorKind::Machine);
        assert_eq!(
            kind(vec![failed(ErrorKind::Machine), failed(ErrorKind::Check)]),
            ErrorKind::Check
        );
    }

    #[test]
    fn a_gated_module_without_a_case_is_warned_of() {
        let mut newer = TestModule { group: Some("hopper".into()), ..module("newer", &[90], &[]) };
        newer.gate.min = Some(Sm(90));
        let warnings = suite(vec![PASSED], vec![module("plain", &[90], &[]), newer]).unwrap();
        assert_eq!(warnings, ["these modules load, and no case is for them: demo/newer"]);
        let untried = CaseOutcome::DriverTooOld { needs: version("12.9") };
        assert!(suite(vec![untried], Vec::new()).is_err(), "PTX that was not tried is no pass");
    }

    #[test]
    fn a_watched_case_needs_a_launch() {
        let graph = Launches {
            has_graph: true,
            captured: [Default::default()].into(),
            ..Launches::default()
        };
        assert_eq!(of_watched(PASSED, &graph), Ok(()));
        assert!(of_watched(PASSED, &Launches::default()).is_err());
        assert!(of_watched(CaseOutcome::Failed { error: Error::check("") }, &graph).is_err());
    }

    #[test]
    fn a_kernel_crate_with_no_case_is_named() {
        let foreign = TestModule { package: "other".into(), ..module("a", &[90], &[]) };
        let warnings = suite(vec![PASSED], vec![foreign]).unwrap();
        assert_eq!(warnings, ["these kernel crates have no smoke case: other"]);
    }

    #[test]
    fn an_exchange_needs_both_ranks_to_finish() {
        let kind = |steps: &[bool], status| {
            let answers =
                steps.iter().map(|&is_done| RankProgress { device_pointers: false, is_done });
            let reply =
                ChildReply { answers: answers.collect(), ended: ended(Ending::Exited(status), "") };
            of_exchange(&reply, "MPI").error.map(|error| error.kind)
        };
        assert_eq!(kind(&[false, false, true, true], 0), None);
        assert_eq!(kind(&[false, false, true, true], 1), Some(ErrorKind::Check));
        assert_eq!(kind(&[false, false, true], 0), Some(ErrorKind::Check));
        assert_eq!(kind(&[], 0), Some(ErrorKind::Machine));
    }
}
