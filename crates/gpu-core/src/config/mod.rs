//! What users write in Cargo.toml.

mod budget;
mod build;
mod hosts;
mod kernels;
mod policy;
mod read;
mod requirement;
mod values;

pub use budget::{Budget, Excess};
pub use build::BuildCommand;
pub use hosts::{RemoteConfig, RemoteName, RunPodConfig};
pub use kernels::{Group, Kernels, LaunchersFile, LinkedLibrary, Output};
pub use policy::{Platform, Policy};
pub(crate) use read::locate;
pub use read::{read_key, reject};
pub use requirement::{CompilerRequirement, LibraryName, LibraryRequirement, VersionPrefix};
pub use values::{ByteSize, Define, List, Shorthand};
