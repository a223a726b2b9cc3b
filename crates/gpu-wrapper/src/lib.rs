//! The program that other builders run as `nvcc`, and the ledger in which it records their outputs.
//!
//! A call that compiles one source goes through the staged cache. Any other, and any that fails
//! there, goes to the real nvcc, so outputs, diagnostics and exit codes are nvcc's.
//!
//! This crate knows nothing of cargo but `OUT_DIR`, and judges no build. It serves the sibling
//! crates only, and promises nothing to others.
#![doc(hidden)]

pub mod command_line;
mod depfile;
pub mod device_code;
pub mod freshness;
pub mod ledger;
mod pass_through;
mod plan;
pub mod record;
mod serve;
pub mod settings;
mod staged;

pub use serve::serve;
