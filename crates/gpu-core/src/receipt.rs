//! What a build script tells the command: events while it runs, and a receipt when it ends.
//!
//! Cargo trusts mtimes and cannot see a GPU change. So the command checks each receipt against
//! the machine, and deletes the stamp beside a stale one to make cargo run the script again.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, config::Output, digest::Digest, dump::DumpedImage, gate::Gate, image::Shipped,
    plan::SkippedGroup, target::Target, version::Version,
};

pub const FILE_NAME: &str = "gpu-receipt.json";
pub const STAMP_NAME: &str = "gpu.stamp";
pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub format: u32,
    /// What relative paths start from.
    pub root: PathBuf,
    /// Every file that was read or written, and every folder that was searched.
    pub inputs: Vec<Input>,
    pub outcome: BuildOutcome,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildOutcome {
    Built(Box<BuiltKernels>),
    /// The crate was built without kernels, for this reason.
    NoKernels(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuiltKernels {
    pub conditions: Conditions,
    pub modules: Vec<BuiltModule>,
    pub skipped: Vec<SkippedGroup>,
    /// The functions that its static library defines.
    pub symbols: Vec<String>,
    pub warnings: Vec<String>,
}

/// All that a build depends on besides files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub lock: Option<Digest>,
    pub toolkit: String,
    pub host_compiler: String,
    pub targets: Vec<Target>,
    pub environment: BTreeMap<String, String>,
}

impl Conditions {
    /// The first thing that differs, as a name for people.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        [
            (self.lock != other.lock, "gpu.lock"),
            (self.toolkit != other.toolkit, "the toolkit"),
            (self.host_compiler != other.host_compiler, "the host compiler"),
            (self.targets != other.targets, "the target list"),
            (self.environment != other.environment, "nvcc's environment"),
        ]
        .into_iter()
        .find_map(|(differs, what)| differs.then_some(what))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuiltModule {
    pub name: String,
    pub source: String,
    pub group: Option<String>,
    pub gate: Gate,
    pub output: Output,
    pub artifact: PathBuf,
    pub size: u64,
    pub toolkit: Version,
    /// No image loads on a driver older than this, whatever it is.
    pub min_driver: Version,
    pub held: Vec<DumpedImage>,
    /// For an editor, relative to the package.
    pub clang_options: Vec<String>,
}

impl BuiltModule {
    /// The symbols of the kernels in any of its images.
    pub fn kernels(&self) -> BTreeSet<&str> {
        self.held.iter().flat_map(|held| &held.kernels).map(String::as_str).collect()
    }

    pub fn shipped(&self) -> impl Iterator<Item = Shipped> {
        let shipped = self.held.iter().map(|held| Shipped::by(self.toolkit, held.image));
        shipped.map(|it| Shipped { driver: it.driver.max(self.min_driver), ..it })
    }
}

/// A file or folder, as it was when a build used it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Input {
    pub kind: InputKind,
    pub path: String,
    /// `None` if it changed while it was in use, so that it never counts as current.
    pub digest: Option<Digest>,
    /// File metadata that, while it stays the same, spares reading the file again.
    pub stamp: Option<String>,
}

impl Input {
    /// What to tell people when it is no longer as it was.
    pub fn describe_change(&self) -> String {
        let path = if self.path.is_empty() { "." } else { &self.path };
        match self.kind {
            InputKind::File => format!("{path} changed"),
            InputKind::Headers => format!("a header came or went under {path}"),
            InputKind::Sources => format!("a source came or went under {path}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputKind {
    /// A file's content.
    File,
    /// The names of the headers under a folder: a new one can shadow an old one.
    Headers,
    /// The names of the sources under a folder.
    Sources,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildEvent {
    /// A compiler started.
    Started {
        job: String,
        reason: String,
    },
    Finished {
        job: String,
    },
    /// So many of a crate's modules are done.
    Progress {
        package: String,
        done: usize,
        total: usize,
    },
    Failed {
        package: String,
        error: Error,
    },
}
