//! What a build script leaves in `OUT_DIR`: what it made, and from which inputs.
//!
//! Cargo trusts mtimes and cannot see a GPU change. So the command checks each receipt against
//! the machine, and deletes the stamp beside a stale one to make cargo run the script again.

use std::path::{Path, PathBuf};

use gpu_core::{Result, built::BuildOutcome};
use gpu_host::files;
use serde::{Deserialize, Serialize};

use crate::{disk, input::Input, machine::MachineInputs, observer::Observer, record::ResultName};

const FILE_NAME: &str = "gpu-receipt.json";
const STAMP_NAME: &str = "gpu.stamp";
const FORMAT: u32 = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    format: u32,
    /// The package's folder, where relative paths start.
    pub root: PathBuf,
    /// Includes the files that the build wrote.
    pub inputs: Vec<Input>,
    pub outcome: BuildOutcome,
    /// What the build took from the cache, or put there.
    pub results: Vec<ResultName>,
}

impl Receipt {
    pub fn new(
        root: PathBuf,
        inputs: Vec<Input>,
        outcome: BuildOutcome,
        results: Vec<ResultName>,
    ) -> Self {
        Self { format: FORMAT, root, inputs, outcome, results }
    }

    /// `None` if there is none, or it is from another version.
    pub fn read(out_dir: &Path) -> Option<Self> {
        let json = std::fs::read(out_dir.join(FILE_NAME)).ok()?;
        serde_json::from_slice(&json).ok().filter(|receipt: &Self| receipt.format == FORMAT)
    }

    pub fn remove(out_dir: &Path) -> Result<()> {
        Ok(files::remove(&out_dir.join(FILE_NAME))?)
    }

    /// Also writes the stamp.
    pub fn write(&self, out_dir: &Path) -> Result<()> {
        let stamp = stamp_path(out_dir);
        fs_err::write(&stamp, "")?;
        // A stamp that is newer than the script's start makes even plain cargo run it again.
        if self.inputs.iter().all(|input| input.digest.is_some()) {
            files::back_date(&stamp)?;
        }
        Ok(files::write_atomically(&out_dir.join(FILE_NAME), disk::to_json(self)?.as_bytes())?)
    }

    /// The first input that is no longer as it was.
    pub fn changed_input(&self, machine: &MachineInputs) -> Option<&Input> {
        let observer = Observer::new(&self.root);
        observer.assume(machine.all());
        observer.first_changed(&self.inputs)
    }
}

/// A file that the script has cargo watch, so that deleting it makes the script run again.
pub fn stamp_path(out_dir: &Path) -> PathBuf {
    out_dir.join(STAMP_NAME)
}
