//! What to ask of compute-sanitizer, and what its answer means.
//!
//! Its exit status means nothing: it can be 0 after a finding or a failed test, and 255 after a
//! test that passed. An [`Outcome`] rests on the test's own [`Ending`] and on the [`Log`].

mod finding;
mod frame;
mod log;
mod outcome;
mod record;
mod render;
mod run;
mod scan;
mod suppression;
mod tool;

pub use finding::{Allocation, Finding, Kind};
pub use frame::{Frame, Location};
pub use log::{Flaw, Log};
pub use outcome::{Ending, Outcome, Verdict};
pub use run::conclude;
pub use suppression::{Suppression, Suppressions, Tally};
pub use tool::Tool;
