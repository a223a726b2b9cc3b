//! What this machine's foreign libraries are: NVML, the CUDA libraries and MPI.
//!
//! They may abort, hang or print, so a [`Prober`] loads them in a child process, which calls
//! `serve`. Only [`mpi::MpiWorld`], which is for an MPI rank, loads a library into its caller.
//!
//! The crate never prints, and writes only the snapshot. It changes the machine or uses the network
//! only through pip, in [`snapshot::Snapshot::restore`]. Its API is for the command alone.
#![doc(hidden)]

#[macro_use]
mod foreign;

pub mod gpus;
pub mod libraries;
pub mod mpi;
pub mod pinned;
mod prober;
mod protocol;
mod serve;
pub mod snapshot;

pub use prober::Prober;
pub use serve::serve;
