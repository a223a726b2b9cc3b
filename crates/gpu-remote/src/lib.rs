//! Runs a suite on a remote: a machine behind ssh or another command, or a pod rented from RunPod.
//!
//! Each remote is a command that gives a shell. A bundle and a request go up, and a report comes
//! back. This crate never prints, judges no test, and serves the command only.
#![doc(hidden)]

mod exchange;
pub mod lookup;
pub mod pod;
pub mod protocol;
mod remote;
mod run;
mod shell;

pub use pod::rental::AfterRun;
pub use protocol::{RemoteReply, RemoteRequest};
pub use remote::Remote;
pub use run::RemoteRun;
