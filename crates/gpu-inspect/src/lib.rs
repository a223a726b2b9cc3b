//! Reads the GPU code in a file, and says which GPUs and drivers run it.
//!
//! This crate needs no toolkit, GPU or workspace. It starts no process, prints nothing, and never
//! holds a large file in memory. What it cannot decode is unknown, never a pass. Which image suits
//! which GPU is for `gpu_core::image` alone to say.
//! It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod contents;
mod failure;
mod gpus;
mod read;
mod report;
mod request;
mod verdict;

pub use contents::{Compression, Container, Contents, Entry, Format, Part};
pub use read::{fatbin_ranges, read, read_file};
pub use report::{FileReport, GpuReport, Report, inspect};
pub use request::{Request, parse_driver, parse_gpus};
pub use verdict::Verdict;
