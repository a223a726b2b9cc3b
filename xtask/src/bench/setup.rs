//! What every part of the benchmark works with: its folder, its programs and its inputs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::measure::Timer;

pub(super) struct Bench<'a> {
    pub(super) sh: &'a Shell,
    pub(super) runs: u8,
    pub(super) cores: usize,
    /// Under `target`, and emptied part by part.
    pub(super) folder: PathBuf,
    pub(super) repository: PathBuf,
    pub(super) command: PathBuf,
    pub(super) toolkit: PathBuf,
    pub(super) timer: Timer,
}

impl Bench<'_> {
    /// An empty folder.
    pub(super) fn fresh(&self, name: &str) -> Result<PathBuf> {
        self.sh.remove_path(self.folder.join(name))?;
        Ok(self.sh.create_dir(self.folder.join(name))?)
    }

    /// The `src` folder of candle-kernels, fetched from the crate registry.
    pub(super) fn candle(&self) -> Result<PathBuf> {
        let (sh, manifest) = (self.sh, self.fresh("fetch")?.join("Cargo.toml"));
        let text = "package.name = 'fetch'\nlib.path = 'lib.rs'\ndependencies.candle-kernels = '=0.11.1'\n[workspace]";
        sh.write_file(&manifest, text)?;
        let metadata =
            cmd!(sh, "cargo metadata -q --format-version 1 --manifest-path {manifest}").read()?;
        let metadata: serde_json::Value = metadata.parse()?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let found = packages
            .find(|it| it["name"] == "candle-kernels")
            .and_then(|it| it["manifest_path"].as_str());
        Ok(PathBuf::from(found.context("cargo did not fetch candle-kernels")?)
            .with_file_name("src"))
    }
}
