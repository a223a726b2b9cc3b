//! CUDA toolkits: what one has, whether it is the locked one, and where to look for it.

mod facts;
mod folder;
mod mismatch;
mod search;

pub use facts::ToolkitFacts;
pub use folder::{Toolkit, layouts};
pub use search::{ToolkitCandidate, ToolkitRequest, ToolkitSearch};
