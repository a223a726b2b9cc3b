//! The verdicts on the steps of `smoke` that are no case: loading the modules, and the MPI exchange.

use gpu_core::{Error, machine::Gpu};

use super::driver_codes;
use crate::{
    child::{ChildReply, load::LoadFailure, rank::RankProgress},
    fit::PickedImage,
    report::MpiExchange,
};

pub(crate) fn load(
    ChildReply { answers, process }: &ChildReply<Result<(), LoadFailure>>,
    gpu: &Gpu,
    picks: &[PickedImage<'_>],
) -> Result<(), Error> {
    let Some(answer) = answers.first() else {
        return Err(Error::check(format!("loading the modules on {gpu} {process}"))
            .note(process.excerpt())
            .hint("JIT-compiling large PTX takes minutes: raise `--timeout`, or build SASS for this GPU"));
    };
    let Err(LoadFailure { module, step, code }) = answer else { return Ok(()) };
    let module = module.and_then(|index| picks.get(index)).map(|pick| pick.module);
    let error = match module {
        Some(module) => Error::check(format!("`{}` fails on {gpu}: {step}", module.name)),
        None => Error::machine(format!("{gpu}: {step}")),
    };
    let error = error.hint("see what `cargo gpu detect` says of the driver");
    Err(driver_codes::explain(error, *code, gpu, module.as_slice()))
}

pub(crate) fn exchange(
    ChildReply { answers, process }: &ChildReply<RankProgress>,
    implementation: &str,
) -> MpiExchange {
    let device_pointers = answers.iter().any(|rank| rank.device_pointers);
    let ranks_done = answers.iter().filter(|rank| rank.is_done).count();
    let error = if ranks_done == 2 && process.has_succeeded() {
        None
    } else if answers.is_empty() {
        let error = Error::machine("two MPI ranks could not be set up");
        Some(error.hint("check that `mpirun -n 2 true` works"))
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
        error: error.map(|error| error.note(format!("mpirun {process}")).note(process.excerpt())),
        seconds: process.duration.as_secs_f64(),
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::{
        ErrorKind::{Check, Machine},
        ending::Ending,
    };

    use super::*;
    use crate::{
        fit,
        fixtures::{build, ended, gpu, module},
    };

    fn reply<T>(answers: Vec<T>, status: i32) -> ChildReply<T> {
        ChildReply { answers, process: ended(Ending::Exited(status), "") }
    }

    #[test]
    fn a_module_that_does_not_load_is_the_builds_fault_and_a_gpu_that_does_not_open_is_not() {
        let (build, gpu) = (build(vec![module("a", &[86], &[])]), gpu(0, 86));
        let picks = fit::picks(&build, &gpu, None).unwrap();
        let kind = |answers| load(&reply(answers, 0), &gpu, &picks).err().map(|error| error.kind);
        let failure = |module| vec![Err(LoadFailure { module, step: String::new(), code: None })];
        assert_eq!([kind(vec![Ok(())]), kind(Vec::new())], [None, Some(Check)]);
        assert_eq!([kind(failure(Some(0))), kind(failure(None))], [Some(Check), Some(Machine)]);
    }

    #[test]
    fn an_exchange_needs_both_ranks_to_finish() {
        let error = |done: &[bool], device_pointers, status| {
            let ranks = done.iter().map(|&is_done| RankProgress { device_pointers, is_done });
            exchange(&reply(ranks.collect(), status), "MPI").error
        };
        assert_eq!(error(&[false, false, true, true], true, 0), None);
        assert_eq!(error(&[], false, 0).unwrap().kind, Machine);
        assert_eq!(
            error(&[false, true], true, 0).unwrap().message,
            "MPI claims CUDA support and fails"
        );
        assert_eq!(error(&[true, true], false, 1).unwrap().kind, Check);
    }
}
