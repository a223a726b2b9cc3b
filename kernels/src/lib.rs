//! Example CUDA kernels, each with a safe wrapper and a CPU reference.
//!
//! The generated [`launchers`] have the parameters' types. A wrapper adds the checks of every length
//! and index, so safe code cannot send a kernel out of bounds. It then queues the kernel on its
//! stream and returns without waiting. It never falls back to the CPU: the references are there for
//! tests to compare against.
//!
//! ```no_run
//! use kernels::axpy::Axpy;
//!
//! let stream = kernels::open(0)?;
//! let axpy = Axpy::load(&stream)?;
//! let x = stream.clone_htod(&[1.0, 2.0])?;
//! let mut y = stream.clone_htod(&[10.0, 20.0])?;
//! axpy.launch(3.0, &x.as_view(), &mut y.as_view_mut())?;
//! assert_eq!(stream.clone_dtoh(&y)?, [13.0, 26.0]);
//! # Ok::<(), kernels::KernelError>(())
//! ```
#![warn(missing_docs)]

pub mod axpy;
mod error;
pub mod fused_logp;
pub mod halo;
pub mod hopper;
mod launch;
pub mod launchers;
mod shape;

pub use error::{KernelError, Result};
pub use launch::open;
