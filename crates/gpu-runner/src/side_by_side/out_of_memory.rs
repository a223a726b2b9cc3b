//! Tells from a test's own words whether it failed for want of GPU memory. It does no IO.

/// As the driver, cudart, cuBLAS, cuDNN and the other libraries say it.
const PHRASES: [&str; 4] = [
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "out of memory",
    "_STATUS_ALLOC_FAILED",
];
/// gpu-smoke ends a line so if it cannot get a context.
const NO_CONTEXT: &str = "the driver returned error 2";

/// Whether this message of failure is about memory, and names no other error of the driver's.
pub(crate) fn is_named_in(message: &str) -> bool {
    let names_it = PHRASES.iter().any(|phrase| message.contains(phrase))
        || message.lines().any(|line| line.ends_with(NO_CONTEXT));
    names_it && !names_another_error(message)
}

/// Judges by the first failure in a test's output. A test may log that memory is short, go on, and
/// then fail for a reason of its own.
pub(crate) fn ended_test(output: &str) -> bool {
    is_named_in(first_failure(output)) && !names_another_error(output)
}

fn names_another_error(text: &str) -> bool {
    text.split("CUDA_ERROR_").skip(1).any(|name| !name.starts_with("OUT_OF_MEMORY"))
}

/// The message of the first panic or returned error. Failing those, it is the last line.
fn first_failure(output: &str) -> &str {
    const PANIC: &str = " panicked at ";
    let after_panic = output.find(PANIC).and_then(|at| Some(at + output[at..].find('\n')?));
    let returned = output.find("\nError: ").or(output.starts_with("Error: ").then_some(0));
    let Some(start) = after_panic.into_iter().chain(returned).min() else {
        return output.lines().last().unwrap_or_default();
    };
    let ends =
        ["\nnote: ", "\nstack backtrace:", "\nStack backtrace:", "\nthread '", "\nfailures:"];
    let message = &output[start..];
    &message[..ends.iter().filter_map(|end| message.find(end)).min().unwrap_or(message.len())]
}

#[cfg(test)]
mod tests {
    use gpu_core::machine::{Driver, DriverState};

    use super::*;

    const CUDARC: &str = "DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")";

    fn panicked(message: &str) -> String {
        format!(
            "\nthread 'big' (7) panicked at a.rs:1:1:\n{message}\nnote: run with `RUST_BACKTRACE=1`"
        )
    }

    #[test]
    fn a_panic_a_returned_error_and_an_abort_can_each_be_for_want_of_memory() {
        for output in [
            panicked(CUDARC),
            panicked(CUDARC) + &panicked("PoisonError"),
            "---- big stdout ----\nError: no tensor\n\nCaused by:\n    CUBLAS_STATUS_ALLOC_FAILED"
                .into(),
            "terminate called\n  what():  std::bad_alloc: cudaErrorMemoryAllocation".into(),
        ] {
            assert!(ended_test(&output), "{output}");
        }
    }

    #[test]
    fn a_failure_of_another_kind_is_never_put_down_to_memory() {
        for output in [
            String::new(),
            format!("{CUDARC}, so a smaller tile is used{}", panicked("left: 1, right: 2")),
            panicked("left: 1, right: 2") + &panicked(CUDARC),
            format!("CUDA_ERROR_ILLEGAL_ADDRESS{}", panicked(CUDARC)),
            "out of memory, so it tries again\nSegmentation fault".into(),
        ] {
            assert!(!ended_test(&output), "{output}");
        }
    }

    #[test]
    fn a_context_that_cannot_be_made_counts_only_with_error_2() {
        let problem = |code| Driver::unusable(DriverState::of_code(code)).problem().unwrap();
        assert!(is_named_in(&problem(2).to_string()));
        assert!(!is_named_in(&problem(201).to_string()));
    }
}
