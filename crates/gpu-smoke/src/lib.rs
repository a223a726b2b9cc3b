//! The harness of a kernel crate's `tests/smoke.rs`: cases that launch kernels and check values.
//!
//! It may not let a case pass that did not run. It launches nothing itself and links no CUDA
//! library, so it works beside any version of any binding.
//!
//! ```toml
//! [[test]]
//! name = "smoke"
//! harness = false
//! ```
//!
//! ```no_run
//! use gpu_smoke::{Case, Check, Result};
//!
//! fn main() {
//!     gpu_smoke::run!([Case::new("double", double)]);
//! }
//!
//! fn double(check: &Check) -> Result {
//!     for n in [0, 1, 257] {
//!         let input: Vec<i32> = (1..=n).collect();
//!         let expected: Vec<i32> = input.iter().map(|x| 2 * x).collect();
//!         check.exact(format!("n = {n}"), &double_on_gpu(&input)?, &expected)?;
//!     }
//!     Ok(())
//! }
//! # fn double_on_gpu(_: &[i32]) -> Result<Vec<i32>> { Err("no GPU".into()) }
//! ```
//!
//! # Where a case runs
//!
//! Cases run one at a time on device 0, which `CUDA_VISIBLE_DEVICES` chooses. The harness holds
//! that device's primary context around each case and synchronises it afterwards, so a fault in
//! work that the case never waited for still fails it. A fault can spoil CUDA for the rest of its
//! process: under `cargo test` the later cases may then fail too, while nextest and
//! `cargo gpu smoke` give each case its own process.
//!
//! | Situation | `cargo test` and nextest | With `CARGO_GPU_REQUIRE=1` |
//! |---|---|---|
//! | No GPU, or the crate was built without kernels | ignored | fails |
//! | The case's group is meant for the GPU, and the targets left it out | ignored | fails |
//! | The case or its group is for other GPUs, or the group's feature is off | ignored | ignored |
//! | The crate has no such group | fails | fails |
//!
//! An ignored case fails if `--ignored` or `--include-ignored` makes it run.
//!
//! # Writing a case that proves something
//!
//! - Use seeded inputs that are not zero, and fill outputs beforehand with a value that no result
//!   has. Otherwise a launch that does nothing can look right.
//! - Compare through [`Check`]. `cargo gpu smoke` counts those comparisons, and does not accept a
//!   run without any. It cannot see an `assert!`.
//! - `cargo gpu smoke` also runs each case with the GPUs hidden, and reports one that still passes
//!   as testing a CPU fallback.
//! - So give length zero no case of its own. It rightly launches nothing and compares no values,
//!   which looks like both mistakes. Make it one size among several, as above.
#![warn(missing_docs)]
#![forbid(unsafe_code)]

mod case;
mod check;
mod decide;
mod execute;
mod harness;

pub use case::{Case, Result};
pub use check::{Check, Mismatch, Tolerance};
#[doc(hidden)]
pub use harness::run as __run;

/// Runs [`Case`]s with libtest's command line, then exits: with 101 if one failed.
///
/// It takes an array, or anything else that iterates over cases. It is a macro because it reads,
/// as the calling crate compiles, which kernels that crate's build script built.
#[macro_export]
macro_rules! run {
    ($cases:expr $(,)?) => {
        $crate::__run(::core::option_env!("CARGO_GPU_GROUPS"), $cases)
    };
}
