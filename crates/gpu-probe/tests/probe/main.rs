//! Tests of the probes. This program is also their child, and the ranks of the MPI tests.
//!
//! The fakes have majors that no release has, so that a machine's real libraries take no part.

/// The trials for functions that panic when they fail.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(crate::trial(module_path!(), stringify!($test), $test)),*]
    };
}

mod fakes;
mod faults;
mod gpus;
mod libraries;
mod mpi;
mod owners;
mod pinned;
mod pip;
mod real_mpi;
mod sandbox;
mod snapshot;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    gpu_process::guard::serve_if_asked();
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.split_first().map(|(role, rest)| (role.as_str(), rest)) {
        Some(("__probe", rest)) => gpu_probe::serve(rest).unwrap(),
        Some(("__report", _)) => faults::report(),
        Some(("__rank", [library])) => real_mpi::rank(library.as_ref()),
        _ => return libtest_mimic::run(&Arguments::from_args(), all_trials()).exit_code(),
    }
    ExitCode::SUCCESS
}

fn all_trials() -> Vec<Trial> {
    let self_contained = [
        faults::trials(),
        gpus::trials(),
        libraries::trials(),
        mpi::trials(),
        owners::trials(),
        pinned::trials(),
        snapshot::trials(),
    ];
    let need_tools = [pip::trials(), real_mpi::trials()].into_iter().flatten();
    let ignored = need_tools.map(|trial| trial.with_ignored_flag(true));
    self_contained.into_iter().flatten().chain(ignored).collect()
}

fn trial(module: &str, name: &str, test: fn()) -> Trial {
    Trial::test(format!("{}::{name}", module.trim_start_matches("probe::")), move || {
        test();
        Ok(())
    })
}
