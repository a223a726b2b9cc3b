//! What this machine's foreign libraries are: NVML, the CUDA libraries and MPI.
//!
//! They abort, hang and print, so this crate never loads one into its caller: a [`Prober`] starts a
//! child for each question, and the child calls `serve`. The exception is [`mpi::World`], which
//! is for a process that is an MPI rank. The crate never prints. It writes only the snapshot, and
//! changes the machine or reaches the network only through pip, in [`snapshot::Snapshot::restore`].
//! It serves the command only, and promises nothing to others.
#![doc(hidden)]

#[macro_use]
mod foreign;

pub mod gpus;
pub mod libraries;
pub mod mpi;
mod parallel;
pub mod pinned;
mod prober;
mod protocol;
mod serve;
pub mod snapshot;

pub use prober::Prober;
pub use serve::serve;
