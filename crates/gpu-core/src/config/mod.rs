//! What users write in Cargo.toml.

mod budget;
mod hosts;
mod kernels;
mod policy;
mod read;
mod requirement;
mod scripts;
mod values;

pub use budget::{Budget, BudgetList, Excess};
pub use hosts::{RemoteConfig, RemoteName, RunPodConfig};
pub use kernels::{Group, Kernels, LaunchersFile, LinkedLibrary, Output, PrebuiltFolderName};
pub use policy::{POLICY_FILE, Platform, Policy, policy_key, reword_for_policy_file};
pub(crate) use read::locate;
pub use read::{read_key, reject};
pub use requirement::{CompilerRequirement, LibraryName, LibraryRequirement, VersionPrefix};
pub use scripts::{BuildCommand, Script, TestScripts};
pub use values::{ByteSize, Define, List, Shorthand};
