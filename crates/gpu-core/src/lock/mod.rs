//! `gpu.lock`: the exact packages behind a workspace's policy.

mod contents;
mod differences;
mod entry;
mod package;
mod read;
mod write;

pub use contents::{FILE_NAME, Lock, Requirements};
pub use entry::{LibraryRequirements, LockedToolkit, PartVersions};
pub use package::{Package, identity, version_in};
