//! The rules and formats of `cargo gpu`: archs, config, the lock, plans, parsers and verdicts.
//!
//! This crate does no IO: it reads no file, variable or clock, and starts no process.
//! It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

#[macro_use]
mod text;

pub mod alloca;
pub mod arch;
pub mod budgets;
pub mod build_event;
pub mod built;
pub mod case_needs;
pub mod catalog;
pub mod config;
pub mod crate_groups;
pub mod digest;
pub mod dump;
pub mod ending;
pub mod error;
pub mod gate;
pub mod image;
pub mod library;
pub mod line_info;
pub mod lock;
pub mod machine;
pub mod missing;
pub mod occupancy;
pub mod old_driver;
pub mod plain;
pub mod resources;
pub mod smoke_protocol;
pub mod symbol;
pub mod target;
pub mod target_selection;
pub mod vars;
pub mod version;

pub use error::{Error, ErrorKind, Result};
pub use text::{count, did_you_mean, join, join_first};
