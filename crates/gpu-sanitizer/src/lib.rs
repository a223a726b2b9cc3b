//! The arguments to give compute-sanitizer, and the findings and verdicts that come from its log.
//!
//! The sanitizer's exit status is never used: it can be 0 after a finding or a failed test, and
//! 255 after a test that passed. A verdict rests on the log and on how the test itself ended.
//!
//! This crate does no IO: it opens no file, reads no variable or clock, and starts no process.
//! It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod assertion;
mod command_line;
mod demangle;
mod explain;
mod finding;
mod fold;
mod frame;
mod gap;
mod help;
mod log;
mod meter;
mod outcome;
mod record;
mod render;
mod scan;
mod share;
mod suppression;
mod suppression_count;
mod tool;
mod user_args;

pub use command_line::SanitizerCommandLine;
pub use explain::RenderedFinding;
pub use finding::{Allocation, Finding, FindingKind};
pub use frame::{Frame, Location};
pub use gap::CheckGap;
pub use log::{LogProblem, SanitizerLog};
pub use meter::{LogLimit, LogMonitor};
pub use outcome::{Launched, SanitizedRun, SanitizerOutcome, SanitizerVerdict};
pub use suppression::{Suppression, Suppressions};
pub use suppression_count::SuppressionCount;
pub use tool::SanitizerTool;
pub use user_args::SanitizerArgs;
