//! What users write in Cargo.toml.

mod kernels;
mod policy;
mod read;
mod values;

pub use kernels::{Group, Kernels, Output};
pub use policy::{Platform, Policy};
pub(crate) use read::locate;
pub use read::read_key;
pub use values::{ByteSize, Define, List};
