//! The crate as its caller uses it, and its workflows as YAML, bash and actionlint read them.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the tests run what the crate writes"
)]

mod check;
mod errors;
mod expansion;
mod fixtures;
mod gate;
mod hosts;
mod install;
mod lint;
mod release;
mod runner;
mod steps;
mod workflow;
