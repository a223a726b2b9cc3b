//! Reads the GPU code in a file, and says which GPUs and drivers run it.
//!
//! This crate needs no toolkit, GPU or workspace. It starts no process, prints nothing, and never
//! holds a large file in memory. Code that it cannot decode is unknown, and never passes. Only
//! `gpu_core::image` decides which image suits which GPU.
//! It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod contents;
mod extra;
mod failure;
mod gpus;
mod judgement;
mod loader_needs;
mod portability;
mod read;
mod report;
mod request;
mod verdict;

pub use contents::{
    BinaryName, Compression, Container, ContainerEntry, FileContents, FileFormat, FilePart,
};
pub use loader_needs::LoaderNeeds;
pub use portability::LinkedBinary;
pub use read::{fatbin_ranges, read, read_file, visit_binaries, visit_containers};
pub use report::{FileReport, GpuSupport, InspectReport, inspect};
pub use request::{InspectRequest, NameGlob, parse_driver, parse_gpus};
pub use verdict::GpuVerdict;
