//! What this machine has: toolkits, a host compiler, visible GPUs and the per-user store.
//!
//! This crate never uses the network, never prints, and writes only inside the store or where
//! its caller says. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

pub mod command;
pub mod compiler;
pub mod compiler_behaviour;
pub mod driver;
pub mod env;
pub mod environment;
pub mod events;
pub mod file_lock;
pub mod files;
pub mod lockfile;
pub mod memory;
mod os;
pub mod pool;
pub mod project;
pub mod scratch;
pub mod search_path;
pub mod setup;
pub mod store;
pub mod toolkit;
pub mod trial;
