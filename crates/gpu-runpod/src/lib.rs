//! A client of version 2 of RunPod's REST API: it creates, finds and deletes pods.
//!
//! It never decides whose a pod is, never prints, and lets the API key out only in a request's
//! header. It serves the sibling crates only, and promises nothing to others.
#![doc(hidden)]

mod api;
mod key;
mod pod;
mod request;

pub use api::{PodCreation, RunPodApi};
pub use key::{ApiKey, withdraw_key};
pub use pod::{Pod, SshAddress};
pub use request::PodRequest;
