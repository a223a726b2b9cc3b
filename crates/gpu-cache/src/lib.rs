//! Answers one question for builds and for the command: is this result still right?
//!
//! Everything that a result depends on is an [`input::Input`]. A list of those gives a job its cache
//! key, tells cargo what to watch, fills the receipt, and names the reason for a rebuild.
//!
//! This crate starts no compiler and never prints. It serves the sibling crates only, and promises
//! nothing to others.
#![doc(hidden)]

mod change_detector;
pub mod disk;
pub mod hashing;
pub mod history;
pub mod input;
pub mod listing;
pub mod machine;
pub mod memo;
pub mod observer;
pub mod portable;
pub mod preprocessed;
pub mod prune;
pub mod receipt;
pub mod record;
pub mod shadowing;
pub mod storage;
pub mod transfer;
