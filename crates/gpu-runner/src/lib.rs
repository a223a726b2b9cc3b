//! Runs a build's tests on this machine's GPUs.
//!
//! The three suites share one way from a [`RunRequest`] to a [`Report`]:
//!
//! | Module | Does |
//! |---|---|
//! | `plan` | Says which units to run: each is one start of one test, plain, watched or sanitized |
//! | `execute` | Runs one unit, and says what happened |
//! | `judge` | Turns that into a verdict, and does no IO |
//! | `report` | Holds the results. Text, JSON, JUnit and annotations are views of it |
//! | `run` | Leads a run through those four |
//!
//! This crate builds nothing, parses no command line and never prints: it tells a
//! [`listener::RunListener`] what happens. It serves the command only, and promises nothing to others.
#![doc(hidden)]

pub mod child;
mod execute;
mod fit;
#[cfg(test)]
mod fixtures;
mod judge;
pub mod listener;
pub mod machine;
mod plan;
mod pytest;
pub mod report;
mod request;
mod run;
mod testbed;
pub mod watch;

pub use judge::suite::check_report;
pub use plan::listing::listed_names;
pub use report::Report;
pub use request::{RunRequest, Suite};
pub use run::{add_lines, run};
pub use testbed::Testbed;
